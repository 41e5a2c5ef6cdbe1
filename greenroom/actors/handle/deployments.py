"""Deploying a whole project, the deploys that are kept, and going back to one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

from msgspec import json

from greenroom.actors.deploy_runs import Run
from greenroom.actors.deployments.keeping import load_kept
from greenroom.actors.handle.deploying import Options, deploy
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import FULL_ADMIN, VIEWERS
from greenroom.runtime.deployments.kept import Owned, owned_by
from greenroom.runtime.deployments.migrations import DropFields
from greenroom.runtime.deployments.projects import Deployment, ProjectFields, Wait
from greenroom.runtime.effects.losses import DiscardPending
from greenroom.runtime.fields import Label
from greenroom.runtime.paging import (
    DEFAULT_PAGE_SIZE,
    Page,
    PageSize,
    number_in,
    page_of,
    position_of,
    within_bytes,
)
from greenroom.storage.deployments.kept import SQL
from greenroom.storage.deployments.runs import SQL as RUNS

MOST_UNFINISHED = 25


class Deployments(Service):
    @operation(FULL_ADMIN)
    async def apply(
        self,
        *,
        plan: bool = False,
        prune: bool = False,
        activate: bool = True,
        drop_fields: DropFields = False,
        discard_pending: DiscardPending = False,
        label: Label | None = None,
        wait: Wait | None = None,
        **project: Unpack[ProjectFields],
    ) -> Deployment:
        """Makes all of a project live in one transaction, or none of it.

        With `plan` it only says what would change. With `prune` it removes what the project does
        not name, but never a datastore that has records, counters, events, schedules or history.
        It refuses a schema that stored records do not fit, and without `discard_pending` a change
        that would drop or break pending timers, deliveries or workflows.

        An `app` replaces the workspace's app. Without `activate` only its functions are stored, as
        versions that are not live, to be replayed.
        """
        run = Run(self._caller, self._core.clock.now_ms(), label, None)
        options = Options(plan, prune, drop_fields, discard_pending, activate)
        work = partial(deploy, self._core, self._caller, run, project, options)
        return await self._carry_out(run, work, wait)

    @operation(FULL_ADMIN)
    async def restore(
        self,
        id: str,
        *,
        plan: bool = False,
        prune: bool = False,
        drop_fields: DropFields = False,
        discard_pending: DiscardPending = False,
        wait: Wait | None = None,
    ) -> Deployment:
        """Deploys the project of a kept deploy again, with the checks of a deploy.

        Secrets keep their present values. Later migrations are undone by the live app, and an app
        is removed if the workspace had none then. What was added since, outside the app, is left
        alone unless `prune` is given.
        """
        core, options = self._core, Options(plan, prune, drop_fields, discard_pending)
        earlier, kept, project = await load_kept(core, self._workspace_id, id)
        run = Run(self._caller, core.clock.now_ms(), earlier.label, id)
        work = partial(deploy, core, self._caller, run, project, options, kept)
        return await self._carry_out(run, work, wait)

    @operation(FULL_ADMIN)
    async def get(self, id: str) -> Deployment:
        """A kept deploy, or the progress and outcome of one that was answered as running."""
        return await self._core.deploys.find(self._caller, id)

    @operation(FULL_ADMIN)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Deployment]:
        """The last 100 deploys that changed something, newest first."""
        before = number_in(position_of(cursor)) or None
        found = SQL.list(workspace_id=self._workspace_id, before=before, limit=limit + 1)
        rows = await self._core.database.rows(found)
        page = page_of(rows, limit, lambda row: str(row[0]))
        page = within_bytes(page, (len(row[1]) for row in page.data), lambda row: str(row[0]))
        return Page([json.decode(row[1], type=Deployment) for row in page.data], page.next_cursor)

    @operation(FULL_ADMIN)
    async def unfinished(self) -> Sequence[Deployment]:
        """The deploys and plans that were answered as running, and still are or have failed."""
        found = RUNS.unfinished(workspace_id=self._workspace_id, limit=MOST_UNFINISHED)
        # Asking as nobody leaves a new webhook's secret for whoever deployed it.
        nobody = replace(self._caller, key_id="")
        rows = await self._core.database.rows(found)
        runs = [await self._core.deploys.find(nobody, row[0]) for row in rows]
        return [run for run in runs if run.status in ("running", "failed")]

    @operation(FULL_ADMIN, also=VIEWERS)
    async def owned(self) -> Owned | None:
        """What the next deploy of the project would define again. None before the first deploy."""
        rows = await self._core.database.rows(SQL.last_project(workspace_id=self._workspace_id))
        return await self._core.checkers.run(owned_by, rows[0][0], rows[0][1]) if rows else None

    async def _carry_out(
        self, run: Run, work: Callable[[], Awaitable[Deployment]], wait: float | None
    ) -> Deployment:
        if wait is None:
            return await work()
        seconds = min(wait, self._core.environment.deploy_answer_seconds)
        return await self._core.deploys.start(run, work, seconds)
