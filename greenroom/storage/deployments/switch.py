"""A deploy's one transaction. Each step is what its own route would write, audit entry and all."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, cast

from msgspec.structs import asdict, replace

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.clock import Clock
from greenroom.runtime.deployments.planning import Catalog, Compiled, Plan, Step
from greenroom.runtime.effects.hooks import PlannedHook
from greenroom.runtime.effects.secrets import Key, Place, no_key, sealed_headers
from greenroom.runtime.effects.services import PlannedService
from greenroom.runtime.effects.webhooks import (
    PlannedWebhook,
    StoredWebhook,
    new_secret,
    stored_secret,
)
from greenroom.runtime.ids import new_token
from greenroom.runtime.transactions.datastores import Datastore, DatastoreFields
from greenroom.runtime.transactions.functions import Function
from greenroom.storage.access.audit import audit_query
from greenroom.storage.access.web import web_query
from greenroom.storage.chat.toolsets import TOOLSETS, toolset_query
from greenroom.storage.effects.events import Stream, newest_sequences
from greenroom.storage.effects.hooks import SQL as HOOKS
from greenroom.storage.effects.services import SQL as SERVICES
from greenroom.storage.effects.webhooks import delete_webhooks, find_webhook, webhook_query
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Locks, Transaction
from greenroom.storage.engine.statements import Query
from greenroom.storage.rows.revisions import writing_locks
from greenroom.storage.transactions.cleanup import begin_cleanup
from greenroom.storage.transactions.definitions import (
    add_version,
    datastore_query,
    delete_datastore,
    delete_function,
    save_datastore,
    update_function,
)
from greenroom.storage.transactions.journal import begin_cleanup_calls
from greenroom.storage.transactions.schedules import keeping_timers


def switch_locks(workspace_id: str, plan: Plan, migrated: Iterable[str]) -> Locks:
    """They wait for the waves that rest on what changes, and keep new ones out."""
    wanted = {locks.catalog(workspace_id): True}
    if plan.webhooks or plan.services or plan.hooks:
        wanted[locks.SECRETS] = plan.seals
    for webhook in plan.webhooks:
        if webhook.before:  # No event may be emitted after its pending deliveries were counted.
            wanted[locks.definition(workspace_id, "datastore", webhook.before.datastore)] = False
    for name in (*(step.name for step in plan.datastores), *migrated):
        wanted |= writing_locks(workspace_id, name)
    for function in plan.functions:
        wanted[locks.definition(workspace_id, "function", function.name)] = True
    if plan.functions or plan.services:  # A change can cancel requests and workflows.
        wanted[locks.approvals(workspace_id)] = wanted[locks.workflows(workspace_id)] = True
    return wanted


class Switch:
    def __init__(
        self,
        transaction: Transaction,
        admin: Caller,
        clock: Clock,
        cleared_rows: int,
        key: Key | None,
    ) -> None:
        """`key` seals the plan's secrets."""
        self.secrets: dict[str, str] = {}  # Those that it has made, by webhook.
        self._transaction = transaction
        self._admin = admin
        self._workspace_id = admin.workspace_id
        self._clock = clock
        self._cleared_rows = cleared_rows
        self._key = key
        self._stored_code: set[str] = set()

    async def write(self, before: Catalog, plan: Plan, compiled: Mapping[str, Compiled]) -> None:
        """In an order in which no step breaks a rule, since each checks those of its route."""
        for datastore in plan.datastores:
            await self._release_write_function(datastore)
        for function in plan.functions:
            await self._function(function, before, compiled)
        for datastore in plan.datastores:
            await self._datastore(datastore)
        for toolset in plan.toolsets:
            await self._toolset(toolset)
        for agent in plan.agents:
            await self._toolset(agent)
        for webhook in plan.webhooks:
            await self._webhook(webhook)
        for service in plan.services:
            await self._audited(service, self._service_query(service.name, service.after))
        for hook in plan.hooks:
            await self._audited(hook, self._hook_query(hook.name, hook.after))
        for web in plan.web:
            await self._audited(web, web_query(self._workspace_id, web.after))
        counts = Counter(f"{change.action}d" for change in plan.changes)
        await self._transaction.execute(audit_query(self._admin, "deployment.applied", {**counts}))

    async def _release_write_function(self, step: Step[Datastore]) -> None:
        guard = step.before and step.before.write_function
        if step.before and guard and guard != (step.after and step.after.write_function):
            unguarded = replace(step.before, write_function=None)
            await self._transaction.execute(datastore_query(self._workspace_id, unguarded))

    async def _function(
        self, step: Step[Function], before: Catalog, compiled: Mapping[str, Compiled]
    ) -> None:
        transaction, admin, old, new = self._transaction, self._admin, step.before, step.after
        async with keeping_timers(transaction, self._workspace_id, step.name, self._clock):
            if old and new is None:
                await delete_function(transaction, admin, old.id)
            elif old and new:
                is_added = new.version > before.latest[step.name].version
                days = None if new.journal_days == old.journal_days else new.journal_days
                if is_added:
                    await self._add_version(new, compiled[step.name].code)
                if days is not None or not is_added:
                    await update_function(transaction, admin, old.id, new.version, None, days)
            elif new:
                await self._add_version(new, compiled[step.name].code)
        if old and (wanted := new.journal_days if new else 0) != old.journal_days:
            kept, now = min(wanted, old.journal_days), self._clock.now_ms()
            await begin_cleanup_calls(transaction, self._workspace_id, old.id, kept, now)

    async def _add_version(self, function: Function, code: bytes) -> None:
        """All of an app's functions have the same code, which is sent to the database once."""
        is_stored = function.module_sha256 in self._stored_code
        self._stored_code.add(function.module_sha256)
        await add_version(self._transaction, self._admin, function, None if is_stored else code)

    async def _datastore(self, step: Step[Datastore]) -> None:
        transaction, admin = self._transaction, self._admin
        if step.after is None:
            await delete_datastore(transaction, admin, step.name)
            await begin_cleanup(transaction, self._workspace_id, step.name, self._cleared_rows)
            return
        values = asdict(step.after)
        fields = cast(DatastoreFields, {name: values[name] for name in _changed_fields(step)})
        await save_datastore(transaction, admin, step.after, fields, _event(step))

    async def _toolset(self, step: Step[Any]) -> None:
        where = {"workspace_id": self._workspace_id, "kind": step.change.kind, "name": step.name}
        await self._transaction.execute(
            toolset_query(self._workspace_id, step.after)
            if step.after
            else TOOLSETS.delete(**where),
            audit_query(self._admin, _event(step), {"name": step.name}),
        )

    async def _audited(self, step: Step[Any], query: Query) -> None:
        detail = {"name": step.name, "fields": sorted(_changed_fields(step))}
        await self._transaction.execute(query, audit_query(self._admin, _event(step), detail))

    def _service_query(self, name: str, new: PlannedService | None) -> Query:
        where = {"workspace_id": self._workspace_id, "name": name}
        if new is None:
            return SERVICES.delete(**where)
        sealed = sealed_headers(self._key, Place(self._workspace_id, "service", name), new.headers)
        return SERVICES.put.picking(asdict(new), **where, stamp=new_token(), sealed_headers=sealed)

    def _hook_query(self, name: str, new: PlannedHook | None) -> Query:
        where = {"workspace_id": self._workspace_id, "name": name}
        if new is None:
            return HOOKS.delete(**where)
        if self._key is None:
            raise no_key("hooks")
        sealed = self._key.seal(Place(self._workspace_id, "hook", name), new.secret or [])
        return HOOKS.put.picking(asdict(new), **where, stamp=new_token(), sealed_secrets=sealed)

    async def _webhook(self, step: Step[PlannedWebhook]) -> None:
        transaction, name, new = self._transaction, step.name, step.after
        stored, changed = (
            await find_webhook(transaction, self._workspace_id, name),
            _changed_fields(step),
        )
        place = Place(self._workspace_id, "webhook", name)
        given = new.secret if new and "secret" in changed else None
        secret = given and stored_secret(self._key, place, given)
        if stored and new and stored.datastore == new.datastore:
            settings = {field: getattr(new, field) for field in changed - {"headers", "secret"}}
            webhook = replace(stored.resumed(), **settings, updated_at=new.updated_at)
            if secret:  # The one before it signs too for a day, unless that one is damaged.
                is_whole = step.before and step.before.secret
                rotated = webhook.rotated(secret, new.updated_at)
                webhook = rotated if is_whole else replace(rotated, old_secret=None)
            detail = {"name": name, "fields": sorted(changed), "enabled": new.enabled}
            entry = audit_query(self._admin, "webhook.updated", detail)
            query = webhook_query(webhook.with_headers(self._key, new.headers))
            return await transaction.execute(query, entry)
        if stored:
            await delete_webhooks(transaction, self._admin, name=name)
        if new:  # One that moves to another datastore starts afresh, but keeps its secret.
            if stored and not secret:
                secret = stored.secret
            elif not secret:
                self.secrets[name] = new_secret()
                secret = stored_secret(self._key, place, self.secrets[name])
            await self._create_webhook(new, secret)
        return None

    async def _create_webhook(self, new: PlannedWebhook, secret: str) -> None:
        stream = Stream(self._workspace_id, new.datastore)
        position = (await newest_sequences(self._transaction, [stream]))[stream]
        fields = asdict(replace(new, secret=secret))
        del fields["headers"]
        webhook = StoredWebhook(
            **fields, workspace_id=self._workspace_id, id=new_token(), position=position
        ).with_headers(self._key, new.headers)
        detail = {"name": new.name, "datastore": new.datastore}
        entry = audit_query(self._admin, "webhook.created", detail)
        await self._transaction.execute(webhook_query(webhook), entry)


def _event(step: Step[Any]) -> str:
    return f"{step.change.kind}.{step.change.action}d"


def _changed_fields(step: Step[Any]) -> set[str]:
    return {change.field.partition(".")[0] for change in step.change.fields}
