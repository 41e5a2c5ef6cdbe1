"""A quick, fixed set of seeds, and proof that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter
from functools import cache
from itertools import count, islice
from pathlib import Path

import pytest

from tests.support.histories.bugs import BUGS
from tests.support.histories.checker import Event, Violation, check
from tests.support.histories.faults import Faults
from tests.support.histories.simulation import SCENARIOS, prepared_database, scenario_of, simulate
from tests.support.histories.transactions import Post

FAULTS = dict.fromkeys([*Faults.RATES, "runtime is cancelled", "runtime stops"], 1)
HOLDS = {"paid hold": 3, "released hold": 3}
DECISIONS = {"request approved": 1, "request rejected": 1, "decision refused": 1}
STEPS = {"step run": 5, "step each": 3, "step request": 5, "signal taken": 5, "wait timed out": 1}
UPHEAVALS = {"stream broke": 5, "app redeployed": 2, "customer erased": 2}
# What must happen in a scenario's seven seeds, or they would prove little.
AT_LEAST = {
    "keys": {"answered": 100},
    "queries": {"answered": 100},
    "timers": {"answered": 15, **HOLDS},
    "events": {"answered": 40},
    "turns": {"answered": 100},
    "approvals": {"answered": 15, "removed member refused": 1, **DECISIONS},
    "erasure": {"answered": 15},
    "apps": {"answered": 80, "long chain of misses": 1, "app redeployed": 1},
    "everything": {"answered": 120, **HOLDS, **FAULTS},
    "workflows": {"workflow succeeded": 15, "workflow cancelled": 3, **STEPS},
    "migrations": {"answered": 60, "migrated": 2, "gone back": 2, "erased": 2},
    "watching": {"message": 70, "stream caught up": 30, "stream left": 5, **UPHEAVALS},
}


def seeds_of(scenario, most):
    return list(islice((seed for seed in count() if scenario_of(seed) == scenario), most))


@cache
def tally_without_bugs(seed):
    """Raises unless the seed passes. Many tests ask about the same seeds."""
    return simulate(seed).tally


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_histories_are_strictly_serializable_under_every_kind_of_fault(scenario):
    tally = sum(map(tally_without_bugs, seeds_of(scenario, 7)), Counter())
    assert not Counter(AT_LEAST[scenario]) - tally


def test_one_seed_gives_one_trace_in_any_process():
    """There is a seed of each scenario. This process runs them in the opposite order, so that
    nothing may carry over from one to the next."""
    seeds = range(seeds_of("turns", 1)[0], seeds_of("workflows", 1)[0] + 1)
    traces = [simulate(seed).trace for seed in reversed(seeds)][::-1]
    again = subprocess.run(
        [sys.executable, "-m", "tests.support.histories", str(seeds[0]), str(len(seeds))],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert [line.split()[-1] for line in again.stdout.splitlines()[: len(seeds)]] == traces
    assert len(set(traces)) == len(seeds)


def is_violated(seed):
    is_caught = False
    try:
        simulate(seed)
    except* Violation:  # One that a caller raises comes out of its nursery in a group.
        is_caught = True
    return is_caught


@pytest.mark.parametrize("plant", BUGS)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    scenario, known = BUGS[plant]
    prepared_database(scenario)  # What the seeds start from is made without the bug.
    seeds = sorted(seeds_of(scenario, 100), key=lambda seed: seed != known)
    with monkeypatch.context() as patch:
        plant(patch)
        caught_by = next(filter(is_violated, seeds), None)
    assert caught_by is not None
    if caught_by != known:
        print(f"Record seed={caught_by} for {plant.__name__}.")
    assert tally_without_bugs(caught_by)  # Or it was not the bug that this seed caught.


def test_the_checker_wants_real_time_order_and_not_just_some_order():
    final = {"left/x": [[1, 1]]}
    append = Post(1, "append-left", ["left/x"], {"left/x": 1})
    look = Post(2, "look", ["left/x"], {})
    appended = Event(append, 0, 2, {"seen": {"left/x": None}, "posted": True})
    saw_nothing = {"seen": {"left/x": None}, "posted": False}
    check([appended, Event(look, 1, 4, saw_nothing)], final)
    with pytest.raises(Violation):
        check([appended, Event(look, 3, 4, saw_nothing)], final)
