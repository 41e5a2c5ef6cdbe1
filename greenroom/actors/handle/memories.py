"""Adding, finding and changing memories."""

import builtins
from collections.abc import Sequence
from typing import Annotated, Literal, Unpack

from msgspec.structs import asdict
from pydantic import Field

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.errors import GreenroomError, forbidden, invalid, not_found
from greenroom.runtime.fields import Identifier, Ordinal
from greenroom.runtime.ids import current_request_id, new_id, now_ms
from greenroom.runtime.knowledge.extraction import Message
from greenroom.runtime.knowledge.learning import Change, Wording, reworded
from greenroom.runtime.knowledge.memories import (
    Filters,
    Hit,
    Hits,
    Memory,
    MemoryPage,
    MemoryType,
    Recalled,
    Scope,
    StoredMemory,
    Writer,
    changeable_by,
    is_owner,
    readable_by,
    require_storable,
    selected_subject,
    written_subject,
)
from greenroom.runtime.knowledge.searching import Found, Selection
from greenroom.runtime.knowledge.tasks import Accepted, Method, Work
from greenroom.runtime.knowledge.trust import recall_context
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, PageSize, page_of, position_of
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import MEMORIES as SQL
from greenroom.storage.knowledge.memories import (
    audit_detail,
    delete_memory,
    load_memories,
    load_served,
    load_withholding,
    save_changes,
)

READS, WRITES = Needs("any_key", "memory"), Needs("member", "memory")

MOST_HITS = 100


