"""Reading the audit and usage."""

from collections.abc import Sequence

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.audit import (
    RECENT_CALLS,
    RECORD_EVENTS,
    AuditEntry,
    CallTotals,
    UsageEntry,
    UsageTotal,
    total_calls,
)
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.fields import Timestamp
from greenroom.runtime.knowledge.memories import is_owner
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.audit import (
    SQL,
    AuditFilter,
    UsageFilter,
    audit_entries,
    list_usage,
    total_usage,
)
from greenroom.storage.knowledge.memories import concealing_withheld
from greenroom.storage.paging import paged

ADMIN = Needs("admin")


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
        wanted = AuditFilter(self._workspace_id, event, request_id, since, until)
        hidden: set[str] = set()
        # No index finds the events of records, which are listed inside their rows.
        is_search = event in RECORD_EVENTS and request_id is None
        reader = self._reports() if is_search else self._scanning()

        async def fetch(after: str | None, most: int) -> Sequence[AuditEntry]:
            found = await audit_entries(reader, wanted, after, most)
            if is_owner(self._caller):
                return found
            shown = await concealing_withheld(reader, self._workspace_id, found)
            hidden.update(entry.id for entry, seen in zip(found, shown, strict=True) if not seen)
            return [seen or entry for entry, seen in zip(found, shown, strict=True)]

        return await paged(fetch, lambda e: e.id, limit, cursor, lambda e: e.id not in hidden)

    @operation(ADMIN)
    async def recent_calls(self) -> dict[str, CallTotals]:
        """Totals the workspace's latest 10,000 calls, by function."""
        query = SQL.recent_calls(workspace_id=self._workspace_id, limit=RECENT_CALLS)
        rows = await self._reports().rows(query)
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
        wanted = UsageFilter(self._workspace_id, kind, name, since, until)
        reader = self._core.database if kind is None and name is None else self._reports()
        return await list_usage(reader, wanted, limit, cursor)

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
        wanted = UsageFilter(self._workspace_id, kind, name, since, until)
        return await total_usage(self._reports(), wanted, limit, cursor)

    @operation(ADMIN)
    async def calls(self) -> dict[str, int]:
        """Counts the calls of each tool: what `summary` gives, over all days."""
        rows = await self._reports().rows(SQL.count_calls(workspace_id=self._workspace_id))
        return {row[0]: row[1] for row in rows}
