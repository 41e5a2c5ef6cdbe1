"""A wave's commit: one routine takes its locks, checks what it read, and writes all or nothing."""

from collections import defaultdict
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.engine.commit import Commit, Verdict
from greenroom.runtime.engine.job import Footprint
from greenroom.storage.engine.database import Collision, Database, Locks, Transaction
from greenroom.storage.engine.statements import (
    Query,
    Routine,
    RoutineCall,
    Statement,
    Statements,
    united,
)
from greenroom.storage.rows.kind import Rows
from greenroom.storage.rows.table import KINDS, READINGS

_CHECKS = united(reading.check for reading in READINGS.values())
_CHECK = Statement(
    "rows.check", Statements("rows/commit").check.source.replace("    CHECKS", _CHECKS)
)
_WRITINGS = {kind.type: kind.writing for kind in KINDS if kind.writing}
_LOCKS = {kind.type: kind.locks for kind in KINDS if kind.locks}

COMMIT = Routine(
    "commit",
    _CHECK,
    steps=tuple(step for kind in KINDS if kind.writing for step in kind.writing.steps),
)


async def commit_alone(database: Database, workspace_id: str, commit: Commit) -> Verdict:
    """In one round trip, which takes the locks and gives them back."""
    call = _call(workspace_id, commit)
    if not any(call.rows.values()):
        return Verdict(await database.value(call.check))
    try:
        wanted = locks_for(workspace_id, commit.footprint())
        return Verdict(await database.commit_alone(wanted, call))
    except Collision:  # Another wave has just stored an answer under one of its idempotency keys.
        return Verdict.WRONG_GUESS


async def commit_within(transaction: Transaction, workspace_id: str, commit: Commit) -> Verdict:
    """For a transaction that holds the locks already. It can raise `Collision`."""
    return Verdict(await transaction.run(_call(workspace_id, commit)))


def locks_for(workspace_id: str, footprint: Footprint) -> Locks:
    """Shared for what is only read, and exclusive for what is written."""
    wanted: dict[str, bool] = {}
    for keys, is_written in ((footprint.reads, False), (footprint.writes, True)):
        for key in keys:
            if locks := _LOCKS.get(type(key)):
                for name, is_exclusive in locks(workspace_id, key, is_written).items():
                    wanted[name] = is_exclusive or wanted.get(name, False)
    return wanted


def _call(workspace_id: str, commit: Commit) -> RoutineCall:
    return RoutineCall(COMMIT, _check(workspace_id, commit), _rows(workspace_id, commit))


def _check(workspace_id: str, commit: Commit) -> Query:
    rows: dict[str, list[tuple[Any, ...]]] = {each.parameter: [] for each in READINGS.values()}
    for key, value in commit.checks.items():
        reading = READINGS[type(key)]
        expected = reading.expected(key, value, commit)
        rows[reading.parameter].append((workspace_id, *astuple(key), *expected))
    return _CHECK(**rows)


def _rows(workspace_id: str, commit: Commit) -> Rows:
    by_type: dict[type, list[Any]] = defaultdict(list)
    for write in commit.writes.items():
        by_type[type(write[0])].append(write)
    for row in commit.appended:
        by_type[type(row)].append(row)
    rows: Rows = defaultdict(list)
    for kind, own in by_type.items():
        _WRITINGS[kind].add_rows(rows, workspace_id, own, commit)
    return rows
