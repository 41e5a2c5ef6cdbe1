"""`tx.require_approval`, in calls and in timers."""

import pytest

from greenroom.actors.effects.scheduler import TimerTuning
from greenroom.storage.engine.statements import Query
from greenroom.testing import together
from tests.support.access import Issuer
from tests.support.apps import deploy_app
from tests.support.databases import sql
from tests.support.events import eventually
from tests.support.furnishing import lines_of, written
from tests.support.marks import sqlite_only
from tests.support.policies import rule
from tests.support.refunds import events, log_in
from tests.support.refusals import refused
from tests.support.seams import open_in, storage_that
from tests.support.timers import START

APP = '''
import uuid

@dataclass
class Bill:
    cents: int
    group: str | None = None
    paid: int = 0
    token: str = ""

notes = app.datastore("notes", Bill)
bills = app.datastore("bills", Bill)

@app.mutation(callers=["backend", "persons"])
def pay(tx: Tx, key: str) -> int:
    """Pays a bill, each time that it is called."""
    bill = tx.get(bills, key)
    if bill is None:
        return 0
    bill.token = str(uuid.uuid4())
    if bill.cents > 100:
        tx.require_approval({"cents": bill.cents, "token": bill.token}, by=bill.group)
    if bill.cents == 666:
        raise Refuse("unlucky", "Not that amount.")
    bill.paid += 1
    tx.put(bills, key, bill)
    return bill.paid

@app.mutation()
def show(tx: Tx, sizes: list[int]) -> None:
    """Asks once for each size, and writes nothing."""
    for size in sizes:
        tx.require_approval("x" * size, within=timedelta(minutes=size))

@app.mutation(internal=True)
def collect(tx: Tx, key: str) -> None:
    pay(tx, key)
    tx.schedule(remind.bind(), after=timedelta(days=300), key=key)

@app.mutation(internal=True)
def remind(tx: Tx) -> None:
    pass

@app.mutation(callers=["backend", "persons"])
def plan(tx: Tx, timer: str, seconds: int | None = 1) -> None:
    """Sets or removes a timer for the large bill."""
    if seconds is None:
        tx.unschedule(collect, timer)
    else:
        tx.schedule(collect.bind("large"), after=timedelta(seconds=seconds), key=timer)
'''
CRON = """
@app.mutation(internal=True, cron="0 * * * *")
def hourly(tx: Tx) -> None:
    pay(tx, "large")
"""
# Only the tests fire timers.
pytestmark = pytest.mark.environment(timers=TimerTuning(look_seconds=3600))


@pytest.fixture
async def owner(runtime, keys, app):
    """After `app`, which moves the clock past the end of an earlier login."""
    return await log_in(runtime, keys)


@pytest.fixture
async def app(shop, clock):
    clock.at_ms = START
    app = await deploy_app(shop, APP)
    await set_bill(shop, cents=500)
    return app


@pytest.fixture
def advance(runtime, clock):
    async def advance(seconds):
        clock.at_ms += 1000 * seconds
        await runtime._core.scheduler.fire_some()

    return advance


async def set_bill(shop, **fields):
    await shop.records.put("bills", "large", {"paid": 0, "token": ""} | fields)


async def bill(shop):
    return (await shop.records.get("bills", "large")).data


async def pay(caller, **options):
    return await caller.call("function__pay", {"key": "large"}, **options)


async def pending(shop):
    return (await shop.approvals.list(status="pending")).data


async def timers(shop):
    found = await shop.schedules.list(function="collect")
    return {each.key.removeprefix("collect/"): each for each in found.data}


async def test_writes_wait_until_what_was_shown_is_approved(shop, owner, app, database_url):
    dry = await pay(shop, dry_run=True)
    assert (dry.error_code, dry.approval_id) == ("approval_required", None)
    first, equal = await pay(shop), await pay(shop)
    keyed = await pay(shop, idempotency_key="mine")
    assert first.error_code == equal.error_code == keyed.error_code == "approval_required"
    assert (equal.id, equal.approval_id) == (first.id, first.approval_id)
    assert [each.id for each in await pending(shop)] == [first.approval_id, keyed.approval_id]
    assert (await bill(shop))["paid"] == 0

    request = await owner.approvals.get(keyed.approval_id)
    approved = await owner.approvals.approve(request.id, 1)
    assert (approved.call.id, approved.call.result) == (keyed.id, {"value": 1})
    assert (await bill(shop))["token"] == request.shown["token"]  # The seed has stayed.
    assert (await pay(shop, idempotency_key="mine")).result == {"value": 1}
    assert [each[:2] for each in events(database_url)][-1] == ("notes", "approval.decided")


