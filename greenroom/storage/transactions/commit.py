"""A wave's commit: one routine checks what it read, and writes all its changes or none."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.access.context import AnswerKey, ErasureKey
from greenroom.runtime.effects.approvals import ApprovalKey
from greenroom.runtime.effects.events import EventKey
from greenroom.runtime.effects.schedules import AddedKey, BacklogKey, ScheduleKey
from greenroom.runtime.engine.keys import ReadKey, Verdict
from greenroom.runtime.engine.wave import Wave
from greenroom.runtime.ids import new_token
from greenroom.runtime.keys import DefinitionKey, RevisionKey
from greenroom.runtime.records import CounterKey, RecordKey
from greenroom.storage.access.answers import SQL as ANSWERS
from greenroom.storage.access.audit import SQL as AUDIT
from greenroom.storage.effects import approvals, schedules
from greenroom.storage.effects.events import SQL as EVENTS
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Collision, Database, Locks, Transaction
from greenroom.storage.engine.statements import Query, Routine, RoutineCall, Statement, Statements
from greenroom.storage.transactions.indexes import SQL as INDEXES
from greenroom.storage.transactions.indexes import entry_rows
from greenroom.storage.transactions.journal import SQL as JOURNAL
from greenroom.storage.transactions.read_set import PARAMETERS
from greenroom.storage.transactions.watches import SQL as WATCHES

SQL = Statements("transactions/commit")
HISTORY = Statements("transactions/history")

COMMIT = Routine(
    "commit",
    SQL.check,
    steps=(
        SQL.replace_revisions,
        SQL.put_records,
        SQL.delete_records,
        HISTORY.insert,
        INDEXES.remove_entries,
        INDEXES.add_entries,
        SQL.put_counters,
        EVENTS.insert,
        *schedules.STEPS,
        WATCHES.note,
        ANSWERS.delete_expired,
        ANSWERS.insert,
        JOURNAL.put,
        *approvals.STEPS,
        AUDIT.insert_audit,
        AUDIT.insert_late,
        AUDIT.insert_usage,
    ),
)

Rows = list[tuple[Any, ...]]


async def commit_wave(database: Database, workspace_id: str, wave: Wave) -> Verdict:
    """In one round trip, which takes the locks and gives them back."""
    call = _call(workspace_id, wave)
    if not any(call.rows.values()):
        return Verdict(await database.value(call.check))
    try:
        return Verdict(await database.commit_alone(locks_of(workspace_id, wave), call))
    except Collision:  # Another wave has just stored an answer under one of its idempotency keys.
        return Verdict.WRONG_GUESS


async def write_wave(transaction: Transaction, workspace_id: str, wave: Wave) -> Verdict:
    """For a transaction that holds the locks already. It can raise `Collision`."""
    return Verdict(await transaction.run(_call(workspace_id, wave)))


def locks_of(workspace_id: str, wave: Wave) -> Locks:
    definitions = wave.definitions
    if not wave.written:  # It takes effect at the instant of its check, whatever happens after.
        definitions = {key for key in definitions if key.kind == "function"}
    kinds = set(map(type, wave.read_set))
    wanted = locks_for(workspace_id, definitions, wave.written, has_persons=ErasureKey in kinds)
    if ApprovalKey in kinds:
        return {**wanted, locks.approvals(workspace_id): ApprovalKey in map(type, wave.changes)}
    return wanted


def locks_for(
    workspace_id: str,
    definitions: Iterable[DefinitionKey],
    written: Collection[str],
    *,
    has_persons: bool,
    has_approvals: bool = False,
) -> Locks:
    wanted = {
        locks.definition(workspace_id, key.kind, key.name): key.kind == "datastore"
        and key.name in written
        for key in definitions
    }
    if written or has_persons:  # An erasure replaces revisions without their datastores' locks.
        wanted[locks.persons(workspace_id)] = False
    if has_approvals:
        wanted[locks.approvals(workspace_id)] = True
    return wanted


def writing_locks(workspace_id: str, datastore: str) -> Locks:
    """For whoever changes one datastore's rows outside a wave."""
    definition = DefinitionKey("datastore", datastore)
    return locks_for(workspace_id, [definition], [datastore], has_persons=False)


