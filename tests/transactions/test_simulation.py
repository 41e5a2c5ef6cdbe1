"""A quick, fixed set of seeds, and proof that the simulation can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from greenroom.actors import supervisor
from greenroom.actors.transactions.committer import Committer
from greenroom.runtime.effects.schedules import ScheduleKey
from greenroom.runtime.errors import unavailable
from greenroom.runtime.transactions.waves import deciding, firing, scheduling
from greenroom.runtime.transactions.waves.asking import AskingCall
from greenroom.runtime.transactions.waves.changes import EntryChanges
from greenroom.runtime.transactions.waves.job import Job
from greenroom.runtime.transactions.waves.read_set import DefinitionKey, RevisionKey, Verdict
from greenroom.runtime.transactions.waves.searches import Searches
from greenroom.runtime.transactions.waves.snapshot import Snapshot
from greenroom.runtime.transactions.waves.wave import Overlay, Wave
from greenroom.storage.engine import sqlite
from greenroom.storage.erasure import erasure
from greenroom.storage.transactions import commit
from tests.support.histories.checker import Event, Violation, check
from tests.support.histories.faults import Faults
from tests.support.histories.simulation import simulate
from tests.support.histories.transactions import Post


def test_histories_are_strictly_serializable_under_every_kind_of_fault():
    tally = sum((simulate(seed).tally for seed in range(30)), Counter())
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


# A planted bug is a change to the product, so these alone patch its internals.


def skip_the_read_check(patch):
    patch.setattr(Wave, "to_check", lambda _: {})


def check_only_what_is_written(patch):
    to_check = Wave.to_check

    def skewing(wave):
        only_read = wave.read_set.keys() - wave.changes.keys() - wave.guessed
        return {key: value for key, value in to_check(wave).items() if key not in only_read}

    patch.setattr(Wave, "to_check", skewing)


def reply_before_the_commit(patch):
    send = Committer._send

    async def hasty(committer, played):
        committer._answer(played)
        return await send(committer, played)

    patch.setattr(Committer, "_send", hasty)


def use_a_cached_record_after_a_rivals_commit(patch):
    def forgetting_nothing(snapshot, loaded):
        snapshot.revisions |= loaded
        return set()

    patch.setattr(Snapshot, "meet", forgetting_nothing)


def send_a_wave_although_the_last_one_failed(patch):
    send = Committer._send

    async def heedless(committer, played):
        verdict = await send(committer, played)
        return verdict if verdict is Verdict.MOVED else Verdict.CLEAN

    patch.setattr(Committer, "_send", heedless)


def trust_the_cache_although_a_rival_wrote_beside(patch):
    patch.setattr(commit, "Verdict", lambda number: Verdict(min(number, 0)))


def erase_without_replacing_revisions(patch):
    patch.setattr(erasure, "revision_query", lambda id, _: commit.revision_query(id, []))


def leave_out_the_locks_of_what_is_only_read(patch):
    locks_for = commit.locks_for

    def fewer(workspace_id, definitions, written, **rest):
        unread = {DefinitionKey("datastore", name) for name in {"left", "right"} - set(written)}
        return locks_for(workspace_id, set(definitions) - unread, written, **rest)

    patch.setattr(commit, "locks_for", fewer)


def answer_a_read_without_its_check(patch):
    to_check = Wave.to_check
    patch.setattr(Wave, "to_check", lambda wave: to_check(wave) if wave.written else {})


def miss_a_phantom_of_another_server(patch):
    """The commit compares the records that it read, and a new one is none of them."""
    expected = commit._expected

    def unsearched(key, value, wave):
        return (value, False) if type(key) is RevisionKey else expected(key, value, wave)

    patch.setattr(commit, "_expected", unsearched)


def miss_a_phantom_of_the_same_wave(patch):
    patch.setattr(Searches, "note_changes", lambda *_: None)


def miss_a_phantom_of_the_wave_in_flight(patch):
    after = Snapshot.after

    def forgetful(*arguments):
        later = after(*arguments)
        later.latest = {}
        return later

    patch.setattr(Snapshot, "after", forgetful)


def leave_a_stale_index_entry(patch):
    patch.setattr(EntryChanges, "removed", lambda _: ())


def forget_idempotency_keys(patch):
    patch.setattr(Job, "_keep_answer", lambda *_: None)


def decide_a_request_twice(patch):
    patch.setattr(deciding, "require_as_shown", lambda request, *_: request)


def approve_what_was_not_shown(patch):
    patch.setattr(deciding.ApprovedCall, "_admit", lambda *_: None)


def bind_no_idempotency_key_to_a_request(patch):
    def keep(call, *arguments, since=None):
        return since or Job._keep_answer(call, *arguments)

    patch.setattr(AskingCall, "_keep_answer", keep)


def call_a_lost_commit_unwritten(patch):
    patch.setattr(sqlite, "outcome_unknown", unavailable)


def let_dry_runs_write(patch):
    patch.setattr(Overlay, "discard", lambda _: None)


def drop_the_callers_of_a_failed_wave(patch):
    def drop(envelopes, error):
        envelopes.clear()

    patch.setattr(supervisor, "_answer_all", drop)


def fire_a_timer_without_checking_its_schedule(patch):
    to_check = Wave.to_check

    def trusting(wave):
        return {key: v for key, v in to_check(wave).items() if type(key) is not ScheduleKey}

    patch.setattr(Wave, "to_check", trusting)


def keep_a_schedule_after_its_first_run(patch):
    play, firsts = firing.Firing._play, {}

    def forgetful(job, overlay):
        if firsts.setdefault(job.timer.schedule.id, job) is not job:
            return play(job, overlay)
        job._claim(overlay)
        return job._attempt(overlay)

    patch.setattr(firing.Firing, "_play", forgetful)


def keep_the_schedule_that_a_payment_removes(patch):
    put_schedule = scheduling.put_schedule
    patch.setattr(scheduling, "put_schedule", lambda *given: given[2] and put_schedule(*given))


def lose_a_schedule_that_was_set(patch):
    patch.setattr(scheduling, "put_schedule", lambda *_: None)


@pytest.mark.parametrize(
    "plant",
    [
        skip_the_read_check,
        check_only_what_is_written,
        reply_before_the_commit,
        use_a_cached_record_after_a_rivals_commit,
        send_a_wave_although_the_last_one_failed,
        trust_the_cache_although_a_rival_wrote_beside,
        erase_without_replacing_revisions,
        leave_out_the_locks_of_what_is_only_read,
        answer_a_read_without_its_check,
        miss_a_phantom_of_another_server,
        miss_a_phantom_of_the_same_wave,
        miss_a_phantom_of_the_wave_in_flight,
        leave_a_stale_index_entry,
        forget_idempotency_keys,
        decide_a_request_twice,
        approve_what_was_not_shown,
        bind_no_idempotency_key_to_a_request,
        call_a_lost_commit_unwritten,
        let_dry_runs_write,
        drop_the_callers_of_a_failed_wave,
        fire_a_timer_without_checking_its_schedule,
        keep_the_schedule_that_a_payment_removes,
        lose_a_schedule_that_was_set,
        keep_a_schedule_after_its_first_run,
    ],
)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    simulate(0)  # The database that all seeds start from is made without the bug.
    plant(monkeypatch)
    with pytest.raises(Violation):
        is_of_queries = "phantom" in plant.__name__ or "index" in plant.__name__
        for seed in (seed for seed in range(200) if (seed % 4 == 3) == is_of_queries):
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
