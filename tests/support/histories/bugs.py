"""Bugs that the simulation must catch. Each changes the product, so these patch its internals."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from greenroom.actors import supervisor
from greenroom.actors.deployments import migrator
from greenroom.actors.effects import delivery_worker
from greenroom.actors.effects import workflows as due_workflows
from greenroom.actors.effects.handover import Handover
from greenroom.actors.engine import committer
from greenroom.actors.engine.committer import Committer
from greenroom.actors.live import audience
from greenroom.actors.live.watchers import Watchers
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.apps.reads import Reads, TransactionReads
from greenroom.runtime.calls import batch, deciding, requested, steps, timers
from greenroom.runtime.calls.app_invocation import AppInvocation
from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.effects.deliveries import Outcome
from greenroom.runtime.effects.requests import Attempt
from greenroom.runtime.effects.schedules import ScheduleKey
from greenroom.runtime.engine.cache import RecordCache
from greenroom.runtime.engine.commit import Commit, Verdict
from greenroom.runtime.engine.job import Footprint
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.searches import Searches
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.engine.wave import Wave
from greenroom.runtime.errors import unavailable
from greenroom.runtime.keys import RevisionKey
from greenroom.runtime.live.reach import Changed
from greenroom.runtime.operations import events, schedules
from greenroom.runtime.queries.changes import EntryChanges
from greenroom.runtime.records import RecordKey
from greenroom.runtime.workflows.state import NextSignalKey, StoredWorkflow, WorkflowKey
from greenroom.runtime.workflows.steps import Each, Run, Wait
from greenroom.storage.engine import sqlite
from greenroom.storage.engine.database import Database
from greenroom.storage.erasure import erasure, shared
from greenroom.storage.rows import commit as stored_commit
from greenroom.storage.rows import signals, workflows
from greenroom.storage.rows.revisions import revision_query

BUGS = {}  # Each function that plants a bug, the scenario that must catch it, and a seed that did.


def caught_among(scenario, *, seed=None):
    """`seed` is tried first. A change to the engine can spoil it, which only makes the test search
    for another. `pytest -s` prints the one that it finds."""

    def register(plant):
        BUGS[plant] = scenario, seed
        return plant

    return register


class Unchecked(dict):
    """A commit's checks, of which it hides some from the database."""

    def __init__(self, checks, is_checked):
        super().__init__(checks)
        self._is_checked = is_checked

    def items(self):
        return [(key, value) for key, value in super().items() if self._is_checked(key)]


def change_commits(patch, change):
    commit = Wave.commit
    patch.setattr(Wave, "commit", lambda wave: change(commit(wave)))


def check_only(patch, is_checked):
    """`is_checked` is given the commit and a key."""

    def change(commit):
        return replace(commit, checks=Unchecked(commit.checks, partial(is_checked, commit)))

    change_commits(patch, change)


@caught_among("keys", seed=36)
def skip_the_read_check(patch):
    check_only(patch, lambda commit, key: False)


@caught_among("keys", seed=63)
def check_only_what_is_written(patch):
    def is_checked(commit, key):
        return type(key) is RevisionKey or key in commit.writes or key in commit.unverified

    check_only(patch, is_checked)


@caught_among("keys", seed=0)
def reply_before_the_commit(patch):
    send = Committer._send

    async def hasty(committer, executed):
        committer._answer(executed)
        return await send(committer, executed)

    patch.setattr(Committer, "_send", hasty)


@caught_among("keys", seed=126)
def use_a_cached_record_after_a_rivals_commit(patch):
    def forgetting_nothing(cache, loaded):
        cache.revisions |= loaded
        return set()

    patch.setattr(RecordCache, "meet", forgetting_nothing)


@caught_among("keys", seed=63)
def send_a_wave_although_the_last_one_failed(patch):
    send = Committer._send

    async def heedless(committer, executed):
        verdict = await send(committer, executed)
        return verdict if verdict is Verdict.MOVED else Verdict.CLEAN

    patch.setattr(Committer, "_send", heedless)


@caught_among("turns", seed=4)
def trust_the_cache_although_a_rival_wrote_beside(patch):
    patch.setattr(stored_commit, "Verdict", lambda number: Verdict(min(number, 0)))


@caught_among("erasure", seed=78)
def erase_without_replacing_revisions(patch):
    patch.setattr(erasure, "revision_query", lambda id, _: revision_query(id, []))


