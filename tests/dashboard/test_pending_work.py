"""Activating a version that would break pending timers."""

from tests.support import guests, timers
from tests.support.checkouts import ANY


def test_the_counts_are_shown_and_a_button_goes_on(owner):
    admin = owner.new_agent(role="admin")
    for name in ("holds", "tallies"):
        admin.send("POST", "/datastores", name=name)
    puppet = ANY | {"module": guests.puppet()}
    id = admin.deploy("/functions", name="release", **puppet | timers.TARGET)["id"]
    admin.deploy("/functions", name="hold", **puppet | timers.SCHEDULER)
    operations = [timers.schedule("a", after_ms=3_600_000)]
    admin.send("POST", "/tools/function__hold/call", arguments={"operations": operations})
    admin.deploy(f"/functions/{id}/versions", activate=False, **puppet)

    owner.open(f"functions/{id}")
    owner.submit("Activate version 2")
    owner.sees("1 pending timer of the function 'release' would fail.")
    owner.sees("Version 1 is live.")
    owner.submit("Discard them and go on")
    owner.sees("Version 2 is live.")
