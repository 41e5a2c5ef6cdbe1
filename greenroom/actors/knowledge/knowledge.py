"""What memories and procedures share: search, its quota, and taking turns to write."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from greenroom.actors.knowledge.quota import SearchQuota
from greenroom.actors.knowledge.search import Search
from greenroom.actors.knowledge.tuning import KnowledgeTuning
from greenroom.runtime.clock import Clock
from greenroom.runtime.knowledge.memories import StoredMemory
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database, Transaction
from greenroom.storage.engine.waiting import Slots, SlotsByKey, Threads
from greenroom.storage.knowledge.memories import Embedded

WRITERS = 2  # Of PostgreSQL's eight connections for writing. The rest stay free for calls.


class Knowledge:
    def __init__(
        self,
        database: Database,
        search: Search,
        quota: SearchQuota,
        screeners: Threads,
        clock: Clock,
        tuning: KnowledgeTuning,
    ) -> None:
        self.database = database
        self.search = search
        self.quota = quota
        self.screeners = screeners
        self.clock = clock
        self.tuning = tuning
        self._turns = SlotsByKey(1, "this workspace's memories")
        self._writers = Slots(WRITERS, "memories")

    @asynccontextmanager
    async def changing(self, workspace_id: str) -> AsyncIterator[Transaction]:
        """Writers queue here and not at the database, where calls would wait behind them all."""
        async with (
            self._turns[workspace_id],
            self._writers,
            self.database.transaction({locks.knowledge(workspace_id): True}) as transaction,
        ):
            yield transaction

    async def embed(self, memories: Iterable[StoredMemory]) -> Embedded:
        searchables = [memory.searchable() for memory in memories if memory.is_served]
        prepared = await self.search.prepare(searchables) if searchables else []
        return {pair[0].id: pair for pair in zip(searchables, prepared, strict=True)}
