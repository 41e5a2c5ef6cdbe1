"""Queries that come straight from a caller. They wait for no write, and hold up none."""

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.engine.keys import ReadKey
from greenroom.runtime.engine.wave import Outdated
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.keys import DefinitionKey, RevisionKey
from greenroom.runtime.limits import KIB, Limits
from greenroom.runtime.paging import PAGE_BYTES
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import (
    Loaded,
    Wanted,
    datastores_shown,
    loaded_bytes,
)
from greenroom.runtime.queries.search import Search, TooBroad, UnfitValue
from greenroom.runtime.transactions.datastores import QueryPage
from greenroom.runtime.transactions.plans import DatastorePlan
from greenroom.storage.engine.database import Database, Reader
from greenroom.storage.engine.waiting import Slots, SlotsByKey, Threads
from greenroom.storage.transactions.scans import load_with_searches

# Matching this much takes the loop less time than handing it to a thread would.
INLINE_BYTES = 32 * KIB


class _Moved(Exception):
    """The datastore changed between two loads."""


class Querier:
    def __init__(self, database: Database, limits: Limits, threads: Threads) -> None:
        self._database = database
        self._limits = limits
        self._threads = threads
        # Each holds some megabytes at most. Half, so that one workspace leaves the others theirs.
        self._slots = Slots(16, "a query")
        self._shares = SlotsByKey(8, "a query")

    async def query(self, caller: Caller, query: Query, plan: DatastorePlan) -> QueryPage:
        """Raises `Outdated` if the datastore's definition is no longer that of `plan`."""
        async with self._shares[caller.workspace_id], self._slots:
            try:
                return await self._search(self._database, caller, plan, query)
            except _Moved:
                pass
            async with self._database.snapshot(report_of=caller.workspace_id) as snapshot:
                return await self._search(snapshot, caller, plan, query)

    async def _search(
        self, reader: Reader, caller: Caller, plan: DatastorePlan, query: Query
    ) -> QueryPage:
        loaded: Loaded = {}
        search = Search(
            query.under(plan.datastore.schema),
            Visibility(caller.policy, caller.person),
            plan.indexes,
            loaded=loaded,
            changed=None,
            most_examined=self._limits.scanned_records,
            page_bytes=PAGE_BYTES,
        )

        def advance() -> QueryPage | Wanted:
            try:
                found = search.advance({})
            except TooBroad as refusal:
                raise GreenroomError("query_too_broad", f"The query {refusal}") from None
            except UnfitValue as unfit:
                example = f" See the record {unfit.key!r}." if unfit.key else ""
                raise invalid(unfit.field, f"The query {unfit}{example}") from None
            if isinstance(found, list):
                return found
            records = [match.record.as_record(match.place.key) for match in found.matches]
            return QueryPage(records, found.next_cursor, **found.totals)

        stamp = DefinitionKey("datastore", query.datastore)
        keys: list[ReadKey] = [stamp, RevisionKey(query.datastore)]
        step, first, size = advance(), None, 0
        while True:  # At least once, since the stamp must be checked.
            wanted = step if isinstance(step, list) else []
            loaded.clear()
            read_set, values = await load_with_searches(reader, caller.workspace_id, keys, wanted)
            if read_set[stamp] != plan.stamp:
                raise Outdated
            if datastores_shown(values) and (first := first or read_set) != read_set:
                raise _Moved
            loaded.update(values)
            size += sum(map(loaded_bytes, values.values()))
            step = advance() if size <= INLINE_BYTES else await self._threads.run(advance)
            if not isinstance(step, list):
                return step
