"""Deciding requests for approval, and ending those that are overdue.

All of it is done by jobs, in the waves of the request's datastore. A request is never shown as
expired before a commit has made it so: whoever finds one overdue ends it first.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import trio

from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.dispatcher import Dispatcher, until_current
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.poll import Probe
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.asking import can_ask
from greenroom.runtime.calls.deciding import Approved, ApproveJob, LapseJob, RejectJob
from greenroom.runtime.effects.approvals import (
    Status,
    StoredApproval,
    no_such_approval,
    not_carried_out,
    require_as_shown,
)
from greenroom.runtime.engine.job import A, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.paging import Page
from greenroom.runtime.transactions.plans import Plan
from greenroom.storage.effects.approvals import SQL, list_approvals, load_approvals

log = logging.getLogger("greenroom.approvals")

POLL_SECONDS = 1  # So an unnoticed request gets its event, and frees its place, about this late.
AT_ONCE = 64  # Overdue requests. They are sent together, and so share their commits.


class Approver:
    def __init__(
        self, resources: WaveResources, definitions: DefinitionCache, dispatcher: Dispatcher
    ) -> None:
        self._database = resources.database
        self._clock = resources.clock
        self._metrics = resources.metrics
        self._definitions = definitions
        self._dispatcher = dispatcher
        self._has_overdue = trio.Event()

    async def get(self, caller: Caller, id: str) -> StoredApproval:
        for request in await load_approvals(self._database, caller.workspace_id, [id]):
            if not request.visible_to(caller):
                break
            if not request.is_overdue(self._clock.now_ms()):
                return request
            if ended := await self._lapse(caller.workspace_id, id, request.datastore):
                return ended
        raise no_such_approval()

    async def page(
        self, caller: Caller, status: Status | None, limit: int, cursor: str | None
    ) -> Page[StoredApproval]:
        await self.end_overdue(caller.workspace_id)
        return await list_approvals(self._database, caller, status, limit, cursor)

    async def approve(
        self, owner: Caller, id: str, revision: int, reason: str | None
    ) -> StoredApproval:

        async def attempt() -> Approved | NotYet:
            request = await self._as_shown(owner, id, revision)
            name, datastore = request.function, request.datastore
            plan = await self._definitions.for_stored_call(owner.workspace_id, name, datastore)
            # A cached plan can be of a version that cannot ask, or of a deleted function's.
            found = plan.functions[name]
            if not (found and can_ask(found.function) and found.function.id == request.function_id):
                plan.is_outdated = True
                return NotYet.OUTDATED
            job = ApproveJob(self._context(owner), plan, request, reason)
            return await self._dispatcher.submit(job)

        if (decided := (await until_current(attempt)).request).status == "pending":
            raise not_carried_out(decided)
        if decided.status == "cancelled":
            raise GreenroomError("conflict", f"The request has been cancelled. {decided.reason}")
        return decided

    async def reject(
        self, owner: Caller, id: str, revision: int, reason: str | None
    ) -> StoredApproval:
        request = await self._as_shown(owner, id, revision)
        job = partial(RejectJob, self._context(owner), request=request, reason=reason)
        return await self._submit(owner.workspace_id, request.datastore, job)

    def probes(self) -> list[Probe]:
        return [Probe(POLL_SECONDS, lambda now: SQL.backlog(now=now), self._note_backlog)]

    def _note_backlog(self, row: Sequence[Any]) -> None:
        (pending, oldest, overdue), now = row, self._clock.now_ms()
        self._metrics.approvals_pending.set(pending)
        self._metrics.approvals_oldest_seconds.set(max(0, now - (oldest or now)) / 1000)
        if overdue:
            self._has_overdue.set()

    async def run(self) -> None:
        while True:
            await self._has_overdue.wait()
            self._has_overdue = trio.Event()
            try:
                await self.end_overdue()
            except GreenroomError as error:  # /healthz reports a database that is away.
                log.debug("Overdue requests will be ended later: %s", error)

    async def end_overdue(self, workspace_id: str | None = None) -> None:
        query = SQL.overdue(now=self._clock.now_ms(), workspace_id=workspace_id, limit=AT_ONCE)
        errors: list[GreenroomError] = []

        async def attempt(lapse: Callable[[], Awaitable[object]]) -> None:
            try:
                await lapse()
            except GreenroomError as error:
                errors.append(error)

        is_full = True
        while is_full and (overdue := await self._database.rows(query)):
            async with trio.open_nursery() as nursery:
                for row in overdue:
                    nursery.start_soon(attempt, partial(self._lapse, *row))
            if errors:
                raise errors[0]
            is_full = len(overdue) == AT_ONCE

    async def _as_shown(self, owner: Caller, id: str, revision: int) -> StoredApproval:
        return require_as_shown(await self.get(owner, id), revision, self._clock.now_ms())

    async def _lapse(self, workspace_id: str, id: str, datastore: str) -> StoredApproval | None:
        context = self._context(Caller("", "admin", workspace_id))
        return await self._submit(workspace_id, datastore, partial(LapseJob, context, id=id))

    async def _submit(self, workspace_id: str, datastore: str, job: Callable[[Plan], Job[A]]) -> A:
        async def attempt() -> A | NotYet:
            plan = await self._definitions.for_records(workspace_id, frozenset([datastore]))
            return await self._dispatcher.submit(job(plan))

        return await until_current(attempt)

    def _context(self, caller: Caller) -> CallContext:
        return CallContext(caller, None, self._clock.now_us())
