"""Watching workflows, and retrying or cancelling one. Calling its tool is what starts one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

import trio

from greenroom.actors.engine.dispatcher import until_current
from greenroom.actors.handle.service import Service, operation
from greenroom.app import Bound
from greenroom.runtime.access.callers import FULL_ADMIN, VIEWERS, Needs
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.apps.results import RESULT_SECONDS, R, next_wait, result_of
from greenroom.runtime.calls.steering import CancelJob, RetryJob
from greenroom.runtime.effects.events import IDLE_PAUSE, WaitSeconds
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.fields import Name
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.workflows.answers import ListedWorkflow, Workflow
from greenroom.runtime.workflows.state import Status, StoredWorkflow, no_such_workflow
from greenroom.storage.effects.workflows import find_workflow, list_workflows
from greenroom.storage.paging import paged
from greenroom.storage.transactions.definitions import find_function


class Workflows(Service):
    @operation(Needs("reader"), also=VIEWERS)
    async def get(self, id: str, *, wait: WaitSeconds = 0) -> Workflow:
        """Reads a workflow, for whoever started it or a full admin.

        While it is `running`, the answer is held back for up to `wait` seconds.
        """
        watch, deadline = self._core.workflow_watch, trio.current_time() + wait
        while True:
            with watch.watching(self._workspace_id, id) as waiter:
                found = await self._visible(id)
                is_over = not watch.is_open or trio.current_time() >= deadline
                if found.status != "running" or is_over:
                    return Workflow.of(found, self._caller)
                with trio.move_on_at(deadline):
                    await watch.wait(self._caller, waiter)
            if not watch.is_open:
                return Workflow.of(found, self._caller)
            await self._core.credentials.confirm(self._caller)  # It may have been revoked since.
            if waiter.found and waiter.found.visible_to(self._caller):
                return Workflow.of(waiter.found, self._caller)

    @operation(FULL_ADMIN, also=VIEWERS)
    async def list(
        self,
        *,
        status: Status | None = None,
        function: Name | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[ListedWorkflow]:
        """Lists workflows, newest first."""
        database, workspace_id = self._core.database, self._workspace_id
        target = await find_function(database, workspace_id, function) if function else None

        async def fetch(before: str | None, most: int) -> Sequence[ListedWorkflow]:
            if function and not target:
                return []
            function_id = target[0].id if target else None
            return await list_workflows(database, workspace_id, status, function_id, before, most)

        return await paged(fetch, lambda workflow: workflow.id, limit, cursor)

    @operation(FULL_ADMIN)
    async def retry(self, id: str, *, latest: bool = False) -> Workflow:
        """Has a workflow that failed go on from where it failed.

        With `latest` it moves to the live version, if that takes the same steps so far.
        """
        return await self._steer(id, partial(RetryJob, latest=latest))

    @operation(FULL_ADMIN)
    async def cancel(self, id: str) -> Workflow:
        """Ends a running or failed workflow. No further step runs, and none is undone."""
        return await self._steer(id, CancelJob)

    async def _visible(self, id: str) -> StoredWorkflow:
        found = await find_workflow(self._core.database, self._workspace_id, id)
        if found is None or not found.visible_to(self._caller):
            raise no_such_workflow()
        return found

    async def _steer(self, id: str, job: Callable[..., Job[StoredWorkflow]]) -> Workflow:
        core = self._core
        context = CallContext(self._caller, None, core.clock.now_us())

        async def attempt() -> StoredWorkflow | NotYet:
            found = await self._visible(id)
            plan = await core.definitions.for_call(self._workspace_id, found.function, None)
            return await core.dispatcher.submit(job(context, plan, found), found.function)

        return Workflow.of(await until_current(attempt), self._caller)


class Started(Generic[R]):
    """A workflow that `start` has started."""

    def __init__(self, workflows: Workflows, call: Bound[Any, R], id: str) -> None:
        self.id = id
        self._workflows = workflows
        self._call = call

    async def result(self, timeout: float = RESULT_SECONDS) -> R:  # noqa: ASYNC109
        """What it returned. Raises its `Refuse`, or `GreenroomError` if it has failed, has been
        cancelled, or is still running after `timeout` seconds."""
        ends, wait = trio.current_time() + timeout, next_wait(timeout)
        while True:
            workflow = await self._workflows.get(self.id, wait=wait)
            wait = next_wait(ends - trio.current_time())
            if workflow.status != "running" or not wait:
                return result_of(self._call, workflow)
            await trio.sleep(IDLE_PAUSE)
