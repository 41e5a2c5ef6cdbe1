"""A quick, fixed set of seeds, and proof that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.histories.bugs import BUGS
from tests.support.histories.checker import Event, Violation, check
from tests.support.histories.faults import Faults
from tests.support.histories.simulation import prepared_database, scenario_of, simulate
from tests.support.histories.transactions import Post


def test_histories_are_strictly_serializable_under_every_kind_of_fault():
    tally = sum((simulate(seed).tally for seed in range(56)), Counter())
    assert tally.keys() >= {*Faults.RATES, "runtime is cancelled", "runtime stops"}
    assert tally["answered"] > 500
    assert tally["paid hold"] > 5 and tally["released hold"] > 5
    assert tally.keys() >= {"request approved", "request rejected", "decision refused"}


def test_one_seed_gives_one_trace_in_any_process():
    traces = [simulate(seed).trace for seed in range(4)]
    again = subprocess.run(
        [sys.executable, "-m", "tests.support.histories", "0", "4"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert [line.split()[-1] for line in again.stdout.splitlines()[:4]] == traces
    assert len(set(traces)) == 4


def is_violated(seed):
    try:
        simulate(seed)
    except Violation:
        return True
    return False


@pytest.mark.parametrize("plant", BUGS)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    prepared_database()  # What all seeds start from is made without the bug.
    with monkeypatch.context() as patch:
        plant(patch)
        seeds = (seed for seed in range(800) if scenario_of(seed) == BUGS[plant])
        caught_by = next(filter(is_violated, seeds), None)
    assert caught_by is not None
    assert not is_violated(caught_by)  # Or it was not the bug that this seed caught.


def test_the_checker_wants_real_time_order_and_not_just_some_order():
    final = {"left/x": [[1, 1]]}
    append = Post(1, "append-left", ["left/x"], {"left/x": 1})
    look = Post(2, "look", ["left/x"], {})
    appended = Event(append, 0, 2, {"seen": {"left/x": None}, "posted": True})
    saw_nothing = {"seen": {"left/x": None}, "posted": False}
    check([appended, Event(look, 1, 4, saw_nothing)], final)
    with pytest.raises(Violation):
        check([appended, Event(look, 3, 4, saw_nothing)], final)
