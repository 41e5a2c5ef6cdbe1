"""Deploying a whole project."""

from typing import Unpack

from greenroom.actors.deployments.apps import load_app
from greenroom.actors.deployments.deployer import Deployer
from greenroom.actors.handle.service import Service, operation
from greenroom.actors.handle.transactions.functions import compile_function
from greenroom.actors.transactions.checks import open_checks
from greenroom.runtime.access.callers import FULL_ADMIN
from greenroom.runtime.deployments.planning import Compiled
from greenroom.runtime.deployments.projects import Deployment, ProjectFields, blaming
from greenroom.runtime.effects.losses import DiscardPending
from greenroom.runtime.schemas import check_schema


class Deployments(Service):
    @operation(FULL_ADMIN)
    async def apply(
        self,
        *,
        plan: bool = False,
        prune: bool = False,
        discard_pending: DiscardPending = False,
        **project: Unpack[ProjectFields],
    ) -> Deployment:
        """Makes all of a project live in one transaction, or none of it.

        With `plan` it only says what would change. With `prune` it removes what the project does
        not name, but never a datastore that has records, counters, events, schedules or history.
        It refuses a schema that stored records do not fit, and without `discard_pending` a change
        that would drop or break pending timers or deliveries.
        """
        core, compiled = self._core, {}
        for name, datastore in project.get("datastores", {}).items():
            if (schema := datastore.get("schema")) is not None:
                with blaming("datastore", name):
                    await core.checkers.run(check_schema, schema, "schema")
        for name, webhook in project.get("webhooks", {}).items():
            with blaming("webhook", name):
                await core.deliverer.guard.check(webhook["url"])
        for index, fields in enumerate(project.get("functions", [])):
            with blaming("function", name := fields["name"], index):
                compiled[name] = await compile_function(core, self._caller, fields)
        if source := project.get("app"):
            app, code = await load_app(core, self._workspace_id, source)
            project["datastores"] = project.get("datastores", {}) | app.datastores
            for name, definition in app.functions.items():
                compiled[name] = Compiled(definition, code, None, app.journal_days)
        async with open_checks(core, self._workspace_id, only_planned=plan) as checks:
            flags = {"prune": prune, "discard_pending": discard_pending}
            deployer = Deployer(core, self._caller, project, compiled, checks, **flags)
            return await deployer.deploy(only_plan=plan)
