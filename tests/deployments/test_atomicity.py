"""No call sees half of a deploy, and a deploy that dies leaves the old project or the new."""

import signal
from itertools import count

import pytest
import trio

from greenroom import GreenroomError
from greenroom.runtime.errors import unavailable
from tests.support.checkouts import together
from tests.support.databases import sql
from tests.support.deployments import SETTINGS, function, release
from tests.support.processes import run_module
from tests.support.queries import keys_of, store
from tests.support.seams import open_in, storage_that


async def first_release(runtime):
    shop = await runtime.workspace()
    await shop.deployments.apply(**release(0))
    await store(shop, "stock", {f"k{n}": {"f0": n, "f1": n} for n in range(60)})
    return shop


async def release_of(shop):
    """The one that is live, which must be whole."""
    number = (await shop.call("function__sell")).result["release"]
    assert (await shop.deployments.apply(**release(number), plan=True)).changes == []
    assert (await shop.datastores.get("stock")).indexes_ready
    return number


async def test_under_load_no_call_sees_half_of_a_deploy(database_url):
    answered, live, is_over = 0, 0, False

    async def keep_calling(call):
        nonlocal answered
        newest = 0
        while not is_over:
            newest = max(newest, live)
            answer = await call()
            assert answer.error_code is None, answer.text
            assert answer.result["release"] >= newest
            newest, answered = answer.result["release"], answered + 1

    def ways_to_call(shop):
        async def among_others():
            return (await shop.tools.call_many([{"name": "buy", "toolset": "shop"}])).data[0]

        yield lambda: shop.call("function__sell")
        yield lambda: shop.tools.call(name="buy", toolset="shop")
        yield among_others

    # The second server hears of no deploy, and has only the database to go by.
    async with (
        open_in(database_url, settings=SETTINGS) as one,
        open_in(database_url, settings=SETTINGS) as other,
        trio.open_nursery() as nursery,
    ):
        shop = await first_release(one)
        for call in [*ways_to_call(shop), *ways_to_call(await other.workspace())] * 2:
            nursery.start_soon(keep_calling, call)
        for number in range(1, 6):
            await shop.deployments.apply(**release(number))
            live, enough = number, answered + 12
            while answered < enough:
                await trio.sleep(0.005)
        is_over = True


async def test_a_deploy_between_a_toolset_and_its_function_is_not_seen_by_half(database_url):
    def project(number):
        tool = {"type": "tool", "name": f"function__{'ab'[number]}", "alias": "it"}
        functions = [function(name, {"ran": f"{name}{number}"}) for name in "ab"]
        return {"functions": functions, "toolsets": {"shop": {"tools": [tool]}}}

    waiting = []

    async def deploy_after_the_toolset(step, query=None, *_):
        if waiting and step == "fetch" and "FROM presets" in query.statement.source:
            await waiting.pop().deployments.apply(**project(1))

    async with open_in(database_url, storage=storage_that(after=deploy_after_the_toolset)) as one:
        shop = await one.workspace()
        await shop.deployments.apply(**project(0))
        async with open_in(database_url) as other:
            waiting.append(await other.workspace())
            assert (await shop.tools.call(name="it", toolset="shop")).result == {"ran": "b1"}


async def test_a_failure_at_any_write_leaves_the_old_release(database_url):
    writes, failing = count(), {}

    async def fail_in_time(step, *_):
        at = failing.get(trio.lowlevel.current_task())
        if at is not None and step in ("execute", "commit") and next(writes) == at:
            raise unavailable("The disk is full.")

    storage = storage_that(fail_in_time)
    async with open_in(database_url, settings=SETTINGS, storage=storage) as runtime:
        shop = await first_release(runtime)
        for at in count():
            writes, failing[trio.lowlevel.current_task()] = count(), at
            try:
                await shop.deployments.apply(**release(1))
            except GreenroomError as error:
                assert error.code == "unavailable"
            else:
                break
            finally:
                failing.clear()
            assert await release_of(shop) == 0
        assert at > 10 and await release_of(shop) == 1


@pytest.mark.parametrize(
    ("is_indexed", "step", "nth", "left"),
    [(False, "commit", 2, 0), (True, "execute", 8, 0), (True, "commit", 1, 2)],
    ids=["building an index", "switching", "after the commit"],
)
async def test_a_kill_leaves_the_old_or_the_new(database_url, is_indexed, step, nth, left):
    number = 2 if is_indexed else 1
    async with open_in(database_url, settings=SETTINGS) as runtime:
        shop = await first_release(runtime)
        died = await run_module("tests.support.deployments", database_url, number, step, nth)
        assert died.returncode == -signal.SIGKILL, died.stderr
        assert await release_of(shop) == left
        await shop.records.put("stock", "a", {"f0": 99, "f1": 99})  # Behind where the build is.
        await shop.deployments.apply(**release(number))
        assert await release_of(shop) == number
        found = await shop.records.query("stock", where={f"f{number % 2}": {"gte": 59}})
        assert sorted(keys_of(found)) == ["a", "k59"]


async def test_an_index_that_a_dead_deploy_staged_is_kept_up_and_then_dropped(database_url):
    async def refuse_the_switch(step, *arguments):
        if is_failing and step == "begin" and any("catalog" in lock for lock in arguments[0]):
            raise unavailable("The database is away.")

    is_failing, indexed = False, {"d": {"indexes": [{"fields": ["n"]}]}}
    async with open_in(database_url, storage=storage_that(refuse_the_switch)) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d")
        await shop.records.put("d", "early", {"n": 1})
        is_failing = True
        with pytest.raises(GreenroomError):
            await shop.deployments.apply(datastores=indexed)
        assert (await shop.datastores.get("d")).indexes == []
        await shop.records.put("d", "late", {"n": 1})
        assert keys_of(await shop.records.query("d", where={"n": {"eq": 1}})) == ["early", "late"]
        assert (await shop.deployments.apply(datastores={"d": {}})).changes == []
        assert sql(database_url, "SELECT 1 FROM indexes WHERE state <> 'dropped'") == []


async def test_deploys_at_once_take_effect_one_after_another(database_url):
    async with open_in(database_url, settings=SETTINGS) as runtime:
        shop = await first_release(runtime)
        answers = await together(*(shop.deployments.apply(**release(n)) for n in (1, 2, 3, 4)))
        assert not [answer for answer in answers if isinstance(answer, GreenroomError)]
        assert await release_of(shop) in (1, 2, 3, 4)


async def test_a_record_that_arrives_during_a_prune_keeps_its_datastore(database_url):
    async def write_before_the_switch(step, *arguments):
        if writers and step == "begin" and any("catalog" in lock for lock in arguments[0]):
            await writers.pop().records.put("d", "k", {})

    writers = []
    storage = storage_that(write_before_the_switch)
    async with open_in(database_url, storage=storage) as one, open_in(database_url) as other:
        shop = await one.workspace()
        await shop.datastores.create("d")
        writers.append(await other.workspace())
        deployment = await shop.deployments.apply(prune=True)
        assert (deployment.changes, deployment.left_alone[0].reason) == ([], "it has records")
