"""Audit and usage rows. They are written in the transaction of the change that they describe."""

from bisect import bisect
from datetime import date, timedelta
from typing import NamedTuple

from greenroom.runtime.access.audit import (
    AUDIT_PREFIX,
    RECORD_EVENTS,
    USAGE_PREFIX,
    AuditBuffer,
    AuditEntry,
    AuditRow,
    UsageEntry,
    UsageTotal,
    entries_in,
    id_range,
    usage_order,
)
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.ids import current_request_id
from greenroom.runtime.paging import Page, page_of, position_of
from greenroom.storage.engine.database import Reader, Row
from greenroom.storage.engine.statements import Query, Statements
from greenroom.storage.paging import paged_rows

SQL = Statements("access/audit")


def audit_queries(audit: AuditBuffer) -> list[Query]:
    steps = ((SQL.insert_audit, audit.entries), (SQL.insert_usage, audit.usage))
    return [statement(rows=rows) for statement, rows in steps if rows]


def audit_query(caller: Caller, event: str, detail: JsonObject) -> Query:
    audit = AuditBuffer()
    audit.record(caller, current_request_id(), event, detail)
    return SQL.insert_audit(rows=audit.entries)


class AuditFilter(NamedTuple):
    workspace_id: str
    event: str | None
    request_id: str | None
    since: int | None
    until: int | None


async def audit_entries(
    reader: Reader, wanted: AuditFilter, after: str | None, most: int
) -> list[AuditEntry]:
    of_records = wanted.event in RECORD_EVENTS
    query = SQL.list_audit(
        workspace_id=wanted.workspace_id,
        request_id=wanted.request_id,
        event=None if of_records else wanted.event,
        record_event=wanted.event if of_records else None,
        **id_range(AUDIT_PREFIX, wanted.since, wanted.until, after),
        limit=most + 1,  # The row in which the last page ended may have nothing left.
    )
    return entries_in(await reader.all(query, AuditRow), wanted.event, after, most)


class UsageFilter(NamedTuple):
    workspace_id: str
    kind: str | None
    name: str | None
    since: int | None
    until: int | None

    def parameters(self, after: str | None = None) -> dict[str, object]:
        ids = id_range(USAGE_PREFIX, self.since, self.until, after)
        return {"workspace_id": self.workspace_id, "kind": self.kind, "name": self.name, **ids}


async def list_usage(
    reader: Reader, wanted: UsageFilter, limit: int, cursor: str | None
) -> Page[UsageEntry]:
    def find(after: str | None, limit: int) -> Query:
        return SQL.list_usage(**wanted.parameters(after), limit=limit)

    return await paged_rows(reader, find, UsageEntry, lambda entry: entry.id, limit, cursor)


async def total_usage(
    reader: Reader, wanted: UsageFilter, limit: int, cursor: str | None
) -> Page[UsageTotal]:
    """Only the page's totals are built, of what can be one for each tool on each day."""
    rows = await reader.rows(SQL.total_usage(**wanted.parameters()))
    after = position_of(cursor)

    def total(row: Row) -> UsageTotal:
        day, kind, name, count = row
        return UsageTotal(kind, name, str(date(1970, 1, 1) + timedelta(day)), count)

    start = bisect(rows, False, key=lambda row: after is None or usage_order(total(row)) < after)
    return page_of([total(row) for row in rows[start : start + limit + 1]], limit, usage_order)
