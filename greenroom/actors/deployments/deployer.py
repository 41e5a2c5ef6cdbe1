"""A deploy: check everything, prepare what is slow, and then switch in one transaction.

It plans without locks, from a catalog whose stamps it notes. The switch takes the locks, and
writes only if those stamps still stand. Otherwise it plans again.

A new index must be ready when the function that needs it goes live. So it is first *staged*: it is
built and kept up like any other, but the datastore's definition does not list it until the switch.
A deploy that dies leaves it there, for the next one to adopt or to drop.
"""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from greenroom.actors.core import Core
from greenroom.actors.deployments.planned_tools import PlannedTools
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.deployments.planning import Catalog, Compiled, Plan, plan_deployment
from greenroom.runtime.deployments.projects import DeployedChange, Deployment, ProjectFields
from greenroom.runtime.errors import overloaded
from greenroom.runtime.transactions.waves.read_set import DefinitionKey
from greenroom.storage.clearings import find_clearings
from greenroom.storage.deployments.catalog import Stamps, catalog_stamps, contents_of, load_catalog
from greenroom.storage.deployments.switch import Switch, switch_locks
from greenroom.storage.engine.steps import first_rows
from greenroom.storage.transactions.commit import writing_locks
from greenroom.storage.transactions.definitions import stamped_datastore
from greenroom.storage.transactions.indexes import indexes_of, stage_indexes

PLANS = 24  # After the second, each means that somebody else has changed a definition meanwhile.


class Deployer:
    def __init__(
        self,
        core: Core,
        admin: Caller,
        project: ProjectFields,
        compiled: Mapping[str, Compiled],
        *,
        prune: bool,
    ) -> None:
        self._core = core
        self._database = core.database
        self._admin = admin
        self._workspace_id = admin.workspace_id
        self._project = project
        self._compiled = compiled
        self._prune = prune

    async def deploy(self, *, only_plan: bool) -> Deployment:
        for attempt in range(PLANS):
            stamps = await catalog_stamps(self._database, self._workspace_id)
            before = await self._load(stamps)
            if stamps != await catalog_stamps(self._database, self._workspace_id):
                continue
            plan = await self._plan(before)
            if only_plan:
                return Deployment(False, plan.changes, plan.left_alone, plan.warnings)
            if await self._build_indexes(before, plan, tidy=attempt == 0):
                continue
            await self._free_names(plan)
            clearer, shifts = self._core.clearer, _history_shifts(plan)
            for name in (name for name, days in shifts.items() if days > 0):
                await clearer.settle_history(self._workspace_id, name)
            if (changes := await self._switch(stamps, before, plan)) is not None:
                for name in (name for name, days in shifts.items() if days < 0):
                    await clearer.trim_history(self._workspace_id, name)
                return Deployment(True, changes, plan.left_alone, plan.warnings)
        raise overloaded("The workspace's definitions keep changing.")

    async def _load(self, stamps: Stamps) -> Catalog:
        catalog = await load_catalog(self._database, self._workspace_id, stamps)
        if self._prune:
            unnamed = catalog.datastores.keys() - self._project.get("datastores", {})
            catalog.contents = await contents_of(self._database, self._workspace_id, unnamed)
        return catalog

    async def _plan(self, before: Catalog) -> Plan:
        core = self._core
        decide = partial(plan_deployment, prune=self._prune, admin=self._admin, limits=core.limits)
        now = core.clock.now_ms()
        plan = await core.checkers.run(
            lambda: decide(before, self._project, self._compiled, now=now)
        )
        await PlannedTools(core, self._admin, plan.after).check(self._project)
        return plan

    async def _build_indexes(self, before: Catalog, plan: Plan, *, tidy: bool) -> bool:
        """True if there was work, which has replaced stamps.

        It is `tidy` only once, or two deploys would drop each other's staged indexes for ever.
        """
        workspace_id, has_worked = self._workspace_id, False
        for name in before.datastores.keys() & self._project.get("datastores", {}):
            wanted = plan.after.datastores[name].indexes
            needed = [*before.datastores[name].indexes, *wanted]
            present = await indexes_of(self._database, workspace_id, name)
            ready = [index.declared for index in present if index.is_ready]
            others = [index.declared for index in present if index.declared not in needed]
            if all(index in ready for index in wanted) and not (tidy and others):
                continue
            staged = wanted if tidy else [*wanted, *others[: self._core.limits.indexes]]
            async with self._database.transaction(writing_locks(workspace_id, name)) as transaction:
                if found := await stamped_datastore(transaction, workspace_id, name):
                    await stage_indexes(transaction, workspace_id, name, found[0].indexes, staged)
            self._core.definitions.forget(workspace_id, DefinitionKey("datastore", name))
            await self._core.indexer.build(workspace_id, name)
            has_worked = True
        return has_worked

    async def _free_names(self, plan: Plan) -> None:
        new = {step.name for step in plan.datastores if step.before is None}
        for clearing in await find_clearings(self._database, self._workspace_id, "datastore"):
            if clearing.name in new:
                await self._core.clearer.free_name(clearing)

    async def _switch(
        self, stamps: Stamps, before: Catalog, plan: Plan
    ) -> list[DeployedChange] | None:
        """None if the plan has proved out of date, and nothing was written."""
        if not plan.changes:
            return []
        core, workspace_id = self._core, self._workspace_id
        new = {step.name for step in plan.datastores if step.before is None}
        pruned = [step.name for step in plan.datastores if step.after is None]
        await core.credentials.confirm(self._admin)  # Building an index can outlast a key.
        async with self._database.transaction(switch_locks(workspace_id, plan)) as transaction:
            clearings = await find_clearings(transaction, workspace_id, "datastore")
            if (
                stamps != await catalog_stamps(transaction, workspace_id)
                or await contents_of(transaction, workspace_id, pruned)
                or any(clearing.name in new for clearing in clearings)
            ):
                return None
            rows = first_rows(core.environment.sweep.rows)
            switch = Switch(transaction, self._admin, core.clock, rows)
            await switch.write(before, plan, self._compiled)
        self._announce(plan)
        return [
            replace(change, secret=switch.secrets[change.name])
            if (change.kind, change.action) == ("webhook", "create")
            else change
            for change in plan.changes
        ]

    def _announce(self, plan: Plan) -> None:
        """To this process's caches and background tasks. Others find out by the stamps."""
        core = self._core
        for change in plan.changes:
            if change.kind == "function" or change.kind == "datastore":
                core.definitions.forget(self._workspace_id, DefinitionKey(change.kind, change.name))
        core.indexer.wake()
        core.couriers.wake()
        for kind in ("datastore", "timers", "calls"):
            core.clearer.wake(kind)


def _history_shifts(plan: Plan) -> dict[str, int]:
    """By how many days each changed datastore's history grows."""
    return {
        step.name: step.after.history_days - step.before.history_days
        for step in plan.datastores
        if step.before and step.after
    }
