"""Reading the audit trail and usage."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import islice
from typing import Any

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.audit import (
    AUDIT_PREFIX,
    RECENT_CALLS,
    RECORD_EVENTS,
    USAGE_PREFIX,
    AuditEntry,
    AuditRow,
    CallTotals,
    UsageEntry,
    UsageTotal,
    total_calls,
)
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.fields import Timestamp
from greenroom.runtime.ids import earliest_id
from greenroom.runtime.knowledge.memories import is_owner
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.audit import SQL
from greenroom.storage.knowledge.memories import concealing_withheld

ADMIN = Needs("admin")


def _between(
    prefix: str, since: int | None, until: int | None, after: str | None
) -> dict[str, Any]:
    """The range of ids for a period that includes both its ends."""
    ends = [end for end in (after, until and earliest_id(prefix, until + 1)) if end]
    return {"earliest": since and earliest_id(prefix, since), "before": min(ends, default=None)}


class Audit(Service):
    @operation(ADMIN)
    async def list(
        self,
        *,
        event: str | None = None,
        request_id: str | None = None,
        since: Timestamp | None = None,
        until: Timestamp | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[AuditEntry]:
        """Lists audit entries, newest first."""
        where = {"workspace_id": self._workspace_id, "request_id": request_id}
        where["record_event" if event in RECORD_EVENTS else "event"] = event
        hidden: set[str] = set()

        async def fetch(after: str | None, most: int) -> Sequence[AuditEntry]:
            # One more, since the row in which the last page ended may have nothing left.
            query = SQL.list_audit(
                **where, **_between(AUDIT_PREFIX, since, until, after), limit=most + 1
            )
            rows = await self._core.database.all(query, AuditRow)
            entries = (entry for row in rows for entry in row.entries())
            wanted = (
                e for e in entries if event in (None, e.event) and (not after or e.id < after)
            )
            found = [*islice(wanted, most)]
            if is_owner(self._caller):
                return found
            shown = await concealing_withheld(self._core.database, self._workspace_id, found)
            hidden.update(entry.id for entry, seen in zip(found, shown, strict=True) if not seen)
            return [seen or entry for entry, seen in zip(found, shown, strict=True)]

        return await paged(fetch, lambda e: e.id, limit, cursor, lambda e: e.id not in hidden)

    @operation(ADMIN)
    async def recent_calls(self) -> dict[str, CallTotals]:
        """Totals the workspace's latest 10,000 calls, by function."""
        query = SQL.recent_calls(workspace_id=self._workspace_id, limit=RECENT_CALLS)
        rows = await self._core.database.rows(query)
        return await self._core.checkers.run(total_calls, (row[0] for row in rows))


class Usage(Service):
    @operation(ADMIN)
    async def list(
        self,
        *,
        kind: str | None = None,
        name: str | None = None,
        since: Timestamp | None = None,
        until: Timestamp | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[UsageEntry]:
        """Lists usage records, newest first."""
        where = {"workspace_id": self._workspace_id, "kind": kind, "name": name}
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.list_usage(**where, **_between(USAGE_PREFIX, since, until, after), limit=most),
                UsageEntry,
            ),
            lambda entry: entry.id,
            limit,
            cursor,
        )

    @operation(ADMIN)
    async def summary(
        self,
        *,
        kind: str | None = None,
        name: str | None = None,
        since: Timestamp | None = None,
        until: Timestamp | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[UsageTotal]:
        """Totals usage by kind, name and UTC day, the latest day first."""
        where = {"workspace_id": self._workspace_id, "kind": kind, "name": name}
        query = SQL.total_usage(**where, **_between(USAGE_PREFIX, since, until, None))
        totals = [
            UsageTotal(of_kind, named, str(date(1970, 1, 1) + timedelta(day)), count)
            for day, of_kind, named, count in await self._core.database.rows(query)
        ]

        def place(total: UsageTotal) -> str:
            return f"{total.day} {total.kind} {total.name}"

        async def fetch(after: str | None, most: int) -> Sequence[UsageTotal]:
            return [total for total in totals if after is None or place(total) < after][:most]

        return await paged(fetch, place, limit, cursor)