def revision_query(workspace_id: str, datastores: Iterable[str]) -> Query:
    """For whoever changes records or counters outside a wave, in the same transaction."""
    return SQL.replace_revisions(rows=[(workspace_id, name, new_token()) for name in datastores])


def _call(workspace_id: str, wave: Wave) -> RoutineCall:
    return RoutineCall(COMMIT, _check(workspace_id, wave), _writes(workspace_id, wave))


def _check(workspace_id: str, wave: Wave) -> Query:
    rows: dict[str, Rows] = {name: [] for name in PARAMETERS.values()}
    for key, value in wave.to_check().items():
        expected = _expected(key, value, wave)
        rows[PARAMETERS[type(key)]].append((workspace_id, *astuple(key), *expected))
    return SQL.check(**rows)


def _expected(key: ReadKey, value: Any, wave: Wave) -> tuple[Any, ...]:
    """As little as tells this value from every other that the key has had."""
    if type(key) is RecordKey:
        return value and value.etag, key in wave.guessed
    if type(key) is CounterKey:
        return value, key in wave.guessed
    if type(key) is RevisionKey:
        return value, key.name in wave.searches.revisions
    if type(key) is ScheduleKey:
        return (value and f"{value.id}.{value.revision}",)
    if type(key) is BacklogKey:
        return (bool(value),)
    if type(key) is AnswerKey:
        return (value and value.expires_at,)
    if type(key) is ApprovalKey:
        return (approvals.expected(key, value),)
    return (value,)


def _writes(workspace_id: str, wave: Wave) -> dict[Statement, Rows]:
    rows: dict[Statement, Rows] = defaultdict(list)
    rows[SQL.replace_revisions] = [(workspace_id, name, wave.revision) for name in wave.written]
    timers: list[schedules.Change] = []
    for key, value in wave.changes.items():
        identity = (workspace_id, *astuple(key))
        if type(key) is AnswerKey:
            if expired := wave.read_set[key]:
                rows[ANSWERS.delete_expired].append((*identity, expired.expires_at))
            rows[ANSWERS.insert].append(identity + astuple(value))
        elif type(key) is ApprovalKey:
            approvals.add_rows(rows, workspace_id, key, value)
        elif type(key) is CounterKey:
            rows[SQL.put_counters].append((*identity, value))
        elif type(key) is EventKey:
            rows[EVENTS.insert].append(identity + astuple(value))
        elif type(key) is ScheduleKey:
            timers.append((key, wave.read_set[key], value))
            if value:
                target = (workspace_id, "function", value.function_id)
                rows[WATCHES.note].append((*target, key.datastore, key.key))
        elif type(key) is AddedKey:
            continue
        elif value is None:
            rows[SQL.delete_records].append(identity)
        else:
            rows[SQL.put_records].append(identity + astuple(value))
            rows[WATCHES.note].append((workspace_id, "datastore", *identity[1:]))
    rows[HISTORY.insert] = [(n, workspace_id, *each) for n, each in enumerate(wave.history, 1)]
    rows[INDEXES.remove_entries] = entry_rows(workspace_id, wave.entries.removed())
    rows[INDEXES.add_entries] = entry_rows(workspace_id, wave.entries.added())
    rows |= schedules.rows_for(workspace_id, timers)
    rows[ANSWERS.insert].sort()  # So that two waves with the same keys collide, and never deadlock.
    rows[AUDIT.insert_audit], rows[AUDIT.insert_usage] = wave.audit.entries, wave.audit.usage
    rows[AUDIT.insert_late], rows[JOURNAL.put] = wave.audit.late, [*wave.journal.rows.values()]
    return rows
