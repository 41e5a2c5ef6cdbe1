"""Who starts a workflow, its key, how many there may be, and how it leaves."""

import pytest

from greenroom import GreenroomError
from greenroom.actors.housekeeping import SweepTuning
from greenroom.testing import together
from tests.support.access import Issuer
from tests.support.checkouts import until
from tests.support.databases import sql
from tests.support.marks import sqlite_only
from tests.support.policies import rule
from tests.support.refunds import log_in
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.stepping import BY_HAND, Stepper

APP = '''
@app.mutation(internal=True)
def ask(tx: Tx, text: str) -> None:
    tx.require_approval(text)

@app.workflow(callers=["backend", "persons"])
def work(flow: Flow, does: str, text: str = "") -> None:
    """Does each of these in turn, and then leaves a note."""
    for deed in does.split():
        if deed == "sleep":
            flow.sleep(HOUR)
        elif deed == "wait":
            flow.run(note.bind(str(flow.wait("go", timeout=HOUR))))
        elif deed == "ask":
            flow.run(ask.bind(text))
        elif deed == "start":
            flow.run(begin.bind("sleep", "child"))
        elif deed == "refuse":
            raise Refuse("no", "No.")
        elif deed == "fail":
            raise ValueError()
    flow.run(note.bind(does))

@app.mutation(callers=["backend", "persons"])
def begin(tx: Tx, does: str, key: str | None = None, times: int = 1) -> list[str]:
    """Starts it."""
    return [tx.start(work.bind(does), key=key) for _ in range(times)]

@app.mutation(internal=True)
def begin_now(tx: Tx) -> None:
    begin(tx, "timer")

@app.mutation(callers=["persons"])
def begin_later(tx: Tx) -> None:
    """Has a timer start it."""
    tx.schedule(begin_now.bind(), after=HOUR)

@app.mutation(callers=["persons"])
def go(tx: Tx, text: str) -> None:
    """Signals."""
    tx.signal("go", {"text": text})
'''
pytestmark = BY_HAND


@pytest.fixture
def steps(runtime, shop, clock):
    return Stepper(runtime, shop, clock)


@pytest.fixture
async def app(steps):
    return await steps.deploy(APP)


async def listed(shop):
    return (await shop.workflows.list(limit=200)).data


@sqlite_only
async def test_a_step_passes_its_rights_on_and_a_timer_none(runtime, keys, shop, app, steps):
    await steps.finish(app.work.bind("start"), shop.for_person("ann"))
    await steps.settle(3600)
    no_third_note = [rule("deny", "record", "notes/0003")]
    bob = await Issuer(runtime, keys).visitor("bob", policy=no_third_note)
    await bob.run(app.begin_later.bind())
    await steps.settle(3600)
    assert await steps.notes() == ["start", "sleep", "timer"]
    assert await steps.notes("person") == ["ann", "ann", None]


@sqlite_only
async def test_a_call_that_does_not_commit_or_is_repeated_starts_nothing(shop, app):
    assert not (await shop.call("function__work", {"does": ""}, dry_run=True)).error_code
    assert (await shop.call("function__work", {"does": 5})).error_code == "invalid_arguments"
    (id,) = {(await shop.start(app.work.bind(""), idempotency_key="k")).id for _ in range(2)}
    assert [each.id for each in await listed(shop)] == [id]


async def test_a_key_gives_the_workflow_that_is_kept(shop, app, steps):
    async def begin(does, caller=shop):
        (id,) = set(await caller.run(app.begin.bind(does, f"key {does}", times=2)))
        await steps.settle()
        return id

    ids = {does: await begin(does) for does in ("", "sleep", "fail", "refuse", "wait")}
    await shop.workflows.cancel(ids["wait"])
    assert [does for does, id in ids.items() if await begin(does) != id] == ["refuse", "wait"]
    ann, bob = shop.for_person("ann"), shop.for_person("bob")
    assert len({ids[""], await begin("", ann), await begin("", ann), await begin("", bob)}) == 3
    with refused("executor_failed", saying="has this key, and other arguments"):
        await shop.run(app.begin.bind("other", "key sleep"))
    assert len(await listed(shop)) == 9


