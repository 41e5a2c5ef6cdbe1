"""Bugs that the simulation must catch. Each changes the product, so these patch its internals."""

from greenroom.actors import supervisor
from greenroom.actors.effects import courier
from greenroom.actors.effects.handover import Handover
from greenroom.actors.engine.committer import Committer
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls import deciding
from greenroom.runtime.calls import timers as firing
from greenroom.runtime.calls.asking import AskingCall
from greenroom.runtime.effects.deliveries import Outcome
from greenroom.runtime.effects.schedules import ScheduleKey
from greenroom.runtime.engine.cache import Snapshot
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.keys import Verdict
from greenroom.runtime.engine.searches import Searches
from greenroom.runtime.engine.wave import Overlay, Wave
from greenroom.runtime.errors import unavailable
from greenroom.runtime.keys import DefinitionKey, RevisionKey
from greenroom.runtime.operations import schedules as scheduling
from greenroom.runtime.operations.events import Emitter
from greenroom.runtime.queries.changes import EntryChanges
from greenroom.storage.engine import sqlite
from greenroom.storage.erasure import erasure
from greenroom.storage.transactions import commit

BUGS = {}  # Each function that plants a bug, and the scenario that must catch it.


def caught_among(scenario):
    def register(plant):
        BUGS[plant] = scenario
        return plant

    return register


@caught_among("keys")
def skip_the_read_check(patch):
    patch.setattr(Wave, "to_check", lambda _: {})


@caught_among("keys")
def check_only_what_is_written(patch):
    to_check = Wave.to_check

    def skewing(wave):
        only_read = wave.read_set.keys() - wave.changes.keys() - wave.guessed
        return {key: value for key, value in to_check(wave).items() if key not in only_read}

    patch.setattr(Wave, "to_check", skewing)


@caught_among("keys")
def reply_before_the_commit(patch):
    send = Committer._send

    async def hasty(committer, played):
        committer._answer(played)
        return await send(committer, played)

    patch.setattr(Committer, "_send", hasty)


@caught_among("keys")
def use_a_cached_record_after_a_rivals_commit(patch):
    def forgetting_nothing(snapshot, loaded):
        snapshot.revisions |= loaded
        return set()

    patch.setattr(Snapshot, "meet", forgetting_nothing)


@caught_among("keys")
def send_a_wave_although_the_last_one_failed(patch):
    send = Committer._send

    async def heedless(committer, played):
        verdict = await send(committer, played)
        return verdict if verdict is Verdict.MOVED else Verdict.CLEAN

    patch.setattr(Committer, "_send", heedless)


@caught_among("turns")
def trust_the_cache_although_a_rival_wrote_beside(patch):
    patch.setattr(commit, "Verdict", lambda number: Verdict(min(number, 0)))


@caught_among("erasure")
def erase_without_replacing_revisions(patch):
    patch.setattr(erasure, "revision_query", lambda id, _: commit.revision_query(id, []))


@caught_among("keys")
def leave_out_the_locks_of_what_is_only_read(patch):
    locks_for = commit.locks_for

    def fewer(workspace_id, definitions, written, **rest):
        unread = {DefinitionKey("datastore", name) for name in {"left", "right"} - set(written)}
        return locks_for(workspace_id, set(definitions) - unread, written, **rest)

    patch.setattr(commit, "locks_for", fewer)


@caught_among("keys")
def answer_a_read_without_its_check(patch):
    to_check = Wave.to_check
    patch.setattr(Wave, "to_check", lambda wave: to_check(wave) if wave.written else {})


@caught_among("queries")
def miss_a_phantom_of_another_server(patch):
    """The commit compares the records that it read, and a new one is none of them."""
    expected = commit._expected

    def unsearched(key, value, wave):
        return (value, False) if type(key) is RevisionKey else expected(key, value, wave)

    patch.setattr(commit, "_expected", unsearched)


@caught_among("queries")
def miss_a_phantom_of_the_same_wave(patch):
    patch.setattr(Searches, "note_changes", lambda *_: None)