@sqlite_only
async def test_a_run_that_differs_from_what_was_shown_commits_nothing(shop, owner, app):
    id = (await pay(shop)).approval_id

    async def after_approving(revision, **fields):
        await set_bill(shop, **fields)
        with refused("version_conflict"):
            await owner.approvals.approve(id, revision)
        assert (await bill(shop))["paid"] == 0
        return await owner.approvals.get(id)

    assert (await after_approving(1, cents=600)).shown["cents"] == 600
    assert (await after_approving(2, cents=600, group="finance")).by == "finance"
    assert (await owner.approvals.to_review()).data[0].by == "finance"
    assert "Not that amount" in (await after_approving(3, cents=666)).reason
    assert (await pay(shop)).error_code == "refused"
    assert "no longer asks" in (await after_approving(4, cents=5)).reason

    # A repeat that needs no approval is a call of its own, and the request cannot pay again.
    assert (await pay(shop)).result == {"value": 1}
    with refused("version_conflict"):
        await owner.approvals.approve(id, 5)
    await shop.records.delete("bills", "large")
    assert (await owner.approvals.approve(id, 6)).call.result == {"value": 0}


@sqlite_only
async def test_all_that_is_asked_is_shown_within_bounds(shop, owner, app, clock):
    call = await shop.call("function__show", {"sizes": [2, 1]})
    assert (await owner.approvals.get(call.approval_id)).shown == ["xx", "x"]
    clock.at_ms += 60_000
    assert (await owner.approvals.get(call.approval_id)).status == "expired"
    call = await shop.call("function__show", {"sizes": [300_000]})
    assert call.error_code == "invalid_output"
    assert "record_bytes" in call.text


async def test_a_call_that_does_not_ask_neither_reads_nor_locks_requests(sqlite_url):
    touched = []

    async def note(step, *arguments):
        if step == "commit_alone":
            touched.extend(name for name in arguments[0] if name.endswith("/approvals"))
        for argument in arguments:
            query = getattr(argument, "check", argument)
            if isinstance(query, Query):
                touched.extend(query.values.get("approvals", ()))

    async with open_in(sqlite_url, storage=storage_that(note)) as runtime:
        shop = await runtime.workspace("default")
        await deploy_app(shop, APP)
        for cents in (5, 500, 5):
            await set_bill(shop, cents=cents)
            touched.clear()
            assert bool((await pay(shop)).approval_id) == bool(touched) == (cents == 500)


async def test_a_timer_waits_and_ends_with_its_request(shop, owner, app, advance, database_url):
    names = ["approved", "rejected", "unscheduled", "replaced", "deleted", "expired"]
    for number, name in enumerate(names):
        await shop.run(app.plan.bind(name, 1 + number))
    for _ in range(len(names) + 1):
        await advance(1)
    ids = dict(zip(names, [each.id for each in await pending(shop)], strict=True))
    waiting = await timers(shop)
    assert {(each.status, each.attempts) for each in waiting.values()} == {("waiting", 0)}
    assert len((await shop.schedules.list(status="waiting")).data) == len(names)
    assert (await shop.schedules.retry(waiting["expired"].id)).status == "waiting"

    await owner.approvals.approve(ids["approved"], 1)
    await owner.approvals.reject(ids["rejected"], 1)
    await shop.run(app.plan.bind("unscheduled", None))
    await shop.run(app.plan.bind("replaced", 10**7))
    await shop.schedules.delete(waiting["deleted"].id)
    await advance(86_400)
    ended = [(await owner.approvals.get(id)).status for id in ids.values()]
    assert ended == ["approved", "rejected", "cancelled", "cancelled", "cancelled", "expired"]
    assert {name: each.status for name, each in (await timers(shop)).items()} == {
        "replaced": "pending"
    }
    assert (await bill(shop))["paid"] == 1
    assert sql(database_url, "SELECT sum(pending) FROM schedule_counts") == [(2,)]


async def test_a_disabled_function_keeps_its_waiting_timer(shop, owner, app, advance, database_url):
    await shop.for_person("ann").run(app.plan.bind("a"))
    await advance(1)
    (collect,) = [each for each in (await shop.functions.list()).data if each.name == "collect"]
    await shop.functions.update(collect.id, enabled=False)

    async def statuses():
        return [each.status for each in (await timers(shop)).values()]

    await eventually(statuses, ["failed"])
    assert "disabled" in (await timers(shop))["a"].last_error
    assert sql(database_url, "SELECT person, is_unlinked FROM schedules") == [("ann", False)]
    await shop.functions.update(collect.id, enabled=True)
    assert (await shop.schedules.retry_failed()).retried == 1
    await advance(1)
    (request,) = await pending(shop)
    await owner.approvals.approve(request.id, request.revision)
    assert (await bill(shop))["paid"] == 1 and not await timers(shop)
    assert sql(database_url, "SELECT sum(pending) FROM schedule_counts") == [(1,)]  # The reminder.


@sqlite_only
async def test_each_tick_of_a_cron_asks_for_itself(shop, owner, app, advance):
    await deploy_app(shop, APP + CRON)
    for _ in range(2):
        await advance(3600)
    for request in await pending(shop):
        await owner.approvals.approve(request.id, 1)
    assert (await bill(shop))["paid"] == 2
    (tick,) = (await shop.schedules.list()).data
    assert (tick.status, tick.at) == ("pending", START + 3 * 3_600_000)


