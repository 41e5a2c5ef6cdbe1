"""How a request for approval ends, what its idempotency keys then give, and what is kept of it."""

import pytest
import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.access.context import RETRY_KEY_PREFIX
from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.testing import together
from tests.support import guests
from tests.support.access import Issuer
from tests.support.checkouts import until
from tests.support.databases import sql
from tests.support.functions import add_version, register
from tests.support.furnishing import load, written
from tests.support.marks import sqlite_only
from tests.support.refunds import FIELDS, TOOL, arguments, ask, events, log_in, paid, refund, set_up
from tests.support.refusals import refused
from tests.support.seams import open_in, storage_that

HOUR_MS = 3_600_000


def statuses(database_url):
    return [data["status"] for _, _, data in events(database_url)]


def stored(database_url):
    return sql(database_url, "SELECT count(*) FROM approvals")[0][0]


async def test_every_idempotency_key_that_got_it_gives_the_committed_answer_for_a_day(
    shop, owner, clock
):
    function = await set_up(shop, approval={"show": "arguments.order", "expires_in": 7 * 86_400})
    id = await ask(shop, idempotency_key="first")
    second = RETRY_KEY_PREFIX + "second"
    assert await ask(shop, idempotency_key=second) == id
    clock.at_ms = now_ms() + 3 * DAY_MS
    waiting = await refund(shop, idempotency_key="first")
    assert (waiting.approval_id, waiting.idempotent_replay) == (id, True)
    with refused("idempotency_conflict"):
        await refund(shop, "huge", idempotency_key=second)

    done = (await owner.approvals.approve(id, 1)).call
    clock.at_ms += DAY_MS - 1
    for is_deleted in (False, True):
        for key in ("first", second):
            again = await refund(shop, idempotency_key=key)
            assert (again.id, again.result, again.idempotent_replay) == (done.id, done.result, True)
        if not is_deleted:
            await shop.functions.delete(function.id)
    await register(shop, "refund", guests.puppet(), **FIELDS)
    assert (await refund(shop, idempotency_key="first")).id == done.id
    clock.at_ms += 1
    assert await ask(shop, idempotency_key="first") != id
    assert await paid(shop) == 1


async def test_a_retry_in_the_very_wave_of_the_approval_pays_nothing_more(shop, owner):
    await set_up(shop)
    for turn in range(1, 5):
        id = await ask(shop, idempotency_key=f"k{turn}")
        retries = [refund(shop, idempotency_key=f"k{turn}") for _ in range(20)]
        decided, *calls = await together(owner.approvals.approve(id, 1), *retries)
        assert {(call.id, call.approval_id) for call in calls} == {(decided.call.id, id)}
        assert (await refund(shop, idempotency_key=f"k{turn}")).error_code is None
        assert await paid(shop) == turn


async def test_a_rejection_gives_its_reason(shop, owner, database_url):
    await set_up(shop)
    id = await ask(shop, idempotency_key="k")
    rejected = await owner.approvals.reject(id, 1, reason="The mug was not returned.")
    assert (rejected.status, rejected.call) == ("rejected", None)
    again = await refund(shop, idempotency_key="k")
    assert (again.error_code, again.approval_id) == ("approval_rejected", id)
    assert rejected.reason == "The mug was not returned." and rejected.reason in again.text
    with refused("version_conflict", saying="was rejected"):
        await owner.approvals.approve(id, 1)
    assert (statuses(database_url), await paid(shop)) == (["pending", "rejected"], 0)


@pytest.mark.parametrize("noticed_by", ["retry", "get", "list", "approve", "nobody"])
async def test_it_expires(shop, owner, clock, database_url, noticed_by):
    await set_up(shop)
    clock.at_ms = now_ms()
    id = await ask(shop, idempotency_key="k")
    clock.at_ms += HOUR_MS - 1
    assert (await shop.approvals.get(id)).status == "pending"
    clock.at_ms += 1
    match noticed_by:
        case "retry":
            assert (await refund(shop, idempotency_key="k")).error_code == "approval_expired"
        case "get":
            assert (await shop.approvals.get(id)).status == "expired"
        case "list":
            assert (await shop.approvals.list(status="pending")).data == []
        case "approve":
            with refused("version_conflict", saying="has expired"):
                await owner.approvals.approve(id, 1)
        case "nobody":
            await until(lambda: len(events(database_url)) == 2)
    clock.at_ms -= HOUR_MS // 2  # As on a server whose clock is behind.
    with refused("version_conflict", saying="has expired"):
        await owner.approvals.approve(id, 1)
    assert (await refund(shop, idempotency_key="k")).error_code == "approval_expired"
    assert statuses(database_url) == ["pending", "expired"]