class Memories(Service):
    @operation(WRITES)
    async def add(
        self,
        *,
        messages: Annotated[builtins.list[Message], Field(min_length=1)],
        mode: Literal["chat", "verbatim"] = "chat",
        user_id: Identifier | None = None,
        agent_id: Identifier | None = None,
        session_id: Identifier | None = None,
        idempotency_key: Identifier | None = None,
    ) -> Accepted:
        """Queues messages to become memories of one user or agent."""
        learning: Method = "extracted" if self._core.ingestion.has_model else "as_said"
        subject = written_subject(self._caller, user_id, agent_id)
        method = mode if mode == "verbatim" else learning
        return await self._queue(method, subject, messages, session_id, idempotency_key)

    @operation(WRITES)
    async def add_fact(
        self,
        content: str,
        *,
        user_id: Identifier | None = None,
        agent_id: Identifier | None = None,
        idempotency_key: Identifier | None = None,
    ) -> Accepted:
        """What the tool memory__add does: a model has picked the fact, so none is asked again."""
        subject = written_subject(self._caller, user_id, agent_id)
        message: Message = {"role": "user" if user_id else "assistant", "content": content}
        return await self._queue("as_said", subject, [message], None, idempotency_key)

    @operation(READS)
    async def search(
        self,
        *,
        memory_type: MemoryType,
        query: str,
        user_id: Identifier | None = None,
        agent_id: Identifier | None = None,
        top_k: Annotated[int, Field(ge=1, le=MOST_HITS)] = 10,
        **filters: Unpack[Filters],
    ) -> Hits:
        """Finds memories by meaning and by words, the best first."""
        scope = self._scope(memory_type, user_id, agent_id)
        found, memories, withheld = await self._look_up("search", scope, filters, query, top_k)
        matches = {(match.workspace_id, match.id): match for match in found.matches}
        hits = []
        for rank, memory in enumerate(memories, 1):
            match, record = matches[memory.workspace_id, memory.id], memory.shown_to(self._caller)
            hits.append(Hit(record, match.score, rank, match.vector_rank, match.lexical_rank))
        return Hits(hits, found.method, withheld)

    @operation(READS)
    async def recall(
        self,
        *,
        memory_type: MemoryType,
        query: str,
        user_id: Identifier | None = None,
        agent_id: Identifier | None = None,
        max_chars: Annotated[int, Field(ge=1, le=1_000_000)] = 4000,
    ) -> Recalled:
        """Gives the memories that best fit a query, as one text for a prompt."""
        scope = self._scope(memory_type, user_id, agent_id)
        _, memories, withheld = await self._look_up("recall", scope, {}, query, MOST_HITS)
        unmarked = is_owner(self._caller)
        items = [(m.id, m.content, unmarked or m.verification == "verified") for m in memories]
        context, ids = await self._core.checkers.run(recall_context, items, max_chars)
        return Recalled(context, ids, withheld)

    @operation(READS)
    async def list(
        self,
        *,
        memory_type: MemoryType,
        user_id: Identifier | None = None,
        agent_id: Identifier | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
        **filters: Unpack[Filters],
    ) -> MemoryPage:
        """Lists memories, oldest first."""
        after = position_of(cursor)
        if (scope := self._scope(memory_type, user_id, agent_id)) is None:
            return MemoryPage([], None, 0)
        where = {"availability": "served", "after": after, **asdict(scope), **filters}
        workspace_ids, found = await self._workspace_ids(), []
        for workspace_id in workspace_ids:
            query = SQL.find(workspace_id=workspace_id, **where, limit=limit + 1)
            found += await self._core.database.all(query, StoredMemory)
        page = page_of(sorted(found, key=lambda memory: memory.id), limit, lambda m: m.id)
        records = [memory.shown_to(self._caller) for memory in page.data]
        return MemoryPage(records, page.next_cursor, await self._withheld(workspace_ids, scope))

    @operation(READS)
    async def get(self, memory_id: str) -> Memory:
        """Reads one memory."""
        return (await self._readable(self._core.database, memory_id)).shown_to(self._caller)

    @operation(READS)
    async def history(self, memory_id: str) -> builtins.list[Memory]:
        """Lists a memory's versions, oldest first."""
        current = await self._readable(self._core.database, memory_id)
        query = SQL.earlier_versions(workspace_id=current.workspace_id, memory_id=memory_id)
        earlier = await self._core.database.all(query, StoredMemory)
        versions = [*(old for old in earlier if old.version < current.version), current]
        return [version.shown_to(self._caller) for version in versions if self._sees(version)]

    @operation(WRITES)
    async def update(
        self, memory_id: str, content: str, *, expected_version: Ordinal | None = None
    ) -> Memory:
        """Replaces a memory's text. The new version is unverified, and is screened."""
        knowledge = self._core.knowledge
        require_storable(content, "content", self._core.limits)
        wording = await knowledge.screeners.run(Wording.of, content)
        if not wording.content.strip():
            raise invalid("content", "content must not be empty. To remove a memory, delete it.")

        async def decide(reader: Reader) -> Change:
            before = await self._changeable(reader, memory_id)
            if expected_version not in (None, before.version):
                message = f"The memory is at version {before.version}. Read it again."
                raise GreenroomError("version_conflict", message, field="expected_version")
            withholding = await load_withholding(reader, self._workspace_id, [wording.match_key])
            after = reworded(before, wording, Writer.of(self._caller), now_ms())
            return Change("memory.updated", withholding.applied_to(after), before)

        embedded = await knowledge.embed([(await decide(self._core.database)).memory])
        async with knowledge.changing(self._workspace_id) as transaction:
            change = await decide(transaction)
            await save_changes(transaction, self._caller, current_request_id(), [change], embedded)
        return change.memory.as_stored()

    @operation(WRITES)
    async def delete(self, memory_id: str) -> bool:
        """Deletes a memory with its history."""
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            memory = await self._changeable(transaction, memory_id)
            await delete_memory(transaction, self._workspace_id, memory_id)
            await transaction.execute(self._audit("memory.deleted", audit_detail(memory)))
        return True

    async def _queue(
        self,
        method: Method,
        subject: tuple[MemoryType, str],
        messages: builtins.list[Message],
        session_id: str | None,
        idempotency_key: str | None,
    ) -> Accepted:
        work = Work(
            workspace_id=self._workspace_id,
            task_id=new_id("task"),
            request_id=current_request_id(),
            writer=Writer.of(self._caller),
            method=method,
            memory_type=subject[0],
            subject_id=subject[1],
            session_id=session_id,
            messages=messages,
        )
        work.require_within(self._core.limits)
        return await self._core.ingestion.accept(self._caller, work, idempotency_key)

    def _scope(
        self, memory_type: MemoryType, user_id: str | None, agent_id: str | None
    ) -> Scope | None:
        subject_id = selected_subject(memory_type, user_id, agent_id)
        return readable_by(self._caller).narrowed(memory_type, subject_id)

    async def _look_up(
        self, name: str, scope: Scope | None, filters: Filters, query: str, top_k: int
    ) -> tuple[Found, Sequence[StoredMemory], int]:
        knowledge, workspace_ids = self._core.knowledge, await self._workspace_ids()
        await knowledge.quota.spend(self._caller, workspace_ids, f"memories.{name}")
        selection = scope.selection(filters) if scope else Selection(collection="memory", any_of=[])
        found = await knowledge.search.find(workspace_ids, selection, query, top_k)
        if scope is None:
            return found, [], 0
        # The rows have the last word: one may have been withheld since the index was asked.
        places = [(match.workspace_id, match.id) for match in found.matches]
        memories = await load_served(self._core.database, scope, places)
        return found, memories, await self._withheld(workspace_ids, scope)

    async def _withheld(self, workspace_ids: Sequence[str], scope: Scope) -> int:
        queries = (SQL.count_withheld(workspace_id=id, **asdict(scope)) for id in workspace_ids)
        return sum([await self._core.database.value(query) for query in queries])

    def _sees(self, memory: StoredMemory) -> bool:
        caller = self._caller
        return readable_by(caller).covers(memory) and (memory.is_served or is_owner(caller))

    async def _readable(self, reader: Reader, memory_id: str) -> StoredMemory:
        places = [(workspace_id, memory_id) for workspace_id in await self._workspace_ids()]
        for memory in filter(self._sees, await load_memories(reader, places)):
            return memory
        raise not_found("memory")

    async def _changeable(self, reader: Reader, memory_id: str) -> StoredMemory:
        memory = await self._readable(reader, memory_id)
        if not changeable_by(self._caller).covers(memory):
            raise forbidden("This key may read this memory, but not change it.")
        return memory