@caught_among("keys", seed=0)
def leave_out_the_locks_of_what_is_only_read(patch):
    footprint = Commit.footprint

    def smaller(commit):
        reads, writes = footprint(commit)
        kept = [key for key in reads if getattr(key, "name", "") not in ("left", "right")]
        return Footprint(kept, writes)

    patch.setattr(Commit, "footprint", smaller)


@caught_among("keys", seed=54)
def answer_a_read_without_its_check(patch):
    check_only(patch, lambda commit, key: bool(commit.written))


@caught_among("queries", seed=154)
def miss_a_phantom_of_another_server(patch):
    """The commit compares the records that it read, and a new one is none of them."""
    change_commits(patch, lambda commit: replace(commit, searched=set()))


@caught_among("queries", seed=19)
def miss_a_phantom_of_the_same_wave(patch):
    patch.setattr(Searches, "note_writes", lambda *_: None)


@caught_among("queries", seed=235)
def miss_a_phantom_of_the_wave_in_flight(patch):
    after = RecordCache.after

    def forgetful(*arguments):
        later = after(*arguments)
        later.latest = {}
        return later

    patch.setattr(RecordCache, "after", forgetful)


@caught_among("queries", seed=10)
def leave_a_stale_index_entry(patch):
    patch.setattr(EntryChanges, "removed", lambda _: ())


@caught_among("apps", seed=34)
def leave_an_apps_read_out_of_the_read_set(patch):
    answer = TransactionReads._answer

    def unnoted(reads, question):
        given, tx = answer(reads, question), reads._tx
        tx.reads = {key: value for key, value in tx.reads.items() if type(key) is not RecordKey}
        return given

    patch.setattr(TransactionReads, "_answer", unnoted)


@caught_among("apps", seed=25)
def reuse_a_run_although_its_answers_have_changed(patch):
    def has_any_answers(reads, log):
        return all(reads(question) and answer for question, answer in log)

    patch.setattr(Reads, "repeats", has_any_answers)


@caught_among("apps", seed=7)
def keep_the_result_of_a_run_that_caught_its_stop(patch):
    outcome = AppInvocation._outcome

    def credulous(invocation, tx, run, reads):
        if reads.stop is NotYet.NEEDS_ROWS and run.output:
            reads.stop, tx.missing = None, []
        return outcome(invocation, tx, run, reads)

    patch.setattr(AppInvocation, "_outcome", credulous)


@caught_among("apps", seed=7)
def hide_a_calls_own_writes_from_its_queries(patch):
    query = Transaction.query
    patch.setattr(Transaction, "query", lambda *given: query(*given[:3]))


@caught_among("apps", seed=79)
def use_a_datastore_that_the_wave_has_not_locked(patch):
    patch.setattr(committer, "_covers", lambda held, needed: True)


@caught_among("apps", seed=133)
def use_a_datastore_without_checking_its_definition(patch):
    uses = Transaction.uses

    def unchecked(tx, datastore):
        uses(tx, datastore)
        del tx.reads[tx.job.plan.datastore_versions[datastore][0]]
        return True

    patch.setattr(Transaction, "uses", unchecked)


@caught_among("keys", seed=36)
def forget_idempotency_keys(patch):
    for job in (requested, batch):
        patch.setattr(job, "keep_answer", lambda *_, **__: None)


@caught_among("approvals", seed=14)
def decide_a_request_twice(patch):
    require_as_shown = deciding.require_as_shown

    def heedless(request, *rest):
        return request or require_as_shown(request, *rest)

    patch.setattr(deciding, "require_as_shown", heedless)


@caught_among("approvals", seed=14)
def approve_what_was_not_shown(patch):
    patch.setattr(deciding, "is_as_agreed", lambda *_: True)


@caught_among("approvals", seed=140)
def let_a_removed_member_decide(patch):
    patch.setattr(Requests, "require_decider", lambda _: None)


@caught_among("approvals", seed=5)
def bind_no_idempotency_key_to_a_request(patch):
    keep_answer = requested.keep_answer
    patch.setattr(requested, "keep_answer", lambda *given, since=None: since or keep_answer(*given))


@caught_among("approvals", seed=5)
def give_two_idempotency_keys_one_request(patch):
    patch.setattr(CallContext, "has_chosen_key", False)


