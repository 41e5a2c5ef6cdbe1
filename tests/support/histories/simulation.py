"""One seed: several runtimes on one SQLite file, under a virtual clock, with faults."""

import hashlib
import logging
import math
import tempfile
from collections import Counter
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import trio
import trio.testing

from greenroom import GreenroomError
from greenroom.actors.housekeeping import SweepTuning
from greenroom.storage.transactions.watches import LEASE_MS
from tests.support.histories.app_calls import BY_APP, redeploy, set_up_app
from tests.support.histories.approving import switch_versions
from tests.support.histories.bookings import INDEXES, check_indexes
from tests.support.histories.checker import Violation
from tests.support.histories.errands import Errands, set_up_errands
from tests.support.histories.faults import Faults, environment_of, seeded
from tests.support.histories.purses import Purses, set_up_purses
from tests.support.histories.seat_maps import SeatMaps, set_up_seat_maps
from tests.support.histories.visitor import visit
from tests.support.histories.workload import BY_KEY, BY_QUERY, Workload, set_up
from tests.support.record_sets import leftovers
from tests.support.seams import open_in

CARTS, TRANSACTIONS = 10, 32
LONGEST_SECONDS = 300  # Of virtual time. A caller who waits beyond it was never answered.
SETTINGS = {"webhook_allow": ["receiver.test"]}  # So no deploy looks that name up, on a thread.
# Work of one sort meets itself more often than a mixture would, so most seeds have one subject.
ROUND = (
    "keys",
    "queries",
    "timers",
    "events",
    "turns",
    "approvals",
    "erasure",
    "apps",
    "everything",
)
# The scenarios on the right take the longest, so each has a place in every second round only.
IN_TURN_WITH = {"turns": "watching", "erasure": "migrations", "everything": "workflows"}
SCENARIOS = (*ROUND, *IN_TURN_WITH.values())
KINDS = {
    "queries": BY_QUERY,
    "turns": ("lone append",),
    "apps": BY_APP,
    "everything": BY_KEY + BY_QUERY + BY_APP,
}


class Outcome(NamedTuple):
    trace: str  # A digest of every event, with its answer and its place in time.
    tally: Counter


def scenario_of(seed):
    round_, place = divmod(seed, len(ROUND))
    return IN_TURN_WITH.get(ROUND[place], ROUND[place]) if round_ % 2 else ROUND[place]


def simulate(seed):
    """Raises `Violation` if a promise was broken."""
    scenario = scenario_of(seed)
    faults = Faults(Random(seed), has_news=scenario in ("events", "everything"))
    logging.disable()  # Simulated crashes would fill the log.
    try:
        with tempfile.TemporaryDirectory() as folder, seeded(faults.random), closing(faults):
            path = Path(folder, "greenroom.db")
            path.write_bytes(prepared_database(scenario))
            clock = trio.testing.MockClock(autojump_threshold=0)
            own = {"workflows": _live_errands, "migrations": _live_purses, "watching": _live_maps}
            live = own.get(scenario, partial(_live, scenario))
            return trio.run(live, f"sqlite:///{path}", faults, clock=clock)
    except BaseException as error:
        error.add_note(f"Replay it with: make simulate FIRST={seed} SEEDS=1")
        raise
    finally:
        logging.disable(logging.NOTSET)


def prepared_database(scenario):
    own = {"workflows": set_up_errands, "migrations": set_up_purses, "watching": set_up_seat_maps}
    return _database_after(own.get(scenario, _set_up_shop))


async def _set_up_shop(shop):
    await set_up(shop, CARTS)
    await set_up_app(shop)
    await shop.webhooks.create("news", "http://receiver.test/", "news")


@cache
def _database_after(set_up_workspace):
    async def prepare(path):
        with closing(Faults(Random(0))) as faults:
            parts = environment_of(faults)
            async with open_in(f"sqlite:///{path}", settings=SETTINGS, **parts) as runtime:
                await set_up_workspace(await runtime.workspace())

    with tempfile.TemporaryDirectory() as folder, seeded(Random(0)):
        path = Path(folder, "greenroom.db")
        trio.run(prepare, path, clock=trio.testing.MockClock(autojump_threshold=0))
        return path.read_bytes()


async def _live(scenario, url, faults):
    random = faults.random
    doors = [None] * (2 if scenario == "turns" else random.randint(1, 3))

    def patience():
        return random.expovariate(20) if faults.strikes("caller gives up") else math.inf

    kinds = KINDS.get(scenario, BY_KEY)
    workload = Workload(random, doors, CARTS, patience=patience, kinds=kinds)
    workload.news.received = faults.received
    await _among_servers(url, faults, doors, partial(_start_callers, workload, scenario))
    digest = _digest([(e.transaction.id, e.began, e.ended, e.answer) for e in workload.events])
    async with open_in(url, **environment_of(faults)) as runtime:
        await workload.judge(await runtime.workspace())
    check_indexes(url)
    return Outcome(digest, workload.tally + workload.refunds.tally + faults.struck)


async def _live_errands(url, faults):
    errands = Errands(faults, doors := [None] * faults.random.choice([1, 2, 2, 3]))
    await _among_servers(url, faults, doors, lambda callers: callers.start_soon(errands.run))
    errands.judge()
    return Outcome(_digest(errands.commits.trace()), errands.tally + faults.struck)