async def test_two_servers_start_one_workflow_for_a_key(shop, app, environment, database_url):
    async with open_in(database_url, **environment) as second:
        servers = [shop, await second.workspace("default")] * 3
        for key in "abc":
            answers = await together(*(each.run(app.begin.bind("sleep", key)) for each in servers))
            assert len({id for (id,) in answers}) == 1
    assert len(await listed(shop)) == 3


LIMITS = {"running_workflows": 4, "running_workflows_per_person": 2}


@pytest.mark.environment(settings={"limits": LIMITS})
async def test_unfinished_workflows_are_limited(shop, app, steps):
    ann = shop.for_person("ann")
    failed = await steps.finish(app.work.bind("fail"), ann)
    answers = await together(*(ann.start(app.work.bind("sleep")) for _ in range(3)))
    errors = [each for each in answers if isinstance(each, GreenroomError)]
    assert [each.code for each in errors] == ["quota_exceeded"] * 2
    assert "(the limit running_workflows_per_person)" in errors[0].message
    with refused("executor_failed", saying="(the limit running_workflows)"):
        await shop.run(app.begin.bind("sleep", times=3))
    await shop.run(app.begin.bind("sleep", "key"))
    await shop.run(app.begin.bind("sleep"))
    await shop.run(app.begin.bind("sleep", "key"))  # It adds none.
    with refused("quota_exceeded", saying="(the limit running_workflows)"):
        await shop.start(app.work.bind(""))
    await shop.workflows.cancel(failed.id)
    await ann.start(app.work.bind(""))
    await steps.settle(3600)
    await shop.run(app.begin.bind("sleep", times=4))


@pytest.mark.environment(sweep=SweepTuning(seconds=0.02, rows=1))
async def test_only_ended_workflows_expire(shop, app, steps, clock, database_url, caplog):
    (old,) = await shop.run(app.begin.bind("", "key"))
    await steps.finish(app.work.bind("refuse"))
    kept = [(await steps.finish(app.work.bind(does))).id for does in ("fail", "sleep")]
    clock.at_ms += 2
    kept.append((await steps.finish(app.work.bind(""))).id)
    clock.at_ms += 30 * 86_400_000 - 1
    await until(lambda: len(sql(database_url, "SELECT id FROM workflows")) == 3)
    assert {each.id for each in await listed(shop)} == set(kept)
    assert await shop.run(app.begin.bind("", "key")) != [old]
    assert "A background task crashed" not in caplog.text


@pytest.mark.environment(sweep=SweepTuning(rows=1))
async def test_an_erased_persons_workflows_go_on_and_leave_nothing(
    runtime, keys, shop, app, steps, database_url
):
    ann, owner = shop.for_person("ann"), await log_in(runtime, keys)
    ids = {
        does: (await steps.finish(app.work.bind(does, "PRIVATE"), ann)).id
        for does in ("", "fail", "ask", "ask ask", "sleep start start start")
    }
    bobs = await steps.finish(app.work.bind("wait"), shop.for_person("bob"))
    await ann.run(app.go.bind("PRIVATE"))
    await shop.subjects.erase("ann")
    assert {each.id for each in await listed(shop)} == {bobs.id, *ids.values()} - {ids[""]}
    with refused("not_found"):
        await shop.for_person("ann").workflows.get(ids["fail"])

    await steps.settle(3600)
    for count in (2, 1):  # Her requests have gone, so their steps ask anew.
        requests = (await shop.approvals.list(status="pending")).data
        assert len(requests) == count
        for request in requests:
            assert (await owner.approvals.approve(request.id, request.revision)).call
        await steps.settle()
    assert (await shop.approvals.get(request.id)).status == "approved"
    await shop.workflows.cancel(ids["fail"])
    await steps.settle(3600)
    notes = sorted(zip(await steps.notes("person"), await steps.notes(), strict=True))
    hers = ["ask", "ask ask", "sleep", "sleep start start start"]
    assert notes == [
        ("ann", ""),
        ("bob", "wait"),
        ("bob", "{'erased': True}"),
        *(("erased", text) for text in hers),
    ]
    assert [each.id for each in await listed(shop)] == [bobs.id]
    assert sql(database_url, "SELECT unfinished FROM workflow_counts") == [(0,)]
    for table in ("workflows", "signals", "approvals", "journal", "events"):
        assert "PRIVATE" not in str(sql(database_url, f"SELECT * FROM {table}")), table
