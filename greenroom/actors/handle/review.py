"""Deciding what is trusted. Only the account's owner gets here, and no key."""

import builtins
from collections.abc import Sequence

import msgspec

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.ids import current_request_id
from greenroom.runtime.knowledge.learning import Change
from greenroom.runtime.knowledge.memories import Memory, StoredMemory
from greenroom.runtime.knowledge.review import (
    QUEUES,
    ManyShown,
    Queue,
    ReviewItem,
    ReviewSettings,
    Shown,
    Verdict,
    answered,
)
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import MEMORIES as SQL
from greenroom.storage.knowledge.memories import load_memories, save_changes

OWNER = Needs("admin", login=True)


class Review(Service):
    @operation(OWNER)
    async def list(
        self,
        *,
        queue: Queue = "pending",
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[ReviewItem]:
        """Lists memories that are not approved, oldest first."""
        database, workspace_id = self._core.database, self._workspace_id

        async def fetch(after: str | None, most: int) -> Sequence[ReviewItem]:
            query = SQL.find(workspace_id=workspace_id, **QUEUES[queue], after=after, limit=most)
            memories = await database.all(query, StoredMemory)
            revised = [(memory.id,) for memory in memories if memory.version > 1]
            rows = await database.rows(SQL.last_approved(workspace_id=workspace_id, ids=revised))
            earlier = (msgspec.json.decode(row[0], type=StoredMemory) for row in rows if row[0])
            approved = {memory.id: memory for memory in earlier}
            return [ReviewItem.of(memory, approved.get(memory.id)) for memory in memories]

        return await paged(fetch, lambda item: item.record.id, limit, cursor)

    @operation(OWNER)
    async def approve(self, memories: ManyShown) -> builtins.list[Memory]:
        """Verifies and serves exactly these versions: all of them, or none if one has changed."""
        return await self._answer(memories, "approved")

    @operation(OWNER)
    async def reject(self, memories: ManyShown) -> builtins.list[Memory]:
        """Withholds exactly these versions: all of them, or none if one has changed."""
        return await self._answer(memories, "rejected")

    @operation(OWNER)
    async def settings(self) -> ReviewSettings:
        """Reads the workspace's settings for review."""
        query = SQL.withholds_everything(workspace_id=self._workspace_id)
        return ReviewSettings(bool(await self._core.database.value(query)))

    @operation(OWNER)
    async def configure(self, *, withhold_everything: bool) -> ReviewSettings:
        """Chooses whether all that is written from now on waits for review."""
        setting = {"withhold_everything": withhold_everything}
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            await transaction.execute(
                SQL.set_withhold_everything(workspace_id=self._workspace_id, **setting),
                self._audit("workspace.updated", {"fields": [*setting], **setting}),
            )
        return ReviewSettings(withhold_everything)

    async def _answer(self, shown: Sequence[Shown], verdict: Verdict) -> builtins.list[Memory]:
        async def decide(reader: Reader) -> Sequence[Change]:
            places = [(self._workspace_id, item["memory_id"]) for item in shown]
            stored = {memory.id: memory for memory in await load_memories(reader, places)}
            changes = (
                answered(stored.get(item["memory_id"]), item["version"], verdict, f"memories[{at}]")
                for at, item in enumerate(shown)
            )
            return [*{change.memory.id: change for change in changes}.values()]

        knowledge = self._core.knowledge
        embedded = await knowledge.embed(c.memory for c in await decide(self._core.database))
        async with knowledge.changing(self._workspace_id) as transaction:
            changes = await decide(transaction)
            await save_changes(transaction, self._caller, current_request_id(), changes, embedded)
        return [change.memory.as_stored() for change in changes]
