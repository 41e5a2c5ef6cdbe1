"""A quick, fixed set of seeds, and proof that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from greenroom.actors import supervisor
from greenroom.actors.transactions.committer import Committer
from greenroom.runtime.errors import unavailable
from greenroom.runtime.transactions.waves.job import Job
from greenroom.runtime.transactions.waves.wave import Again, Overlay
from greenroom.storage.engine import sqlite
from greenroom.storage.transactions.read_set import load_read_set
from tests.support.histories.checker import Event, Violation, check
from tests.support.histories.faults import Faults
from tests.support.histories.simulation import simulate
from tests.support.histories.transactions import Post


def test_histories_are_strictly_serializable_under_every_kind_of_fault():
    tally = sum((simulate(seed).tally for seed in range(30)), Counter())
    assert tally.keys() >= {*Faults.RATES, "runtime is cancelled", "runtime stops"}
    assert tally["answered"] > 500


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


# A planted bug is a change to the product, so these alone patch its internals.


def skip_the_read_check(patch):
    validate_or_replay = Committer._validate_or_replay

    async def trusting(committer, transaction, wave, *rest):
        return wave or await validate_or_replay(committer, transaction, wave, *rest)

    patch.setattr(Committer, "_validate_or_replay", trusting)


def check_only_what_is_written(patch):
    validate_or_replay = Committer._validate_or_replay

    async def skewing(committer, transaction, wave, *rest):
        if wave:
            only_read = wave.read_set.keys() - wave.changes.keys() - wave.assumed
            wave.read_set |= await load_read_set(transaction, committer._workspace_id, only_read)
        return await validate_or_replay(committer, transaction, wave, *rest)

    patch.setattr(Committer, "_validate_or_replay", skewing)


def reply_before_the_commit(patch):
    commit, validate_or_replay = (
        Committer.commit,
        Committer._validate_or_replay,
    )

    async def remembering(committer, envelopes):
        committer.envelopes = envelopes
        return await commit(committer, envelopes)

    async def hasty(committer, *arguments):
        wave = await validate_or_replay(committer, *arguments)
        for envelope in committer.envelopes:
            if not isinstance(outcome := wave.outcomes.get(envelope.message, Again()), Again):
                envelope.answer(outcome)
        return wave

    patch.setattr(Committer, "commit", remembering)
    patch.setattr(Committer, "_validate_or_replay", hasty)


def forget_idempotency_keys(patch):
    patch.setattr(Job, "_keep_answer", lambda *_: None)


def call_a_lost_commit_unwritten(patch):
    patch.setattr(sqlite, "outcome_unknown", unavailable)


def let_dry_runs_write(patch):
    patch.setattr(Overlay, "discard", lambda _: None)


def drop_the_callers_of_a_failed_wave(patch):
    def drop(envelopes, error):
        envelopes.clear()

    patch.setattr(supervisor, "_answer_all", drop)


@pytest.mark.parametrize(
    "plant",
    [
        skip_the_read_check,
        check_only_what_is_written,
        reply_before_the_commit,
        forget_idempotency_keys,
        call_a_lost_commit_unwritten,
        let_dry_runs_write,
        drop_the_callers_of_a_failed_wave,
    ],
)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    simulate(0)  # The database that all seeds start from is made without the bug.
    plant(monkeypatch)
    with pytest.raises(Violation):
        for seed in range(40):
            simulate(seed)


def test_the_checker_wants_real_time_order_and_not_just_some_order():
    final = {"left/x": [[1, 1]]}
    append = Post(1, "append-left", ["left/x"], {"left/x": 1})
    look = Post(2, "look", ["left/x"], {})
    appended = Event(append, 0, 2, {"seen": {"left/x": None}, "posted": True})
    saw_nothing = {"seen": {"left/x": None}, "posted": False}
    check([appended, Event(look, 1, 4, saw_nothing)], final)
    with pytest.raises(Violation):
        check([appended, Event(look, 3, 4, saw_nothing)], final)
