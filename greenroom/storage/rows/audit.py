"""Audit entries and usage rows, which arrive with their columns in order."""

from greenroom.runtime.access.audit import LateEntry, NewEntry, NewUsage
from greenroom.storage.engine.statements import Statement, Statements
from greenroom.storage.rows.kind import RowKind, Writing

SQL = Statements("rows/audit")


def _appended(type: type, step: Statement) -> RowKind:
    return RowKind(type, writing=Writing((step,), lambda rows, _, own, __: rows[step].extend(own)))


KINDS = (
    _appended(NewEntry, SQL.insert),
    _appended(LateEntry, SQL.insert_late),
    _appended(NewUsage, SQL.insert_usage),
)
