"""Changes in the dashboard that would drop or break pending work."""

from tests.support import guests, timers
from tests.support.checkouts import ANY

EMITTER = {"runs_as": "backend", "writes": ["orders"]}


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


def test_taking_a_type_from_a_webhook_asks_while_its_events_wait(owner):
    admin = owner.new_agent(role="admin")
    admin.send("POST", "/datastores", name="orders")
    admin.send("POST", "/webhooks", name="mail", url="https://mail.test/", datastore="orders")
    admin.send("PATCH", "/webhooks/mail", enabled=False)
    admin.deploy("/functions", name="place", **ANY, module=guests.puppet(), **EMITTER)
    operations = [{"op": "emit", "datastore": "orders", "type": "placed", "data": {}}]
    admin.send("POST", "/tools/function__place/call", arguments={"operations": operations})

    owner.open("webhooks/mail")
    owner.submit("Save", types="paid")
    owner.sees("1 pending delivery of the webhook 'mail' would be dropped.")
    owner.submit("Discard them and go on")
    assert admin.listed("/webhooks")[0]["types"] == ["paid"]
