"""Queries that come straight from a caller. They wait for no write, and hold up none."""

from greenroom.actors.engine.loader import DatabaseSource, complete
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.wave import Needs
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.keys import DefinitionKey, RevisionKey, Values
from greenroom.runtime.limits import KIB, Limits
from greenroom.runtime.paging import PAGE_BYTES
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import Loaded, datastores_shown, loaded_bytes
from greenroom.runtime.queries.search import Search, TooBroad, UnfitValue
from greenroom.runtime.transactions.datastores import QueryPage
from greenroom.runtime.transactions.plans import DatastorePlan
from greenroom.storage.engine.database import Database, Reader
from greenroom.storage.engine.waiting import Slots, SlotsByKey, Threads

# Matching this much takes the loop less time than handing it to a thread would.
INLINE_BYTES = 32 * KIB


class Querier:
    def __init__(self, database: Database, limits: Limits, threads: Threads) -> None:
        self._database = database
        self._limits = limits
        self._threads = threads
        # Each holds some megabytes at most. Half, so that one workspace leaves the others theirs.
        self._slots = Slots(16, "a query")
        self._shares = SlotsByKey(8, "a query")

    async def query(self, caller: Caller, query: Query, plan: DatastorePlan) -> QueryPage | NotYet:
        """`OUTDATED` if the datastore's definition is no longer that of `plan`."""

        async def search(reader: Reader) -> QueryPage | NotYet | None:
            work = _Answering(caller, query, plan, self._limits)
            source = DatabaseSource(reader, caller.workspace_id)
            return await complete(work, source, self._threads.run)

        async with self._shares[caller.workspace_id], self._slots:
            if (outcome := await search(self._database)) is None:
                async with self._database.snapshot(report_of=caller.workspace_id) as snapshot:
                    outcome = await search(snapshot)
        assert outcome is not None  # Nothing changes within a snapshot.
        return outcome


class _Answering:
    """One try at a query. It ends in None if the datastore changed between two of its loads."""

    def __init__(self, caller: Caller, query: Query, plan: DatastorePlan, limits: Limits) -> None:
        self.is_brief = True
        self._definition = DefinitionKey("datastore", query.datastore)
        self._revision = RevisionKey(query.datastore)
        self._plan = plan
        self._latest: Values = {}  # Those two, as the last load saw them.
        self._revisions: set[str | None] = set()  # At which it has been shown records.
        self._size_bytes = 0
        self._scanned: Loaded = {}
        self._search = Search(
            query.under(plan.datastore.schema),
            Visibility(caller.policy, caller.person),
            plan.indexes,
            loaded=self._scanned,
            changed=None,
            most_examined=limits.scanned_records,
            page_bytes=PAGE_BYTES,
        )

    def advance(self, _load: object = None, /) -> Needs | QueryPage | NotYet | None:
        if self._latest and self._latest[self._definition] != self._plan.definition_version:
            return NotYet.OUTDATED
        if len(self._revisions) > 1:
            return None
        try:
            found = self._search.advance({})
        except TooBroad as refusal:
            raise GreenroomError("query_too_broad", f"The query {refusal}") from None
        except UnfitValue as unfit:
            example = f" See the record {unfit.key!r}." if unfit.key else ""
            raise invalid(unfit.field, f"The query {unfit}{example}") from None
        # It loads at least once, since the definition must be checked.
        if isinstance(found, list) or not self._latest:
            self._scanned.clear()
            return Needs(
                [self._definition, self._revision], found if isinstance(found, list) else ()
            )
        records = [match.record.as_record(match.place.key) for match in found.matches]
        return QueryPage(records, found.next_cursor, **found.totals)

    def learn(self, loaded: Values, scanned: Loaded) -> None:
        self._latest = loaded
        if datastores_shown(scanned):
            self._revisions.add(loaded[self._revision])
        self._scanned.update(scanned)
        self._size_bytes += sum(map(loaded_bytes, scanned.values()))
        self.is_brief = self._size_bytes <= INLINE_BYTES