@sqlite_only
async def test_an_erasure_only_unlinks_a_timers_request(shop, owner, app, advance, database_url):
    ann = shop.for_person("ann")
    await ann.run(app.plan.bind("hers"))
    await pay(ann)
    await advance(1)
    assert len(await pending(shop)) == 2
    await shop.subjects.erase("ann")
    (request,) = await pending(shop)
    assert "ann" not in sql(database_url, "SELECT content FROM approvals")[0][0]
    await owner.approvals.approve(request.id, request.revision)
    assert sql(database_url, "SELECT person, is_unlinked FROM schedules") == [(None, True)]
    assert sql(database_url, "SELECT count(*) FROM journal") == [(0,)]


@pytest.mark.environment(settings={"limits": {"pending_approvals_per_person": 1}})
async def test_a_persons_timers_count_towards_their_limit(shop, app, advance):
    ann = shop.for_person("ann")
    for name in "ab":
        await ann.run(app.plan.bind(name))
    await advance(1)
    found = {each.status: each for each in (await timers(shop)).values()}
    assert found.keys() == {"waiting", "pending"}
    assert "pending_approvals_per_person" in found["pending"].last_error
    assert (await pay(ann)).error_code == "quota_exceeded"


@sqlite_only
async def test_a_deploy_hands_over_the_requests_that_still_fit(shop, owner, app, advance):
    kept, lost = await pay(shop), await pay(shop.for_person("ann"))
    for name in "ab":
        await shop.run(app.plan.bind(name))
    await advance(1)
    await deploy_app(shop, APP.replace('callers=["backend", "persons"]', ""))
    assert (await owner.approvals.get(lost.approval_id)).status == "cancelled"
    assert (await pay(shop)).approval_id == kept.approval_id
    await shop.run(app.plan.bind("a", None))
    for request in await pending(shop):
        await owner.approvals.approve(request.id, 1)
    assert (await bill(shop))["paid"] == 2


async def test_a_deploy_drops_no_waiting_timer_unasked(shop, app, advance):
    await shop.run(app.plan.bind("a"))
    await advance(1)
    reshaped = APP.replace("def collect(tx: Tx, key: str)", "def collect(tx: Tx, key: str, n: int)")
    opened = APP.replace(
        "(internal=True)\ndef collect(tx: Tx, key: str) -> None:",
        '()\ndef collect(tx: Tx, key: str) -> None:\n    """Collects."""',
    )
    for text in (reshaped, opened):
        with refused("in_use", "discard_pending", "1 pending timer of the function 'collect'"):
            await deploy_app(shop, text)
    assert len(await pending(shop)) == 1
    await deploy_app(shop, reshaped, discard_pending=True)
    assert not await pending(shop)


@sqlite_only
async def test_a_key_that_may_write_nothing_changes_no_timer(shop, app, runtime, keys):
    await shop.run(app.plan.bind("kept"))
    issuer = Issuer(runtime, keys)
    for policy in (
        [rule("deny", "datastore", "*", "write")],
        [rule("deny", "record", "*", "write")],
        [rule("deny", "record", "bills/*"), rule("deny", "datastore", "notes")],
        [rule("allow", "record", "*", "read")],
        [rule("allow", "record", "elsewhere/*")],
    ):
        reader = await issuer.handle(policy=policy)
        for arguments in ({"timer": "new"}, {"timer": "kept", "seconds": None}):
            assert (await reader.call("function__plan", arguments)).error_code == "denied_by_policy"
    assert (await timers(shop)).keys() == {"kept"}
    # The timers are kept with notes, which the author did not choose.
    biller = await issuer.handle(policy=[rule("deny", "datastore", "notes")])
    await biller.run(app.plan.bind("new"))
    payer = await issuer.handle(policy=[rule("allow", "record", "bills/large")])
    await payer.run(app.plan.bind("newer"))


@sqlite_only
async def test_an_export_has_a_waiting_timer_as_pending(shop, app, advance, runtime):
    await shop.run(app.plan.bind("a"))
    await advance(1)
    assert (await timers(shop))["a"].status == "waiting"
    (line,) = lines_of(await written(runtime.export_workspace, "default"), "schedule")
    assert line["status"] == "pending"


async def test_two_servers_make_one_request_and_one_ending(
    shop, owner, app, keys, runtime, clock, environment, database_url
):
    async with open_in(database_url, **environment) as second:
        other, paid = await second.workspace("default"), 0
        owners = [owner, await log_in(second, keys)]
        calls = await together(*(pay(each) for each in (shop, other) * 3))
        (id,) = {call.approval_id for call in calls}
        await owner.approvals.reject(id, 1)
        for _ in range(3):
            await shop.run(app.plan.bind("raced"))
            clock.at_ms += 1000
            await together(*(each._core.scheduler.fire_some() for each in (runtime, second)))
            (request,) = await pending(shop)
            await together(
                *(each.approvals.approve(request.id, 1) for each in owners),
                other.run(app.plan.bind("raced", None)),
            )
            status = (await owner.approvals.get(request.id)).status
            assert status in ("approved", "cancelled")
            paid += status == "approved"
            assert ((await bill(shop))["paid"], await timers(shop)) == (paid, {})
