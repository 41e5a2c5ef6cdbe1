"""Deciding what is trusted. Only the account's owner gets here, and no key."""

import builtins
from functools import partial

from greenroom.actors.handle.service import Service, operation
from greenroom.actors.knowledge.review import decide_memories, memories_to_review
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.knowledge.memories import Memory
from greenroom.runtime.knowledge.review import (
    Queue,
    ReviewItem,
    ReviewSettings,
    ShownMemories,
    Verdict,
    decisions,
)
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.knowledge.memories import MEMORIES as SQL
from greenroom.storage.paging import paged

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
        fetch = partial(memories_to_review, self._core.database, self._workspace_id, queue)
        return await paged(fetch, lambda item: item.record.id, limit, cursor)

    @operation(OWNER)
    async def approve(self, memories: ShownMemories) -> builtins.list[Memory]:
        """Verifies and serves exactly these versions: all of them, or none if one has changed."""
        return await self._decide(memories, "approved")

    @operation(OWNER)
    async def reject(self, memories: ShownMemories) -> builtins.list[Memory]:
        """Withholds exactly these versions: all of them, or none if one has changed."""
        return await self._decide(memories, "rejected")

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

    async def _decide(self, shown: ShownMemories, verdict: Verdict) -> builtins.list[Memory]:
        batch = decisions("memory", shown, verdict)
        decided = await decide_memories(self._core.knowledge, self._caller, batch)
        return [memory.as_stored() for memory in decided]