async def _live_purses(url, faults):
    purses = Purses(url, faults, doors := [None] * faults.random.choice([1, 2, 2, 3]))
    with purses.in_small_steps():
        await _among_servers(url, faults, doors, lambda callers: callers.start_soon(purses.run))
    await trio.sleep(LEASE_MS / 1000)  # What a dead deploy has staged is kept for so long.
    parts = environment_of(faults) | {"sweep": SweepTuning(seconds=1)}
    async with open_in(url, **parts) as runtime:
        await trio.sleep(1.9)
        with trio.move_on_after(10):  # Each of the sweep's statements takes a random time.
            while leftovers(url):
                await trio.sleep(0.5)
        await purses.judge(await runtime.workspace())
    return Outcome(_digest(purses.trace), purses.tally + faults.struck)


async def _live_maps(url, faults):
    maps = SeatMaps(url, faults, doors := [None] * faults.random.choice([1, 2, 2, 3]))
    with maps.with_seeded_names():
        await _among_servers(url, faults, doors, lambda callers: callers.start_soon(maps.run))
    return Outcome(_digest(maps.trace), maps.tally + faults.struck)


def _digest(trace):
    return hashlib.sha256(repr((trace, trio.current_time())).encode()).hexdigest()[:16]


async def _among_servers(url, faults, doors, start_callers):
    over = trio.Event()
    async with trio.open_nursery() as servers:
        for place in range(len(doors)):
            await servers.start(_serve, url, faults, doors, place, over)
        faults.is_calm = False
        with trio.move_on_after(LONGEST_SECONDS) as waiting:
            async with trio.open_nursery() as callers:
                start_callers(callers)
        faults.is_calm = True
        over.set()
    if waiting.cancelled_caught:
        raise Violation("A caller was never answered.")
    if faults.locks.missing:
        raise Violation(f"Commits went without the locks {faults.locks.missing}")


def _start_callers(workload, scenario, callers):
    random, doors = workload.random, workload.doors
    if scenario == "turns":  # Without a race, runtimes trust what they remember the most.
        callers.start_soon(_call, workload, TRANSACTIONS)
        return
    if scenario in ("queries", "everything"):
        callers.start_soon(_reindex, random, doors)
    if scenario in ("apps", "everything"):
        callers.start_soon(redeploy, workload)
    if scenario not in ("queries", "apps"):
        callers.start_soon(_redefine, random, doors)
    if scenario in ("erasure", "everything"):
        callers.start_soon(visit, workload, 7)
    if scenario in ("timers", "everything"):
        for _ in range(4):
            callers.start_soon(workload.holds.take_a_turn)
    if scenario in ("approvals", "everything"):
        callers.start_soon(workload.refunds.run, lambda made: made < 6, scenario == "approvals")
        callers.start_soon(switch_versions, random, doors)
    if scenario in ("events", "everything"):
        for _ in range(2):
            callers.start_soon(_announce, workload, 4)
        callers.start_soon(workload.news.follow, workload, 4)
    count = random.randint(2, 8)
    is_about_calls = scenario in ("keys", "queries", "apps", "everything")
    turns = TRANSACTIONS if is_about_calls else TRANSACTIONS // 4
    for _ in range(count):
        callers.start_soon(_call, workload, turns // count)


async def _serve(url, faults, doors, place, over, task_status):
    """A runtime that is now and then stopped, in good order or abruptly, and opened again."""
    random = faults.random
    settings = SETTINGS | {"limits": {"waiting_calls": random.choice([2, 4096, 4096])}}
    while not over.is_set():
        with suppress(GreenroomError), trio.CancelScope() as life:  # Opening can meet a fault.
            async with open_in(url, settings=settings, **environment_of(faults)) as runtime:
                is_first, doors[place] = doors[place] is None, await runtime.workspace()
                if is_first:
                    task_status.started()
                with trio.move_on_after(random.expovariate(0.3)):
                    await over.wait()
                while faults.spares_servers and not over.is_set():
                    await trio.sleep(0.1)
                if not over.is_set():
                    is_abrupt = random.random() < 0.5
                    faults.struck["runtime is cancelled" if is_abrupt else "runtime stops"] += 1
                    if is_abrupt:
                        life.cancel()


async def _call(workload, turns):
    for _ in range(turns):
        await trio.sleep(workload.random.choice([0, 0, 0.01, 0.05]))
        await workload.take_a_turn()


async def _announce(workload, turns):
    for _ in range(turns):
        await trio.sleep(workload.random.choice([0, 0.01, 0.3]))
        await workload.announce()


async def _redefine(random, doors):
    """Each change outdates the plans of the calls in flight, in every runtime."""
    for _ in range(random.randint(0, 2)):
        await trio.sleep(random.expovariate(2))
        datastore = random.choice(["accounts", "left", "stock"])
        with suppress(GreenroomError):
            await random.choice(doors).datastores.update(
                datastore, description=f"{random.random()}"
            )


async def _reindex(random, doors):
    """Indexes are built and cleared beside the bookings, a record at a time."""
    for _ in range(random.randint(0, 2)):
        await trio.sleep(random.expovariate(3))
        indexes = random.sample(INDEXES, random.randint(0, 2))
        with suppress(GreenroomError):
            await random.choice(doors).datastores.update("bookings", indexes=indexes)
