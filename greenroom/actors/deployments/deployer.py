"""A deploy: check everything, prepare what is slow, and then switch in one transaction.

It plans without locks, from a catalog whose versions it notes. The switch takes the locks, and
writes only if those versions still stand. Otherwise it plans again.

What the plan does to stored records and to pending work is checked twice: before the slow work, so
that a refusal comes early, and under the switch's locks, where only what is new is left to check.

A new index must be ready when the function that needs it goes live. So it is first *staged*: it is
built and kept up like any other, but the datastore's definition does not list it until the switch.
A deploy that dies leaves it there, for the next one to adopt or to drop.

Records that must change their shape are staged too, with all their indexes: see `migrator.py`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal

from greenroom.actors.core import Core
from greenroom.actors.deployments.keeping import Keeper
from greenroom.actors.deployments.migrations import Migrations
from greenroom.actors.deployments.migrator import Superseded
from greenroom.actors.deployments.planned_tools import PlannedTools
from greenroom.actors.effects.handover import Handover
from greenroom.actors.effects.pending import COUNTED, PendingWork
from greenroom.actors.transactions.checks import Checks
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.deployments.derailing import VersionInUse, altered_functions, obstacles
from greenroom.runtime.deployments.planning import Catalog, Compiled, Plan, Step, plan_deployment
from greenroom.runtime.deployments.projects import (
    AppContents,
    Deployment,
    ProjectFields,
    blaming,
)
from greenroom.runtime.errors import overloaded
from greenroom.runtime.keys import DefinitionKey
from greenroom.runtime.transactions.demands import record_demand
from greenroom.runtime.transactions.functions import Function
from greenroom.storage.cleanups import find_cleanups
from greenroom.storage.deployments.catalog import (
    Versions,
    add_secrets,
    catalog_versions,
    contents_of,
    is_home_in_use,
    load_catalog,
)
from greenroom.storage.deployments.switch import Switch, switch_locks
from greenroom.storage.effects.discarding import functions_of_app, unfinished_of
from greenroom.storage.effects.secrets import key_in_use
from greenroom.storage.effects.webhooks import find_webhook
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.steps import first_rows
from greenroom.storage.rows.revisions import writing_locks
from greenroom.storage.transactions.definitions import find_datastore
from greenroom.storage.transactions.indexes import indexes_of, stage_indexes

PLANS = 24  # After the second, each means that somebody else has changed a definition meanwhile.


class Deployer:
    def __init__(
        self,
        core: Core,
        admin: Caller,
        project: ProjectFields,
        compiled: Mapping[str, Compiled],
        app: AppContents | None,
        checks: Checks,
        migrations: Migrations,
        keeper: Keeper,
        *,
        prune: bool,
        discard_pending: bool,
    ) -> None:
        self._core = core
        self._database = core.database
        self._admin = admin
        self._workspace_id = admin.workspace_id
        self._project = project
        self._compiled = compiled
        self._app = app
        self._checks = checks
        self._migrations = migrations
        self._keeper = keeper
        self._handover = Handover(core, admin)
        self._prune = prune
        self._discard_pending = discard_pending

    async def deploy(self, *, only_plan: bool) -> Deployment:
        for attempt in range(PLANS):
            try:
                if deployment := await self._attempt(only_plan=only_plan, is_first=attempt == 0):
                    return deployment
            except Superseded:
                await self._migrations.close()
        raise overloaded("The workspace's definitions keep changing.")

    async def _attempt(self, *, only_plan: bool, is_first: bool) -> Deployment | None:
        """None if it must plan again."""
        versions = await catalog_versions(self._database, self._workspace_id)
        before = await self._load(versions)
        if versions != await catalog_versions(self._database, self._workspace_id):
            return None
        self._project, warnings = self._keeper.completed(self._project, before)
        plan = await self._plan(before)
        plan.warnings += [*warnings, *self._keeper.warnings_about(plan.after)]
        if self._keeper.removes_app:
            await self._migrations.require_none_to_undo(before, plan)
        await self._migrations.plan(before, plan)
        pending = await self._check_data(self._database, before, plan)
        pending.settle(self._discard_pending)
        cancelled = await self._cancellations(self._database, plan)
        if only_plan:
            for migrator in self._migrations.migrators.values():
                await migrator.rehearse()
            return self._account(False, plan, pending, cancelled)
        if await self._build_indexes(before, plan, tidy=is_first):
            return None
        await self._free_names(plan)
        cleaner, shifts = self._core.cleaner, _history_shifts(plan)
        for name in (name for name, days in shifts.items() if days > 0):
            await cleaner.settle_history(self._workspace_id, name)
        for migrator in self._migrations.migrators.values():
            await migrator.stage()
        if deployment := await self._checks.run(partial(self._switch, versions, before, plan)):
            for name in (name for name, days in shifts.items() if days < 0):
                await cleaner.trim_history(self._workspace_id, name)
            if plan.functions or plan.services:
                await cleaner.start_all(self._workspace_id, "workflows")
            return deployment
        return None

    async def _load(self, versions: Versions) -> Catalog:
        catalog = await load_catalog(self._database, self._workspace_id, versions)
        await add_secrets(self._database, self._workspace_id, catalog, self._core.secrets)
        if self._prune:
            unnamed = catalog.datastores.keys() - self._project.get("datastores", {})
            catalog.contents = await contents_of(self._database, self._workspace_id, unnamed)
        return catalog

    async def _plan(self, before: Catalog) -> Plan:
        core = self._core
        decide = partial(
            plan_deployment,
            prune=self._prune,
            removes_app=self._keeper.removes_app,
            admin=self._admin,
            limits=core.limits,
        )
        now = core.clock.now_ms()
        plan = await core.checkers.run(
            lambda: decide(before, self._project, self._compiled, self._app, now=now)
        )
        await PlannedTools(core, self._admin, plan.after).check(self._project)
        return plan

    async def _check_data(self, reader: Reader, before: Catalog, plan: Plan) -> PendingWork:
        """Refuses a schema that stored records do not fit, and finds what work would be lost."""
        for store in plan.datastores:
            old, new = store.before, store.after
            if store.name in self._migrations.migrators:
                continue  # Each record is checked as it is converted.
            if old and new and (demand := record_demand(old, new, self._admin)):
                app = self._app
                blame = app.blaming if app and store.name in app.datastores else blaming
                with blame("datastore", store.name):
                    demand.require_none(await self._checks.misfits(reader, demand))
        pending = PendingWork(reader, self._admin)
        for function in plan.functions:
            await pending.change_function(self._checks, function.before, function.after)
            if removed := _removed_from_app(function):
                await pending.drop_requests(removed)
        for webhook in plan.webhooks:
            if stored := await find_webhook(reader, self._workspace_id, webhook.name):
                await pending.change_webhook(stored, webhook.after)
        await self._check_workflows(reader, before, plan, pending)
        return pending

    async def _check_workflows(
        self, reader: Reader, before: Catalog, plan: Plan, pending: PendingWork
    ) -> None:
        """A start checks its function's version, so it commits before the switch or starts anew."""
        core, workspace_id = self._core, self._workspace_id
        workflows = [each for each in before.functions.values() if each.is_workflow]
        if not (workflows and plan.changes):
            return
        altered, migrated = altered_functions(plan), self._migrations.reshaped
        for function in workflows:
            for found in await unfinished_of(reader, workspace_id, function.id, COUNTED):
                names = sorted(altered.intersection(found.uses.functions))
                declared = await functions_of_app(reader, workspace_id, found.sha256, names)
                callees = {name: declared.get(name, before.functions[name]) for name in names}
                version = VersionInUse(function.name, found.uses, callees)
                if obstacle := next(obstacles(version, plan, migrated), None):
                    pending.cancel_workflows(function, found, obstacle, core.clock.now_ms())

    async def _cancellations(self, reader: Reader, plan: Plan) -> list[str]:
        """Warnings about the requests for approval that the plan ends."""
        warnings = [
            await self._handover.warning(reader, step.before, step.after)
            for step in plan.functions
            if step.before and not _removed_from_app(step)
        ]
        return [warning for warning in warnings if warning]

    async def _build_indexes(self, before: Catalog, plan: Plan, *, tidy: bool) -> bool:
        """True if there was work, which has replaced versions.

        It is `tidy` only once, or two deploys would drop each other's staged indexes for ever.
        """
        workspace_id, has_worked = self._workspace_id, False
        for name in sorted(before.datastores.keys() & self._project.get("datastores", {})):
            if name in self._migrations.migrators:
                continue
            wanted = plan.after.datastores[name].all_indexes
            needed = [*before.datastores[name].all_indexes, *wanted]
            present = await indexes_of(self._database, workspace_id, name)
            ready = [index.declared for index in present if index.is_ready]
            others = [index.declared for index in present if index.declared not in needed]
            if all(index in ready for index in wanted) and not (tidy and others):
                continue
            staged = wanted if tidy else [*wanted, *others[: self._core.limits.indexes]]
            async with self._database.transaction(writing_locks(workspace_id, name)) as transaction:
                if found := await find_datastore(transaction, workspace_id, name):
                    declared = found[0].all_indexes
                    await stage_indexes(transaction, workspace_id, name, declared, staged)
            self._core.definitions.forget(workspace_id, DefinitionKey("datastore", name))
            await self._core.indexer.build(workspace_id, name)
            has_worked = True
        return has_worked

    async def _free_names(self, plan: Plan) -> None:
        new = {step.name for step in plan.datastores if step.before is None}
        for cleanup in await find_cleanups(self._database, self._workspace_id, "datastore"):
            if cleanup.name in new:
                await self._core.cleaner.free_name(cleanup)

    async def _switch(self, versions: Versions, before: Catalog, plan: Plan) -> Deployment | None:
        """None if the plan has proved out of date, and nothing was written."""
        if not (plan.changes or self._migrations.has_changes):
            return Deployment(True, [], plan.left_alone, plan.warnings)
        core, workspace_id = self._core, self._workspace_id
        new = {step.name for step in plan.datastores if step.before is None}
        pruned = [step.name for step in plan.datastores if step.after is None]
        left_home = before.home if plan.after.home not in (None, before.home) else None
        await core.credentials.confirm(self._admin)  # Building an index can outlast a key.
        wanted = switch_locks(workspace_id, plan, self._migrations.migrators)
        async with self._database.transaction(wanted) as transaction:
            cleanups = await find_cleanups(transaction, workspace_id, "datastore")
            if (
                versions != await catalog_versions(transaction, workspace_id)
                or await contents_of(transaction, workspace_id, pruned)
                or await is_home_in_use(transaction, workspace_id, left_home)
                or any(cleanup.name in new for cleanup in cleanups)
            ):
                return None
            pending = await self._check_data(transaction, before, plan)
            await transaction.execute(*pending.settle(self._discard_pending))
            cancelled = await self._cancellations(transaction, plan)
            await self._migrations.switch(transaction)
            rows = first_rows(core.environment.sweep.rows)
            key = await key_in_use(transaction, core.secrets) if plan.seals else None
            switch = Switch(transaction, self._admin, core.clock, rows, key)
            await switch.write(before, plan, self._compiled)
            for step in plan.functions:
                if step.before and step.after:
                    await self._handover.write(transaction, step.after)
            account = self._account(True, plan, pending, cancelled)
            deployment = await self._keeper.keep(transaction, account, plan.after)
        self._announce(plan)
        return deployment.with_secrets(switch.secrets)

    def _announce(self, plan: Plan) -> None:
        """To this process's caches and background tasks. Others find out by the versions."""
        core = self._core
        for change in plan.changes:
            if change.kind == "function" or change.kind == "datastore":
                core.definitions.forget(self._workspace_id, DefinitionKey(change.kind, change.name))
        for name in self._migrations.migrators:
            core.definitions.forget(self._workspace_id, DefinitionKey("datastore", name))
        if plan.web:
            core.public_apps.forget()
        core.indexer.wake()
        core.deliverer.wake()
        for kind in ("datastore", "timers", "calls"):
            core.cleaner.wake(kind)

    def _account(
        self,
        applied: bool,
        plan: Plan,
        pending: PendingWork,
        cancelled: list[str],
    ) -> Deployment:
        losses = [loss.told(is_done=applied) for loss in pending.losses]
        warnings = [*plan.warnings, *self._migrations.warnings, *losses, *cancelled]
        reports = self._migrations.reports
        status: Literal["applied", "planned"] = "applied" if applied else "planned"
        return Deployment(applied, plan.changes, plan.left_alone, warnings, reports, status)


def _removed_from_app(step: Step[Function]) -> Function | None:
    """Such a function goes without `prune`, so a warning is too little for its waiting requests."""
    return step.before if step.before and step.before.app and not step.after else None


def _history_shifts(plan: Plan) -> dict[str, int]:
    """By how many days each changed datastore's history grows."""
    return {
        step.name: step.after.history_days - step.before.history_days
        for step in plan.datastores
        if step.before and step.after
    }
