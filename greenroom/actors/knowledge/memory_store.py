"""Finding and changing memories as one caller. Adding goes through the queue in `ingestion`."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import not_found
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.learning import Change, Wording, reworded
from greenroom.runtime.knowledge.memories import Filters, MemoryPage, Scope, StoredMemory, Writer
from greenroom.runtime.knowledge.searching import Found, Selection
from greenroom.runtime.paging import page_of
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import (
    MEMORIES,
    audit_detail,
    count_withheld,
    delete_memory,
    load_memories,
    load_served,
    load_withholding,
)


@dataclass
class MemoryStore:
    """A `scope` of None is a selection of which the caller may read nothing."""

    knowledge: Knowledge
    caller: Caller
    workspace_ids: Sequence[str]  # Those that the caller reads. It writes only in its own.

    async def look_up(
        self, name: str, scope: Scope | None, filters: Filters, query: str, top_k: int
    ) -> tuple[Found, Sequence[StoredMemory], int]:
        """The matches, their memories, and how many are withheld. It counts as one search."""
        knowledge, workspace_ids = self.knowledge, self.workspace_ids
        await knowledge.quota.spend(self.caller, workspace_ids, f"memories.{name}")
        selection = scope.selection(filters) if scope else Selection(collection="memory", any_of=[])
        found = await knowledge.search.find(workspace_ids, selection, query, top_k)
        if scope is None:
            return found, [], 0
        # The rows have the last word: one may have been withheld since the index was asked.
        places = [(match.workspace_id, match.id) for match in found.matches]
        memories = await load_served(knowledge.database, scope, places)
        return found, memories, await count_withheld(knowledge.database, workspace_ids, scope)

    async def page(
        self, scope: Scope | None, filters: Filters, after: str | None, limit: int
    ) -> MemoryPage:
        if scope is None:
            return MemoryPage([], None, 0)
        where = {"availability": "served", "after": after, **asdict(scope), **filters}
        database, found = self.knowledge.database, []
        # No index narrows these down, so a page can take a pass over the workspace's memories.
        is_scan = any(filters.values()) and not (scope.subject_id or scope.author_agent)
        for workspace_id in self.workspace_ids:
            query = MEMORIES.find(workspace_id=workspace_id, **where, limit=limit + 1)
            reader = database.reports(workspace_id) if is_scan else database
            found += await reader.all(query, StoredMemory)
        page = page_of(sorted(found, key=lambda memory: memory.id), limit, lambda m: m.id)
        records = [memory.shown_to(self.caller) for memory in page.data]
        withheld = await count_withheld(database, self.workspace_ids, scope)
        return MemoryPage(records, page.next_cursor, withheld)

    async def get(self, memory_id: str) -> StoredMemory:
        return await self._readable(self.knowledge.database, memory_id)

    async def history(self, memory_id: str) -> list[StoredMemory]:
        current = await self.get(memory_id)
        query = MEMORIES.earlier_versions(workspace_id=current.workspace_id, memory_id=memory_id)
        earlier = await self.knowledge.database.all(query, StoredMemory)
        versions = [*(old for old in earlier if old.version < current.version), current]
        return [version for version in versions if version.visible_to(self.caller)]

    async def update(
        self, memory_id: str, content: str, expected_version: int | None
    ) -> StoredMemory:
        wording = await self.knowledge.screeners.run(Wording.of, content)
        wording.require_text()

        async def decide(reader: Reader) -> list[Change]:
            before = await self._changeable(reader, memory_id)
            before.require_version(expected_version)
            withholding = await load_withholding(reader, before.workspace_id, [wording.match_key])
            after = reworded(before, wording, Writer.of(self.caller), now_ms())
            return [Change("memory.updated", withholding.applied_to(after), before)]

        [memory] = await self.knowledge.change_memories(self.caller, decide)
        return memory

    async def delete(self, memory_id: str) -> None:
        async with self.knowledge.changing(self.caller.workspace_id) as transaction:
            memory = await self._changeable(transaction, memory_id)
            await delete_memory(transaction, memory.workspace_id, memory_id)
            entry = audit_query(self.caller, "memory.deleted", audit_detail(memory))
            await transaction.execute(entry)

    async def _readable(self, reader: Reader, memory_id: str) -> StoredMemory:
        places = [(workspace_id, memory_id) for workspace_id in self.workspace_ids]
        for memory in await load_memories(reader, places):
            if memory.visible_to(self.caller):
                return memory
        raise not_found("memory")

    async def _changeable(self, reader: Reader, memory_id: str) -> StoredMemory:
        memory = await self._readable(reader, memory_id)
        memory.require_changeable_by(self.caller)
        return memory