@caught_among("approvals", seed=50)
def cancel_requests_at_every_new_version(patch):
    patch.setattr(Handover, "_verdict", lambda *_: None)


@caught_among("keys", seed=0)
def call_a_lost_commit_unwritten(patch):
    patch.setattr(sqlite, "outcome_unknown", unavailable)


@caught_among("events", seed=3)
def keep_the_events_of_a_failed_call(patch):
    discard = Transaction.discard

    def partly(tx):
        writes = getattr(tx, "writes", {}).items()
        discard(tx)
        tx.writes = {
            key: value
            for key, value in writes
            if getattr(key, "datastore", "") == "news" and not hasattr(key, "key")
        }

    patch.setattr(Transaction, "discard", partly)


@caught_among("events", seed=3)
def emit_again_for_each_execution(patch):
    put_event, executed = events.put_event, set()

    def repeating(tx, datastore, event):
        if event.call_id in executed:
            put_event(tx, datastore, event)
        executed.add(event.call_id)
        return put_event(tx, datastore, event)

    patch.setattr(events, "put_event", repeating)


@caught_among("events", seed=21)
def store_a_delivery_as_done_before_it_is_sent(patch):
    advance = delivery_worker.advance

    def hopeful(database, webhook, deliveries, **named):
        marked = [each if each.attempts else each.after(Outcome(), 0) for each in deliveries]
        return advance(database, webhook, marked, **named)

    patch.setattr(delivery_worker, "advance", hopeful)


@caught_among("keys", seed=9)
def let_dry_runs_write(patch):
    patch.setattr(Transaction, "discard", lambda tx: None)


@caught_among("keys", seed=0)
def drop_the_callers_of_a_failed_wave(patch):
    def drop(envelopes, error):
        envelopes.clear()

    patch.setattr(supervisor, "_answer_all", drop)


@caught_among("timers", seed=11)
def fire_a_timer_without_checking_its_schedule(patch):
    check_only(patch, lambda commit, key: type(key) is not ScheduleKey)


@caught_among("timers", seed=2)
def keep_a_schedule_after_its_first_run(patch):
    put_schedule, firsts = timers.put_schedule, {}

    def forgetful(tx, place, schedule):
        if schedule or firsts.setdefault(tx.job.timer.schedule.id, tx.job) is not tx.job:
            put_schedule(tx, place, schedule)

    patch.setattr(timers, "put_schedule", forgetful)


@caught_among("timers", seed=2)
def keep_the_schedule_that_a_payment_removes(patch):
    put_schedule = schedules.put_schedule
    patch.setattr(schedules, "put_schedule", lambda *given: given[2] and put_schedule(*given))


@caught_among("timers", seed=11)
def lose_a_schedule_that_was_set(patch):
    patch.setattr(schedules, "put_schedule", lambda *_: None)


def leave_out_of_commits(patch, statement):
    rows = stored_commit._rows

    def fewer(*given):
        made = rows(*given)
        made.pop(statement, None)
        return made

    patch.setattr(stored_commit, "_rows", fewer)


def change_positions(patch, change):
    """A workflow's job is then in turn wherever the changed workflows are alike."""
    position = StoredWorkflow.position.fget
    patch.setattr(StoredWorkflow, "position", property(lambda each: position(change(each))))


def forget_the_first_call(patch, kind):
    after_call = StoredWorkflow.after_call

    def forgetful(workflow, answer, now):
        is_first = type(workflow.step.asked) is kind and workflow.step.attempts == 1
        return workflow if is_first else after_call(workflow, answer, now)

    patch.setattr(StoredWorkflow, "after_call", forgetful)


@caught_among("workflows", seed=17)
def commit_a_run_without_its_progress(patch):
    forget_the_first_call(patch, Run)


@caught_among("workflows", seed=17)
def commit_a_record_of_an_each_without_its_progress(patch):
    forget_the_first_call(patch, Each)


@caught_among("workflows", seed=17)
def run_a_step_without_checking_its_workflow(patch):
    check_only(patch, lambda commit, key: type(key) is not WorkflowKey)


@caught_among("workflows", seed=53)
def take_a_record_of_an_each_out_of_turn(patch):
    change_positions(patch, lambda each: each.with_step(0, last_key=None) if each.pending else each)