@pytest.mark.parametrize("change", ["disabled", "replaced", "rolled back"])
async def test_it_is_cancelled_for_good_when_no_live_version_can_run_it(
    shop, owner, database_url, change
):
    function = await set_up(shop, callers=["persons"])
    await add_version(shop, function, guests.puppet(), **FIELDS)
    id = await ask(shop, idempotency_key="k")
    await add_version(shop, function, guests.puppet(), **FIELDS, fuel_limit=10**7, activate=False)
    await shop.functions.update(function.id, live_version=2, enabled=True)
    assert (await shop.approvals.get(id)).status == "pending"
    match change:
        case "disabled":
            await shop.functions.update(function.id, enabled=False)
        case "replaced":
            await add_version(shop, function, guests.puppet(), **FIELDS | {"approval": None})
        case "rolled back":
            await shop.functions.update(function.id, live_version=1)
    assert (await refund(shop, idempotency_key="k")).error_code == "approval_cancelled"
    await shop.functions.update(function.id, live_version=2, enabled=True)
    assert await ask(shop) != id
    with refused("version_conflict", saying="was cancelled"):
        await owner.approvals.approve(id, 1)
    assert (await refund(shop, idempotency_key="k")).error_code == "approval_cancelled"
    assert (sorted(statuses(database_url)), await paid(shop)) == (
        ["cancelled", *["pending"] * 2],
        0,
    )


async def test_revoking_a_key_cancels_its_requests_and_its_tokens(shop, issuer, database_url):
    await set_up(shop)
    key = await issuer.key()
    agent = await issuer.runtime.authenticate(key.secret)
    for caller in (agent, agent.for_person("ann"), await issuer.handle()):
        await ask(caller)
    await (await issuer.master()).keys.revoke(key.key.id)
    listed = (await shop.approvals.list()).data
    assert [each.status for each in listed] == ["cancelled", "cancelled", "pending"]
    assert statuses(database_url) == ["pending"] * 3 + ["cancelled"] * 2


@pytest.mark.parametrize("under_way", ["the call", "its approval"])
async def test_a_revocation_wins_against_a_wave_that_has_been_played(
    shop, keys, issuer, database_url, under_way
):
    await set_up(shop)
    key, master, armed = await issuer.key(), await issuer.master(), []

    async def revoke_first(step, *_):
        if step == "commit_alone" and armed:
            await master.keys.revoke(armed.pop())

    async with open_in(database_url, storage=storage_that(revoke_first)) as second:
        agent, owner = await second.authenticate(key.secret), await log_in(second, keys)
        armed += [key.key.id] * (under_way == "the call")
        id = await ask(agent)
        armed += [key.key.id] * (under_way == "its approval")
        with refused("version_conflict", saying="was cancelled"):
            await owner.approvals.approve(id, 1)
    assert (armed, await paid(shop)) == ([], 0)


@pytest.mark.environment(sweep=SweepTuning(rows=1))
async def test_erasure_removes_a_persons_requests(shop, owner, database_url):
    await set_up(shop)
    ann = shop.for_person("ann")
    ended, waiting = await ask(ann, idempotency_key="k"), await ask(ann, "huge")
    await owner.approvals.approve(ended, 1)
    others = [await ask(shop.for_person("bob")), await ask(shop)]
    await shop.subjects.erase("ann")
    assert [each.id for each in (await shop.approvals.list()).data] == others
    with refused("not_found"):
        await owner.approvals.approve(waiting, 1)
    assert sql(database_url, "SELECT count(*) FROM receipts") == [(0,)]


