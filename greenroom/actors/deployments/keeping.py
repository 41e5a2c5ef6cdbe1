"""Keeping a deploy for a later rollback, and loading one again."""

from collections.abc import Mapping

from msgspec import json
from msgspec.structs import replace

from greenroom.actors.core import Core
from greenroom.actors.deploy_runs import Run
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.deployments.kept import (
    KEPT,
    KeptProject,
    storable,
    with_code,
    with_present_secrets,
)
from greenroom.runtime.deployments.planning import Catalog
from greenroom.runtime.deployments.projects import Deployment, ProjectFields
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.access.audit import audit_query
from greenroom.storage.deployments.kept import SQL, keep_deployment
from greenroom.storage.engine.database import Transaction
from greenroom.storage.transactions.definitions import FUNCTIONS


class Keeper:
    """For one deploy. `code` is by hash, and `is_rollback` says that `kept` is an earlier one's."""

    def __init__(
        self,
        core: Core,
        admin: Caller,
        run: Run,
        kept: KeptProject,
        code: Mapping[str, bytes],
        *,
        is_rollback: bool,
    ) -> None:
        self._core = core
        self._admin = admin
        self._run = run
        self._kept = kept
        self._code = code
        self._is_rollback = is_rollback

    @property
    def removes_app(self) -> bool:
        """A project without an app leaves the app alone, unless it goes back to before any."""
        return self._is_rollback and not self._kept.had_app

    def completed(
        self, project: ProjectFields, present: Catalog
    ) -> tuple[ProjectFields, list[str]]:
        """The project with its secrets, and warnings about those."""
        if not self._is_rollback:
            return project, []
        return with_present_secrets(project, self._kept, present)

    def warnings_about(self, after: Catalog) -> list[str]:
        if self._is_rollback and after.has_app and not self._kept.app:
            return ["That deploy left the app alone, and so does this rollback."]
        return []

    async def keep(
        self, transaction: Transaction, deployment: Deployment, after: Catalog
    ) -> Deployment:
        """For the switch's transaction. It gives the answer, with its id."""
        run, answer = self._run, self._run.described(deployment)
        await run.require_lease(transaction, self._core.clock.now_ms())
        texts = as_text(storable(answer)), as_text(replace(self._kept, had_app=after.has_app))
        await keep_deployment(transaction, run.workspace_id, run.id, *texts, self._code)
        if self._is_rollback:
            detail = {"id": run.id, "restores": answer.restores}
            await transaction.execute(audit_query(self._admin, "deployment.restored", detail))
        return answer


async def load_kept(
    core: Core, workspace_id: str, id: str
) -> tuple[Deployment, KeptProject, ProjectFields]:
    """The project has its code again, and no secrets."""
    async with core.database.snapshot() as reader:
        if (answer := await reader.value(SQL.answer(workspace_id=workspace_id, id=id))) is None:
            message = f"There is no such deployment among the last {KEPT} that changed something."
            raise GreenroomError("not_found", message)
        text = await reader.value(SQL.project(workspace_id=workspace_id, id=id))
        kept = json.decode(text, type=KeptProject)
        code = {
            each: await reader.value(FUNCTIONS.module(workspace_id=workspace_id, sha256=each))
            for each in kept.hashes
        }
    project = await core.checkers.run(with_code, kept, code)
    return json.decode(answer, type=Deployment), kept, project