@caught_among("workflows", seed=17)
def run_a_step_after_a_cancel(patch):
    change_positions(patch, lambda each: each.retried(0) if each.status == "cancelled" else each)


@caught_among("workflows", seed=53)
def use_up_a_signal_and_time_out_too(patch):
    def late(tx, workflow):
        moved, step = steps.look_again(tx, workflow), workflow.pending
        if step and type(step.asked) is Wait and tx.now >= step.began_at + step.asked.ms:
            return workflow.answered(None, tx.now)
        return moved

    patch.setattr(due_workflows, "look_again", late)


@caught_among("workflows", seed=521)
def give_one_signal_to_two_workflows(patch):
    patch.setattr(steps, "_next_signal", lambda tx, id, name: tx.get(NextSignalKey(id, name)))


@caught_among("workflows", seed=17)
def take_a_signal_from_before_the_start(patch):
    leave_out_of_commits(patch, signals.SQL.raise_last)


@caught_among("workflows", seed=17)
def wake_nobody_for_a_signal(patch):
    leave_out_of_commits(patch, signals.SQL.wake)


@caught_among("workflows", seed=17)
def lose_count_of_workflows(patch):
    leave_out_of_commits(patch, workflows.SQL.add_to_count)


@caught_among("workflows", seed=53)
def send_a_request_again_after_a_crash(patch):
    patch.setattr(steps, "INTERRUPTED", Attempt(None, "The server stopped.", was_sent=False))


@caught_among("workflows", seed=17)
def write_a_workflow_under_a_shared_lock(patch):
    def sharing(workspace_id, key, is_written):
        return signals.workflow_lock(workspace_id, key, False)

    patch.setitem(stored_commit._LOCKS, WorkflowKey, sharing)


def catch_up_only(patch, is_wanted):
    """`is_wanted` is given a place that was written, and the records that are there."""
    written = migrator.Migrator._written

    async def fewer(*given):
        async for places, records in written(*given):
            kept = [place for place in places if is_wanted(place, records)]
            yield kept, {place: records[place] for place in kept if place in records}

    patch.setattr(migrator.Migrator, "_written", fewer)


@caught_among("migrations", seed=15)
def lose_a_write_in_the_catching_up(patch):
    catch_up_only(patch, lambda place, records: place not in records)


@caught_among("migrations", seed=33)
def lose_a_delete_in_the_catching_up(patch):
    catch_up_only(patch, lambda place, records: place in records)


@caught_among("migrations", seed=105)
def convert_what_another_deploy_has_converted(patch):
    def whichever(each, reader):
        return migrator.live_set(reader, **each._where)

    patch.setattr(migrator.Migrator, "_same_source", whichever)


@caught_among("migrations", seed=51)
def erase_nothing_that_is_staged(patch):
    async def none(*_):
        return []

    patch.setattr(shared, "sets_beside_live", none)


def note_only(patch, entries_of):
    """`entries_of` is given a record's index entries, before and after a commit."""

    def fewer(changes):
        before = changes._before
        return [(key, entries_of(before[key], after)) for key, after in changes._after.items()]

    patch.setattr(EntryChanges, "touched", fewer)


@caught_among("watching", seed=13)
def miss_a_change_in_a_querys_range(patch):
    patch.setattr(Changed, "lies_in", lambda *_: False)


@caught_among("watching", seed=13)
def miss_a_record_that_leaves_a_querys_range(patch):
    note_only(patch, lambda before, after: after)


@caught_among("watching", seed=13)
def miss_a_record_that_changes_while_its_entries_stay(patch):
    note_only(patch, lambda before, after: before ^ after)


@caught_among("watching", seed=13)
def share_a_run_between_two_persons(patch):
    patch.setattr(Caller, "identity", "anybody")


@caught_among("watching", seed=13)
def take_a_round_without_a_snapshot(patch):
    patch.setattr(Database, "live_snapshot", lambda database: nullcontext(database))


@caught_among("watching", seed=49)
def take_a_broken_chain_of_changes_for_no_change(patch):
    changes_between = audience.changes_between

    async def hopeful(*given):
        return await changes_between(*given) or []

    patch.setattr(audience, "changes_between", hopeful)


@caught_among("watching", seed=13)
def tell_no_watcher_of_another_servers_commit(patch):
    async def idle(watchers):
        pass

    patch.setattr(Watchers, "_poll", idle)
