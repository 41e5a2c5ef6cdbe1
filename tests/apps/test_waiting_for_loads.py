"""A long chain of reads waits on its thread for each load. The simulation has no real threads."""

import math
import threading
from contextlib import asynccontextmanager
from random import Random

import pytest
import trio

from greenroom import GreenroomError
from greenroom.runtime.calls.app_invocation import MISSES_BEFORE_WAITING
from greenroom.runtime.errors import unavailable
from tests.support.apps import deploy_app
from tests.support.checkouts import together
from tests.support.histories.app_calls import BY_APP, redeploy, set_up_app
from tests.support.histories.checker import check
from tests.support.histories.workload import OPENING, Workload
from tests.support.seams import open_in, storage_that

LENGTH = 60
KEYS = [f"link-{n:03}" for n in range(LENGTH)]
APP = '''
@dataclass
class Link:
    n: int
    next: str | None = None


links = app.datastore("links", Link)
totals = app.datastore("totals", Link)


@app.mutation()
def link(tx: Tx, keys: list[str], n: int) -> None:
    """Links each key to the next."""
    for key, following in zip(keys, [*keys[1:], None]):
        tx.put(links, key, Link(n, following))


@app.mutation()
def change(tx: Tx, key: str, n: int) -> None:
    """Changes one link's number."""
    tx.put(links, key, Link(n, tx.get(links, key).next))


@app.mutation()
def follow(tx: Tx, key: str | None) -> int:
    """Stores the sum of a chain, or of as much as it could read."""
    total = 0
    try:
        while key:
            found = tx.get(links, key)
            total, key = total + found.n, found.next
    except BaseException:
        pass
    tx.put(totals, "chain", Link(total))
    return total


@app.mutation()
def add_up(tx: Tx, keys: list[str]) -> int:
    """Stores the sum of these links, which it reads one by one."""
    total = sum(tx.get(links, key).n for key in keys)
    tx.put(totals, "chain", Link(total))
    return total


@app.mutation()
def recount(tx: Tx) -> int:
    """Each query examines the call's own large record again."""
    tx.put(totals, "large", Link(0, "x" * 33_000))
    counts = [tx.count(totals) for _ in range(10)]
    return sum(counts) + bool(tx.get(links, "absent"))
'''


class Loads:
    """Counts the loads of links, and can interrupt the one of a link that is far down the chain."""

    def __init__(self):
        self.count, self.midway = 0, None

    async def before(self, step, *arguments):
        if step == "fetch" and "link-" in (asked := str(arguments[0].values.get("records"))):
            self.count += 1
            if KEYS[LENGTH // 2] in asked and (midway := self.midway):
                self.midway = None
                await midway()


@asynccontextmanager
async def chained(url, loads, **environment):
    async with open_in(url, storage=storage_that(loads.before), **environment) as runtime:
        app = await deploy_app(shop := await runtime.workspace(), APP)
        await shop.run(app.link.bind(KEYS, 1))
        loads.count = 0
        yield shop, app


async def stored_total(shop):
    record = await shop.records.get("totals", "chain")
    return record and record.data["n"]


async def test_a_chain_waits_for_its_loads_and_fails_with_them(database_url):
    async with chained(database_url, loads := Loads()) as (shop, app):

        async def fail():
            raise unavailable("The database is away.")

        async def crash():
            raise RuntimeError("a bug")

        for loads.midway, code in ((fail, "unavailable"), (crash, "outcome_unknown")):
            with pytest.raises(GreenroomError) as raised:
                await shop.run(app.follow.bind(KEYS[0]))
            assert raised.value.code == code
            assert await stored_total(shop) is None

        # The first call has no committer yet. The second begins in a shared wave, and leaves it.
        for _ in range(2):
            loads.count = 0
            call = await shop.call("function__follow", {"key": KEYS[0]})
            assert call.result == {"value": LENGTH}
            assert call.runs <= MISSES_BEFORE_WAITING + 1 and loads.count <= LENGTH + 1
            await shop.run(app.link.bind(KEYS, 1))  # So that what is cached is out of date.


async def test_a_link_changes_after_the_waiting_run_has_read_it(database_url):
    async with chained(database_url, loads := Loads()) as (shop, app):
        loads.midway = lambda: shop.run(app.change.bind(KEYS[10], 101))
        assert await shop.run(app.follow.bind(KEYS[0])) == LENGTH + 100
        assert await stored_total(shop) == LENGTH + 100


@pytest.mark.parametrize("is_abrupt", [False, True])
async def test_a_runtime_stops_while_a_run_waits(sqlite_url, is_abrupt):
    loads, waiting, answers = Loads(), trio.Event(), []
    threads = set(threading.enumerate())

    async def stall():
        waiting.set()
        await trio.sleep(math.inf if is_abrupt else 0.05)

    async def call(shop, app):
        answers.extend(await together(shop.run(app.follow.bind(KEYS[0]))))

    async with trio.open_nursery() as callers:
        with trio.CancelScope() as life:
            async with chained(sqlite_url, loads) as (shop, app):
                loads.midway = stall
                callers.start_soon(call, shop, app)
                await waiting.wait()
                if is_abrupt:
                    life.cancel()

    (answer,) = answers
    assert answer.code == "outcome_unknown" if is_abrupt else answer == LENGTH
    assert not [each for each in set(threading.enumerate()) - threads if "greenroom" in each.name]
    async with open_in(sqlite_url) as runtime:
        assert await stored_total(await runtime.workspace()) == (None if is_abrupt else LENGTH)


async def test_a_call_that_lost_its_check_loads_all_that_it_had_read_at_once(sqlite_url):
    loads, rivals = Loads(), []
    count_loads = loads.before

    async def before(step, *arguments):
        await count_loads(step, *arguments)
        if step == "commit_alone" and rivals:
            await rivals.pop()()
            loads.count = 0

    loads.before = before
    async with chained(sqlite_url, loads) as (shop, app), open_in(sqlite_url) as other:
        rival = await other.workspace()
        await shop.run(app.add_up.bind(KEYS[:2]))  # From here on, its keys are loaded ahead.
        rivals.append(lambda: rival.run(app.change.bind(KEYS[-1], 101)))
        assert await shop.run(app.add_up.bind(KEYS)) == LENGTH + 100
        assert not rivals and loads.count == 1


async def test_the_work_of_a_query_counts_once_however_often_the_call_is_run(sqlite_url):
    settings = {"limits": {"job_work": 30}}  # Its queries take 20 units.
    async with chained(sqlite_url, Loads(), settings=settings) as (shop, app):
        assert await shop.run(app.recount.bind()) == 10


async def test_histories_of_apps_on_real_threads(database_url):
    async def take_turns():
        for _ in range(10):
            await workload.take_a_turn()

    async with open_in(database_url) as one, open_in(database_url) as other:
        await set_up_app(shop := await one.workspace())
        workload = Workload(Random(1), [shop, await other.workspace()], carts=0, kinds=BY_APP)
        await together(redeploy(workload), *(take_turns() for _ in range(6)))
        calls = [event for event in workload.events if event.transaction is not OPENING]
        check(calls, await workload.lists_of_the_app(shop))
    assert workload.tally["answered"] == 60 and workload.tally["long chain of misses"]
