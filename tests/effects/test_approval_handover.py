"""What becomes of a waiting request when another version goes live."""

import pytest
import trio

from greenroom.actors.effects.handover import AT_ONCE
from greenroom.actors.transactions.checks import LOCKED_SECONDS
from greenroom.runtime.ids import now_ms
from greenroom.storage.effects.approvals import SQL
from greenroom.testing import together
from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.refunds import (
    APPROVAL,
    FIELDS,
    TOOL,
    arguments,
    ask,
    log_in,
    paid,
    refund,
    set_up,
)
from tests.support.seams import open_in, storage_that

NO_HUGE = {"type": "object", "properties": {"order": {"not": {"const": "huge"}}}}


def version(**changes):
    return ANY | FIELDS | {"module": guests.puppet(), "description": "Refunds anew."} | changes


async def deploy(shop, *, plan=False, **changes):
    return await shop.deployments.apply(plan=plan, functions=[version(name="refund", **changes)])


async def make_live(shop, function, way, **changes):
    if way == "deploy":
        return await deploy(shop, **changes)
    activate = way == "new version"
    added = await shop.functions.create_version(
        function.id, activate=activate, **version(**changes)
    )
    return added if activate else await shop.functions.update(added.id, live_version=added.version)


async def statuses(shop):
    return [each.status for each in (await shop.approvals.list()).data]


each_way = pytest.mark.parametrize("way", ["deploy", "new version", "switch"])


@each_way
async def test_it_carries_over_and_the_new_version_pays_once(shop, owner, issuer, way):
    function = await set_up(shop, journal_days=1)
    ann = (await issuer.handle()).for_person("ann")
    first = await refund(ann, idempotency_key="k")
    await make_live(shop, function, way, approval=APPROVAL | {"when": "`false`"})
    again = await refund(ann)  # A run would pay at once.
    assert (again.approval_id, again.id, again.runs) == (first.approval_id, first.id, 0)
    assert (await ask(ann, idempotency_key="k"), await paid(shop)) == (first.approval_id, 0)

    done = (await owner.approvals.approve(first.approval_id, 1)).call
    assert (done.id, done.version, (await shop.calls.get(done.id)).version) == (first.id, 2, 2)
    retried = await refund(ann, idempotency_key="k")
    assert (retried.result, retried.version, await paid(shop)) == (done.result, 2, 1)


async def test_it_survives_a_rollback_and_is_like_a_request_of_another_version(shop, owner):
    function = await set_up(shop)
    first = await ask(shop, idempotency_key="a")
    await deploy(shop)
    second = await ask(shop, idempotency_key="b")
    await shop.functions.update(function.id, live_version=1)
    assert [each.alike for each in (await shop.approvals.list()).data] == [1, 1]
    assert await ask(shop) == first
    assert (await owner.approvals.approve(second, 1)).call.version == 1


async def test_what_the_new_version_shows_differently_must_be_seen_again(shop, owner):
    await set_up(shop)
    id = await ask(shop)
    await deploy(shop, approval={"show": "arguments.order"})
    (refusal,) = await together(owner.approvals.approve(id, 1))
    assert (refusal.code, await paid(shop)) == ("version_conflict", 0)
    assert (await shop.approvals.get(id)).shown == "large"
    assert (await owner.approvals.approve(id, 2)).status == "approved"
    assert await paid(shop) == 1


@each_way
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"approval": None}, ["cancelled", "cancelled", "cancelled"]),
        ({"parameters": NO_HUGE}, ["pending", "cancelled", "pending"]),
        ({"callers": ["backend"]}, ["pending", "pending", "cancelled"]),
        ({"callers": ["persons"]}, ["cancelled", "cancelled", "pending"]),
    ],
)
async def test_only_those_that_it_cannot_run_are_cancelled_and_a_plan_counts_them(
    shop, way, changes, expected
):
    function = await set_up(shop)
    for caller, order in ((shop, "large"), (shop, "huge"), (shop.for_person("ann"), "large")):
        await ask(caller, order)
    (warning,) = (await deploy(shop, plan=True, **changes)).warnings
    assert f"cancels {expected.count('cancelled')} call" in warning and "refund" in warning
    assert await statuses(shop) == ["pending"] * 3
    result = await make_live(shop, function, way, **changes)
    assert await statuses(shop) == expected
    assert way != "deploy" or result.warnings == [warning]


async def test_a_plan_counts_the_requests_of_a_pruned_function_and_no_others(shop):
    await set_up(shop)
    await ask(shop)
    assert (await deploy(shop, plan=True)).warnings == []
    (warning,) = (await shop.deployments.apply(plan=True, prune=True)).warnings
    assert "drops 1 call" in warning


@pytest.mark.parametrize("ending", ["approved", "rejected", "expired"])
async def test_its_events_stay_in_a_datastore_that_the_new_version_does_not_use(
    shop, owner, clock, ending
):
    await set_up(shop)
    await shop.datastores.create("desk")
    await deploy(shop, writes=["desk", "tills"])
    id = await ask(shop, idempotency_key="k")
    await deploy(shop)
    if ending == "expired":
        clock.at_ms = now_ms() + 3_600_000
        await refund(shop, idempotency_key="k")
    else:
        await (owner.approvals.approve if ending == "approved" else owner.approvals.reject)(id, 1)
    assert await statuses(shop) == [ending]
    events = (await shop.events.list("desk")).data
    assert [event.data["status"] for event in events] == ["pending", ending]


@pytest.mark.parametrize("approval", [APPROVAL, None])
async def test_a_deploy_overtakes_an_approval_that_has_been_played(
    shop, keys, database_url, approval
):
    await set_up(shop)
    id, armed = await ask(shop), []

    async def deploy_first(step, *_):
        if step == "commit_alone" and armed:
            await deploy(shop, approval=armed.pop())

    async with open_in(database_url, storage=storage_that(deploy_first)) as second:
        owner = await log_in(second, keys)
        armed.append(approval)
        (outcome,) = await together(owner.approvals.approve(id, 1))
    if approval:
        assert (armed, outcome.call.version, await paid(shop)) == ([], 2, 1)
    else:
        assert (armed, outcome.code, await paid(shop)) == ([], "version_conflict", 0)


@each_way
async def test_what_takes_too_long_under_the_lock_is_judged_without_it(shop, database_url, way):
    function, orders = await set_up(shop), ["large", "huge"] * AT_ONCE
    await together(*(shop.call(TOOL, arguments(order, n=n)) for n, order in enumerate(orders)))
    reads = []

    async def read_slowly(step, query=None, *_):
        if getattr(query, "statement", None) is SQL.load and step.startswith("fetch"):
            reads.append(query)
            await trio.sleep(LOCKED_SECONDS)
            if len(reads) == 2:  # This would wait for ever if the lock were held.
                await ask(shop, "huge", idempotency_key="late")

    async with open_in(database_url, storage=storage_that(read_slowly)) as second:
        await make_live(await second.workspace(), function, way, parameters=NO_HUGE)
    waiting = (await shop.approvals.list(status="pending", limit=200)).data
    assert [each.shown["order"] for each in waiting] == ["large"] * AT_ONCE
    assert (await refund(shop, "huge", idempotency_key="late")).error_code == "approval_cancelled"