@caught_among("queries")
def miss_a_phantom_of_the_wave_in_flight(patch):
    after = Snapshot.after

    def forgetful(*arguments):
        later = after(*arguments)
        later.latest = {}
        return later

    patch.setattr(Snapshot, "after", forgetful)


@caught_among("queries")
def leave_a_stale_index_entry(patch):
    patch.setattr(EntryChanges, "removed", lambda _: ())


@caught_among("keys")
def forget_idempotency_keys(patch):
    patch.setattr(Job, "_keep_answer", lambda *_: None)


@caught_among("approvals")
def decide_a_request_twice(patch):
    patch.setattr(deciding, "require_as_shown", lambda request, *_: request)


@caught_among("approvals")
def approve_what_was_not_shown(patch):
    patch.setattr(deciding.ApprovedCall, "_admit", lambda *_: None)


@caught_among("approvals")
def bind_no_idempotency_key_to_a_request(patch):
    def keep(call, *arguments, since=None):
        return since or Job._keep_answer(call, *arguments)

    patch.setattr(AskingCall, "_keep_answer", keep)


@caught_among("approvals")
def give_two_idempotency_keys_one_request(patch):
    patch.setattr(CallContext, "has_chosen_key", False)


@caught_among("approvals")
def cancel_requests_at_every_new_version(patch):
    patch.setattr(Handover, "_verdict", lambda *_: None)


@caught_among("keys")
def call_a_lost_commit_unwritten(patch):
    patch.setattr(sqlite, "outcome_unknown", unavailable)


@caught_among("events")
def keep_the_events_of_a_failed_call(patch):
    def partly(overlay):
        kept = {k: v for k, v in overlay.changes.items() if getattr(k, "datastore", "") == "news"}
        overlay.changes = {k: v for k, v in kept.items() if not hasattr(k, "key")}

    patch.setattr(Overlay, "discard", partly)


@caught_among("events")
def emit_again_for_each_play(patch):
    emit, played = Emitter.emit, set()

    def repeating(emitter, *event):
        if emitter.call_id in played:
            emit(emitter, *event)
        played.add(emitter.call_id)
        return emit(emitter, *event)

    patch.setattr(Emitter, "emit", repeating)


@caught_among("events")
def store_a_delivery_as_done_before_it_is_sent(patch):
    advance = courier.advance

    def hopeful(database, webhook, deliveries):
        marked = [each if each.attempts else each.after(Outcome(), 0) for each in deliveries]
        return advance(database, webhook, marked)

    patch.setattr(courier, "advance", hopeful)


@caught_among("keys")
def let_dry_runs_write(patch):
    patch.setattr(Overlay, "discard", lambda _: None)


@caught_among("keys")
def drop_the_callers_of_a_failed_wave(patch):
    def drop(envelopes, error):
        envelopes.clear()

    patch.setattr(supervisor, "_answer_all", drop)


@caught_among("timers")
def fire_a_timer_without_checking_its_schedule(patch):
    to_check = Wave.to_check

    def trusting(wave):
        return {key: v for key, v in to_check(wave).items() if type(key) is not ScheduleKey}

    patch.setattr(Wave, "to_check", trusting)


@caught_among("timers")
def keep_a_schedule_after_its_first_run(patch):
    play, firsts = firing.Firing._play, {}

    def forgetful(job, overlay):
        if firsts.setdefault(job.timer.schedule.id, job) is not job:
            return play(job, overlay)
        job._claim(overlay)
        return job._attempt(overlay)

    patch.setattr(firing.Firing, "_play", forgetful)


@caught_among("timers")
def keep_the_schedule_that_a_payment_removes(patch):
    put_schedule = scheduling.put_schedule
    patch.setattr(scheduling, "put_schedule", lambda *given: given[2] and put_schedule(*given))


@caught_among("timers")
def lose_a_schedule_that_was_set(patch):
    patch.setattr(scheduling, "put_schedule", lambda *_: None)