async def test_requests_go_with_their_function_or_datastore(shop, owner, database_url):
    function = await set_up(shop)
    id = await ask(shop, idempotency_key="k")
    with refused("in_use", "discard_pending", "1 pending approval of the function 'refund'"):
        await shop.functions.delete(function.id)
    assert stored(database_url) == 1
    await shop.functions.delete(function.id, discard_pending=True)
    (entry,) = (await shop.audit.list(event="pending.discarded")).data
    assert (entry.detail["approvals"], stored(database_url)) == (1, 0)
    assert (await refund(shop, idempotency_key="k")).error_code == "approval_cancelled"
    function = await register(shop, "refund", guests.puppet(), **FIELDS)
    assert (await refund(shop, idempotency_key="k")).error_code == "approval_cancelled"
    with refused("not_found"):
        await owner.approvals.approve(id, 1)

    await ask(shop)
    await add_version(shop, function, guests.puppet())
    await shop.datastores.delete("tills")
    assert stored(database_url) == 0


@pytest.mark.environment(sweep=SweepTuning(seconds=0.02))
async def test_ended_requests_are_kept_for_event_days(shop, owner, clock, database_url):
    await set_up(shop, approval={"show": "arguments.order", "expires_in": 365 * 86_400})
    clock.at_ms = now_ms()
    old, recent, waiting = [await ask(shop, order) for order in ("small", "large", "huge")]
    await owner.approvals.reject(old, 1)
    clock.at_ms += 2
    await owner.approvals.reject(recent, 1)
    clock.at_ms += 30 * DAY_MS - 1
    await until(lambda: stored(database_url) < 3)
    assert [each.id for each in (await shop.approvals.list()).data] == [recent, waiting]


@sqlite_only
async def test_an_export_keeps_the_rule_and_leaves_out_the_requests(runtime, shop):
    await set_up(shop)
    await shop.call(TOOL, arguments(note="only in the request"))
    export = await written(runtime.export_workspace, "default")
    assert b"only in the request" not in export
    await load(runtime, export, "copy")
    copy = await runtime.workspace("copy")
    assert (await copy.approvals.list()).data == []
    assert await ask(copy)


async def test_the_limits_hold_across_datastores_and_servers(database_url):
    settings = {"limits": {"pending_approvals": 7, "pending_approvals_per_person": 3}}
    async with (
        open_in(database_url, settings=settings) as first,
        open_in(database_url, settings=settings) as second,
    ):
        keys, shops = await first.init(), [await first.workspace(), await second.workspace()]
        for name in "ab":
            await shops[0].datastores.create(name)
            count = {"op": "counter", "datastore": name, "counter": "n"}
            module = guests.answering({"result": {}, "operations": [count]})
            await register(shops[0], name, module, writes=[name], approval={"show": "arguments"})

        async def crowd(callers, limit):
            calls = await together(
                *(callers[n % 2].call(f"function__{'ab'[n // 2 % 2]}", {"n": n}) for n in range(24))
            )
            full = [call for call in calls if not call.approval_id]
            assert all(call.error_code == "quota_exceeded" and limit in call.text for call in full)
            return [call.approval_id for call in calls if call.approval_id]

        ann = [shop.for_person("ann") for shop in shops]
        hers = await crowd(ann, "the limit pending_approvals_per_person)")
        assert (len(hers), len(await crowd(shops, "the limit pending_approvals)"))) == (3, 4)
        await (await log_in(first, keys)).approvals.reject(hers[0], 1)
        agent = await Issuer(first, keys).handle()
        assert len(await crowd([agent, agent], "the limit pending_approvals)")) == 1


@sqlite_only
async def test_metrics_give_the_backlog_and_its_age(runtime, shop, clock):
    await set_up(shop)
    clock.at_ms = now_ms()
    await ask(shop)
    clock.at_ms += 60_000
    await ask(shop, "huge")
    clock.at_ms += 30_000
    names = ("greenroom_approvals_pending", "greenroom_approvals_oldest_seconds")
    with trio.fail_after(30):
        await until(lambda: [*map(runtime.metrics.get_sample_value, names)] == [2, 90])
