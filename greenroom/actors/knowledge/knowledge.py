"""What memories and procedures share: search, its quota, and taking turns to write."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

from greenroom.actors.knowledge.quota import SearchQuota
from greenroom.actors.knowledge.search import Search
from greenroom.actors.knowledge.tuning import KnowledgeTuning
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.clock import Clock
from greenroom.runtime.ids import current_request_id
from greenroom.runtime.knowledge.learning import Change
from greenroom.runtime.knowledge.memories import StoredMemory
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database, Reader, Transaction
from greenroom.storage.engine.waiting import Slots, SlotsByKey, Threads
from greenroom.storage.knowledge.memories import Embedded, save_changes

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

    async def change_memories(
        self, caller: Caller, decide: Callable[[Reader], Awaitable[Sequence[Change]]]
    ) -> list[StoredMemory]:
        """Decides twice: without the lock to learn what to embed, and then under it."""
        embedded = await self.embed(change.memory for change in await decide(self.database))
        async with self.changing(caller.workspace_id) as transaction:
            changes = await decide(transaction)
            await save_changes(transaction, caller, current_request_id(), changes, embedded)
        return [change.memory for change in changes]

    async def embed(self, memories: Iterable[StoredMemory]) -> Embedded:
        searchables = [memory.searchable() for memory in memories if memory.is_served]
        prepared = await self.search.prepare(searchables) if searchables else []
        return {pair[0].id: pair for pair in zip(searchables, prepared, strict=True)}
