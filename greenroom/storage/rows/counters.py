"""Counters. The one with the empty name numbers its datastore's events."""

from collections.abc import Sequence
from typing import Any

from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.records import CounterKey
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.kind import Exporting, Reading, RowKind, Rows, Writing, number_in

SQL = Statements("rows/counters")


def _expected(key: CounterKey, last: int | None, commit: Commit) -> tuple[Any, ...]:
    return last, key in commit.unverified


def _add_rows(rows: Rows, workspace_id: str, writes: Sequence[Any], _: Commit) -> None:
    rows[SQL.put].extend((workspace_id, key.datastore, key.name, last) for key, last in writes)


KIND = RowKind(
    CounterKey,
    Reading("counters", SQL.load, number_in, SQL.check, _expected),
    Writing((SQL.put,), _add_rows),
    cleanup=(SQL.clear,),
    exporting=(Exporting("counter", SQL.export, ("name",)),),
)
