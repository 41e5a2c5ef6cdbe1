"""Following the tasks that adding memories makes."""

from collections.abc import Sequence

from greenroom.actors.handle.knowledge.memories import READS
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.errors import not_found
from greenroom.runtime.knowledge.memories import readable_by
from greenroom.runtime.knowledge.tasks import Task
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.knowledge.memories import load_tasks
from greenroom.storage.paging import paged


class Tasks(Service):
    @operation(READS)
    async def get(self, id: str) -> Task:
        """Reads a task. `memory_ids` has those of its memories that the caller can read now."""
        for task in await self._find(1, id=id):
            return task
        raise not_found("task")

    @operation(READS)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Task]:
        """Lists tasks, newest first."""
        return await paged(
            lambda after, most: self._find(most, before=after),
            lambda task: task.task_id,
            limit,
            cursor,
        )

    async def wait(self, id: str) -> Task:
        """The task, once it has succeeded or failed."""
        while (task := await self.get(id)).status in ("queued", "running"):
            await self._core.ingestion.progress()
        return task

    async def _find(self, most: int, **where: str | None) -> Sequence[Task]:
        workspace_ids, scope = await self._workspace_ids(), readable_by(self._caller)
        return await load_tasks(self._core.database, workspace_ids, scope, most, **where)
