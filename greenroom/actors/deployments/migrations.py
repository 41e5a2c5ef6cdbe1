"""The migrations of one deploy: what each of the app's datastores needs, and a migrator for it."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

import trio

from greenroom.actors.core import Core
from greenroom.actors.deployments.migrator import Migrator, OnProgress
from greenroom.runtime.apps.loading import app_budget
from greenroom.runtime.deployments.converting import Code, Converter
from greenroom.runtime.deployments.migrations import Conversion, plan_migrations
from greenroom.runtime.deployments.planning import Catalog, Plan
from greenroom.runtime.deployments.projects import AppContents, ConvertedRecords
from greenroom.runtime.errors import CallFailed, GreenroomError, invalid
from greenroom.runtime.schemas.ownership import is_marked
from greenroom.runtime.transactions.migrations import Remembered
from greenroom.runtime.transactions.programs import app_ref
from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.statements import Query
from greenroom.storage.engine.waiting import background
from greenroom.storage.transactions.migrations import (
    had_query,
    had_under,
    migrations_had,
    past_app_queries,
)
from greenroom.storage.transactions.record_sets import live_sets
from greenroom.storage.transactions.watches import LEASE_MS


class Migrations:
    def __init__(
        self,
        core: Core,
        workspace_id: str,
        app: AppContents | None,
        on_progress: OnProgress,
        *,
        drop_fields: bool,
    ) -> None:
        self.warnings: list[str] = []
        self.migrators: dict[str, Migrator] = {}  # By datastore, for the latest plan.
        self._core = core
        self._workspace_id = workspace_id
        self._app = app
        self._on_progress = on_progress
        self._drop_fields = drop_fields
        self._before: dict[str, Remembered] = {}
        self._after: dict[str, Remembered] = {}

    @property
    def reports(self) -> list[ConvertedRecords]:
        return [migrator.report for migrator in self.migrators.values()]

    @property
    def has_changes(self) -> bool:
        """An app without functions can change in nothing but its migrations or their undos."""
        is_known = all(self._before.get(name) == each for name, each in self._after.items())
        return bool(self.migrators) or not is_known

    @property
    def reshaped(self) -> set[str]:
        """The datastores whose records code for the old type could misread."""
        return {name for name, each in self.migrators.items() if each.conversion.reshapes}

    async def plan(self, before: Catalog, plan: Plan) -> None:
        """A migrator whose work the new plan still needs keeps what it has staged."""
        if (app := self._app) is None:
            return
        database, workspace_id = self._core.database, self._workspace_id
        # These come first. If another deploy migrates after this line, the migrator notices.
        sources = await live_sets(database, workspace_id)
        self._before = await migrations_had(database, workspace_id)
        earlier = await had_under(database, workspace_id, app.sha256)
        self.warnings, self._after, migrators = [], {}, {}
        for name, listed in app.migrations.items():
            had, conversion, warning = plan_migrations(
                before.datastores.get(name),
                plan.after.datastores[name],
                listed,
                self._before[name].had if name in self._before else [],
                earlier.get(name),
                drop_fields=self._drop_fields,
            )
            self._after[name] = Remembered(app.sha256, had)
            self.warnings += [warning] if warning else []
            if conversion and (kept := self.migrators.get(name)) and _is_same(kept, conversion):
                migrators[name] = kept
            elif conversion:
                migrators[name] = await self._migrator(app, conversion, sources.get(name, name))
        await self._end(each for each in self.migrators.values() if each not in migrators.values())
        self.migrators = migrators
        self.warnings += _left_behind(plan, self.reshaped)

    async def require_none_to_undo(self, before: Catalog, plan: Plan) -> None:
        """For a rollback to before the app, whose functions would misread migrated records."""
        used = {name for each in plan.after.functions.values() for name in each.datastores}
        had = await migrations_had(self._core.database, self._workspace_id)
        for name in sorted(used & had.keys() & before.datastores.keys()):
            run = [each.name for each in had[name].had if each.shape_before]
            if run and is_marked(before.datastores[name].schema):
                raise invalid(
                    "app",
                    f"That deploy is from before the app, which has changed the records of {name} "
                    f"with the migration {run[0]}. First deploy the app as it was without that "
                    "migration, which undoes it. Nothing was changed.",
                )

    async def switch(self, transaction: Transaction) -> None:
        """For the deploy's transaction, before it changes any definition."""
        for migrator in self.migrators.values():
            await migrator.switch(transaction)
        if (app := self._app) is None:
            return
        workspace_id, now = self._workspace_id, self._core.clock.now_ms()
        names = {name: [each.name for each in had] for name, (_, had) in self._after.items()}
        await transaction.execute(
            *past_app_queries(workspace_id, app.sha256, names, now),
            had_query(workspace_id, self._after),
        )

    async def keep_leases(self) -> None:
        while True:
            await trio.sleep(LEASE_MS / 1000 / 5)
            now = self._core.clock.now_ms()
            await self._write([q for m in self.migrators.values() for q in m.renewal_queries(now)])

    async def close(self) -> None:
        """Gives up whatever is staged."""
        ended, self.migrators = self.migrators.values(), {}
        with trio.CancelScope(shield=True):
            await self._end(ended)

    async def _migrator(self, app: AppContents, conversion: Conversion, source: str) -> Migrator:
        core, budget = self._core, app_budget(self._core.limits)
        live = None
        if conversion.undone:
            ref = app_ref(self._before[conversion.after.name].app, budget.memory_bytes)
            program = (await core.programs.load(self._workspace_id, [ref]))[ref]
            live = None if isinstance(program, CallFailed) else Code(program, budget)
        now = core.clock.now_ms()
        converter = Converter(conversion, live, Code(app.program, budget), core.limits, now)
        await core.checkers.run(converter.require_undos)
        return Migrator(core, self._workspace_id, converter, source, self._on_progress)

    async def _end(self, migrators: Iterable[Migrator]) -> None:
        if queries := [query for each in migrators for query in each.end_queries()]:
            await self._write(queries)
            self._core.cleaner.wake_for_sets()

    async def _write(self, queries: list[Query]) -> None:
        """A failure is harmless: leases run out, and a deploy that still needs one notices."""
        if queries:
            with suppress(GreenroomError):
                async with self._core.database.transaction() as transaction:
                    await transaction.execute(*queries)


def _left_behind(plan: Plan, reshaped: set[str]) -> Iterator[str]:
    """No type says what a manifest's function expects of a record, so it cannot be checked."""
    changed = {step.name for step in plan.functions}
    for name, function in plan.after.functions.items():
        if not function.app and name not in changed:
            for datastore in sorted(reshaped.intersection(function.datastores)):
                yield (
                    f"The function {name} stays as it is, and uses {datastore}, whose records "
                    "this deploy migrates. See that it works with their new shape."
                )


def _is_same(migrator: Migrator, wanted: Conversion) -> bool:
    def essence(each: Conversion) -> object:
        after = each.after
        return each.undone, each.run, each.before.schema, after.schema, after.all_indexes

    return essence(migrator.conversion) == essence(wanted)


@asynccontextmanager
async def open_migrations(migrations: Migrations) -> AsyncIterator[Migrations]:
    try:
        async with background() as nursery:
            nursery.start_soon(migrations.keep_leases)
            yield migrations
    finally:
        await migrations.close()
