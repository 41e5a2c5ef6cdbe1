"""A change that would drop or break pending timers or deliveries is refused unless it is meant."""

from contextlib import contextmanager

import pytest
import trio

from greenroom import GreenroomError
from greenroom.actors.transactions.checks import FEW_ROWS
from greenroom.storage.transactions.watches import SQL as WATCHES
from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.remembering import runs
from tests.support.seams import open_in, storage_that
from tests.support.timers import SCHEDULER, hold, listed, new_version, schedule

HOUR = 3_600_000


def taking(name, required=True):
    properties = {name: {"type": "string"}}
    return {"type": "object", "properties": properties, "required": [name] if required else []}


def project(target="release", webhook="mail", hook=None, **fields):
    released = {"name": target, "internal": True, "parameters": taking("hold")} | fields
    holding = SCHEDULER | {"name": "hold", "schedules": [target]}
    mail = {"url": "https://mail.test/", "datastore": "holds", "enabled": False} | (hook or {})
    return {
        "functions": [ANY | {"module": guests.puppet()} | each for each in (holding, released)],
        "datastores": {"holds": {}, "tallies": {}},
        "webhooks": {webhook: mail},
        "prune": True,
    }


async def set_timers(shop, count, **arguments):
    timers = [schedule(f"h{n}", HOUR, arguments=arguments or {"hold": "h"}) for n in range(count)]
    for start in range(0, count, 200):
        await hold(shop, *timers[start : start + 200])


async def furnish(shop, timers=0, events=(), **changes):
    """Returns the function `release`."""
    await shop.deployments.apply(**project(**changes))
    await set_timers(shop, timers)
    await hold(shop, *({"op": "emit", "datastore": "holds", "type": t, "data": {}} for t in events))
    return (await shop.functions.list()).data[1]


@contextmanager
def refused(*words):
    with pytest.raises(GreenroomError) as caught:
        yield
    assert (caught.value.code, caught.value.field) == ("in_use", "discard_pending"), caught.value
    for each in (*words, "--discard-pending"):
        assert each in caught.value.message


async def test_renames_are_refused_with_all_counts_until_they_are_meant(shop):
    await furnish(shop, timers=20, events=["placed"] * 5)
    renamed = project("expire", "letters")
    losses = [
        "20 pending timers of the function 'release' would be dropped.",
        "5 pending deliveries of the webhook 'mail' would be dropped.",
    ]
    for plan in (True, False):
        with refused(*losses, "until they have run"):
            await shop.deployments.apply(**renamed, plan=plan)
    assert (
        await shop.deployments.apply(**renamed, plan=True, discard_pending=True)
    ).warnings == losses
    assert len(await listed(shop)) == 20
    done = await shop.deployments.apply(**renamed, discard_pending=True)
    assert done.warnings == [loss.replace("would", "will") for loss in losses]
    assert await listed(shop) == []
    (entry,) = (await shop.audit.list(event="pending.discarded")).data
    assert entry.detail == {"timers": 20, "deliveries": 5, "approvals": 0}


@pytest.mark.parametrize("count", [5, 2 * FEW_ROWS])
async def test_a_live_version_must_take_the_pending_arguments(shop, count):
    release = await furnish(shop, timers=count)
    failing = f"{count} pending timers of the function 'release' would fail"
    for breaking in (
        {"internal": True, "parameters": taking("hold_id")},
        {"internal": True, "parameters": taking("hold_id", required=False)},
        {"internal": False, "parameters": taking("hold")},
    ):
        with refused(failing):
            await shop.deployments.apply(**project(**breaking))
        with refused(failing):
            await new_version(shop, release, **breaking)
        dormant = await new_version(shop, release, **breaking, activate=False)
        with refused(failing):
            await shop.functions.update(release.id, live_version=dormant.version)
    assert (await shop.functions.get(release.id)).live_version == 1
    await new_version(shop, release, internal=True, parameters=taking("hold", required=False))
    await shop.functions.update(release.id, live_version=2, discard_pending=True)
    assert len(await listed(shop)) == min(count, 200)
    # They are broken already, so this breaks nothing.
    await new_version(shop, release, internal=True, parameters=taking("other"))


async def test_a_timer_that_another_server_sets_meanwhile_is_found(database_url):
    has_scanned = False

    async def interfere(step, *arguments):
        nonlocal has_scanned
        has_scanned |= step == "fetch_within" and runs(WATCHES.timers, arguments)
        if has_scanned and step == "begin" and any("/catalog" in name for name in arguments[0]):
            await set_timers(other_shop, 1, hold="too long")

    short = {"type": "object", "properties": {"hold": {"maxLength": 1}}}
    async with (
        open_in(database_url) as other,
        open_in(database_url, storage=storage_that(interfere)) as runtime,
    ):
        await furnish(other_shop := await other.workspace(), timers=2 * FEW_ROWS)
        with refused("1 pending timer of", "'h0' in 'holds': hold:"):
            await (await runtime.workspace()).deployments.apply(**project(parameters=short))


async def test_a_webhook_that_moves_or_takes_fewer_types_would_drop_deliveries(shop):
    await furnish(shop, events=["a.1", "a.2", "b.1", "c"], hook={"types": ["a.*", "b.*"]})
    with refused("3 pending deliveries"):
        await shop.deployments.apply(**project(hook={"datastore": "tallies"}))
    with refused("1 pending delivery"):
        await shop.deployments.apply(**project(hook={"types": ["a.*"]}))
    await shop.deployments.apply(**project(hook={"types": ["*.*"], "url": "https://new.test/"}))


async def test_taking_types_away_by_the_route_needs_the_flag(shop, api):
    await furnish(shop, events=["a.1", "b.1", "b.2"])
    with refused("2 pending deliveries of the webhook 'mail'"):
        await shop.webhooks.update("mail", types=["a.*"])
    assert (await shop.webhooks.get("mail")).types == ["*"]
    await shop.webhooks.update("mail", types=["a.*", "b.*"])  # No event of another type waits.
    answer = await api.patch("/webhooks/mail", json={"types": ["a.*"], "discard_pending": True})
    assert answer.json()["types"] == ["a.*"]


async def test_deliveries_that_wait_for_a_retry_count_too(local_shop):
    await furnish(local_shop, events=["placed"] * 2, hook={"enabled": True})
    with trio.fail_after(20):
        while not all(d.attempts for d in (await local_shop.webhooks.deliveries("mail")).data):
            await trio.sleep(0.02)
    with refused("2 pending deliveries"):
        await local_shop.deployments.apply(**project(hook={"datastore": "tallies"}))


async def test_deleting_a_function_by_its_route_needs_the_flag(shop, api):
    path = f"/functions/{(await furnish(shop, timers=2)).id}"
    count = "2 pending timers of the function"
    await shop.functions.delete((await shop.functions.list()).data[0].id)
    for query in ("", "?discard_pending=false"):
        answer = await api.delete(path + query)
        assert answer.status_code == 409 and count in answer.json()["error"]["message"]
    assert (await api.delete(f"{path}?discard_pending=yes")).status_code == 422
    assert (await api.delete(f"{path}?discard_pending=true")).status_code == 204


async def test_a_crons_next_tick_is_no_loss(local_shop):
    release = await furnish(local_shop, parameters={"type": "object"}, cron="0 3 * * *")
    assert len(await listed(local_shop)) == 1
    await local_shop.functions.delete(release.id)
