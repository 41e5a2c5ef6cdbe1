"""From what a workspace has and what a project says, to the steps between the two.

Every rule that spans definitions is checked on the workspace as it will be. So a project may add
a function and the datastore that it guards, or remove both, in one deploy.

A workspace has one app. A deploy that has an app, or that prunes, replaces the one that is there:
the functions that it does not name go, and such datastores become ordinary ones.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.web import NAME as WEB
from greenroom.runtime.access.web import Web
from greenroom.runtime.chat.toolsets import Agent, Toolset
from greenroom.runtime.deployments.connections import (
    linked_hooks,
    named_hooks,
    named_services,
    require_configured,
    used_by,
)
from greenroom.runtime.deployments.differences import differences
from greenroom.runtime.deployments.projects import (
    AppContents,
    DeployedChange,
    FieldChange,
    Kind,
    LeftAlone,
    ProjectFields,
    blaming,
)
from greenroom.runtime.effects.hooks import PlannedHook
from greenroom.runtime.effects.services import PlannedService
from greenroom.runtime.effects.webhooks import PlannedWebhook, Webhook
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ids import new_id
from greenroom.runtime.limits import Limits
from greenroom.runtime.queries.advice import misspelt_queries, unserved_queries
from greenroom.runtime.schemas.ownership import is_marked, without_mark
from greenroom.runtime.transactions.datastores import (
    Datastore,
    changed,
    check_erasable,
    check_write_function,
)
from greenroom.runtime.transactions.functions import (
    Definition,
    Function,
    first_version,
    next_version,
)

T = TypeVar("T", bound=Struct)


class Compiled(NamedTuple):
    definition: Definition
    code: bytes
    pitfall: GreenroomError | None  # To be raised if it would be a new version.


@dataclass
class Catalog:
    """The definitions of a workspace, by name."""

    functions: dict[str, Function]  # At their live versions.
    datastores: dict[str, Datastore]
    toolsets: dict[str, Toolset]
    agents: dict[str, Agent]
    webhooks: dict[str, PlannedWebhook]
    latest: dict[str, Function] = field(default_factory=dict)  # Where that is not the live one.
    contents: dict[str, str] = field(default_factory=dict)  # What datastores hold, if anything.
    is_home_in_use: bool = False  # Whether it has timers, or requests that wait for approval.
    services: dict[str, PlannedService] = field(default_factory=dict)
    hooks: dict[str, PlannedHook] = field(default_factory=dict)
    web: dict[str, Web] = field(default_factory=dict)  # At most one.

    @property
    def home(self) -> str | None:
        """The datastore that keeps the app's timers, and gets the events of its approvals."""
        return next((f.writes[0] for f in self.functions.values() if f.app and f.writes), None)

    @property
    def has_app(self) -> bool:
        marked = (is_marked(each.schema) for each in self.datastores.values())
        return any(each.app for each in self.functions.values()) or any(marked)


@dataclass(frozen=True)
class Step(Generic[T]):
    name: str
    before: T | None
    after: T | None
    change: DeployedChange


@dataclass
class Plan:
    after: Catalog
    datastores: list[Step[Datastore]]
    functions: list[Step[Function]]
    toolsets: list[Step[Toolset]]
    agents: list[Step[Agent]]
    webhooks: list[Step[PlannedWebhook]]
    services: list[Step[PlannedService]]
    hooks: list[Step[PlannedHook]]
    web: list[Step[Web]]
    left_alone: list[LeftAlone]
    warnings: list[str]

    @property
    def changes(self) -> list[DeployedChange]:
        kinds = (self.datastores, self.functions, self.toolsets, self.agents, self.webhooks)
        connections = (self.services, self.hooks, self.web)
        return [step.change for steps in (*kinds, *connections) for step in steps]

    @property
    def seals(self) -> bool:
        """Whether it has secrets to encrypt."""
        changed = [field.field for step in self.webhooks for field in step.change.fields]
        return (
            "secret" in changed
            or any(step.before is None for step in self.webhooks)
            or any(step.after for step in self.hooks)
            or any(step.after and step.after.headers for step in self.webhooks)
            or any(step.after and step.after.headers for step in self.services)
        )


def plan_deployment(
    before: Catalog,
    project: ProjectFields,
    compiled: Mapping[str, Compiled],
    app: AppContents | None,
    *,
    prune: bool,
    removes_app: bool,
    admin: Caller,
    limits: Limits,
    now: int,
) -> Plan:
    """It checks all but the lists of tools. The project's datastores include the app's."""
    named = _named(before, project, compiled, now)
    functions, datastores = before.functions, before.datastores
    if app:
        _add_app(before, named, app, now)
    if app or prune or removes_app:
        functions = {name: each for name, each in functions.items() if not each.app}
        datastores = {name: _released(each, now) for name, each in datastores.items()}
    else:
        _require_app_untouched(before, named)
    reasons = _spared(before, named) if prune else {}
    if prune and app:
        reasons |= dict.fromkeys(used_by(app), "the app uses it")
    left_alone: list[LeftAlone] = []

    def keep(kind: Kind, stored: Mapping[str, T], wanted: dict[str, T]) -> dict[str, T]:
        unnamed = [name for name in stored if name not in wanted]
        kept = [name for name in unnamed if not prune or (kind, name) in reasons]
        left_alone.extend(LeftAlone(kind, name, reasons.get((kind, name))) for name in kept)
        return wanted | {name: stored[name] for name in kept}

    after = Catalog(
        datastores=keep("datastore", datastores, named.datastores),
        functions=keep("function", functions, named.functions),
        toolsets=keep("toolset", before.toolsets, named.toolsets),
        agents=keep("agent", before.agents, named.agents),
        webhooks=keep("webhook", before.webhooks, named.webhooks),
        services=keep("service", before.services, named_services(project)),
        hooks=keep("hook", before.hooks, named_hooks(project)),
        web=keep("web", before.web, named.web),
    )
    require_configured(app, after.services, after.hooks)
    after.hooks = linked_hooks(after.hooks, after.functions.values())
    _check_references(named, after, admin)
    if len(after.webhooks) > max(most := limits.webhooks, len(before.webhooks)):
        raise invalid("webhooks", f"There would be more than {most} webhooks (the limit webhooks).")
    return Plan(
        after,
        list(_steps("datastore", before.datastores, after.datastores)),
        list(_steps("function", before.functions, after.functions)),
        list(_steps("toolset", before.toolsets, after.toolsets)),
        list(_steps("agent", before.agents, after.agents)),
        list(_steps("webhook", before.webhooks, after.webhooks)),
        list(_steps("service", before.services, after.services)),
        list(_steps("hook", before.hooks, after.hooks)),
        list(_steps("web", before.web, after.web)),
        left_alone,
        [*_warnings(named, after), *_app_warnings(before, after)],
    )


def plan_trial(
    before: Catalog, app: AppContents, now: int
) -> tuple[list[Step[Function]], list[str]]:
    """The versions that store an app without making it live, and warnings about the rest of it."""
    steps, warnings = [], []
    for name, given in sorted(app.functions.items()):
        definition = _with_home(given, before)
        if (latest := before.latest.get(name)) is None:
            warnings.append(f"The function {name} is new, so it has no calls to be tried on.")
        elif not latest.has_definition(definition):
            added = next_version(latest, definition, now, activate=False)
            live = before.functions[name]
            fields = [
                FieldChange("version", live.version, added.version),
                *differences(live, added),
            ]
            steps.append(
                Step(name, live, added, DeployedChange("function", name, "update", fields))
            )
    return steps, warnings


def _named(
    before: Catalog, project: ProjectFields, compiled: Mapping[str, Compiled], now: int
) -> Catalog:
    """A field that is left out gets its default. But leaving one out never deletes a journal or a
    history, and never enables what somebody has disabled."""

    def born(stored: Datastore | Toolset | Webhook | None) -> int:
        return stored.created_at if stored else now

    named = Catalog({}, {}, {}, {}, {})
    for index, fields in enumerate(project.get("functions", [])):
        name, days = fields["name"], fields.get("journal_days")
        function = _live_function(before, name, compiled[name].definition, now)
        latest = before.latest.get(name) or before.functions.get(name)
        is_new = latest is None or function.version > latest.version
        if is_new and (pitfall := compiled[name].pitfall):
            with blaming("function", name, index):
                raise pitfall
        named.functions[name] = function if days is None else replace(function, journal_days=days)
    for name, given in project.get("datastores", {}).items():
        stored = before.datastores.get(name)
        blank = Datastore(name, None, None, None, False, born(stored), now)
        days = stored.history_days if stored else 0
        named.datastores[name] = changed(replace(blank, history_days=days), given)
        with blaming("datastore", name):
            check_erasable(named.datastores[name])
    for name, toolset in project.get("toolsets", {}).items():
        empty = Toolset(name, [], born(before.toolsets.get(name)), now)
        named.toolsets[name] = replace(empty, **toolset)
    for name, agent in project.get("agents", {}).items():
        named.agents[name] = replace(Agent(name, [], born(before.agents.get(name)), now), **agent)
    for name, hook in project.get("webhooks", {}).items():
        earlier = before.webhooks.get(name)
        enabled = hook.get("enabled", earlier.enabled if earlier else True)
        types = hook.get("types") or ["*"]
        secret = hook.get("secret", earlier.secret if earlier else None)
        settings = (name, hook["url"], hook["datastore"], types, enabled, 0, born(earlier), now)
        reason = earlier.disabled_reason if earlier and not enabled else None
        named.webhooks[name] = PlannedWebhook(
            *settings, disabled_reason=reason, headers=hook.get("headers", {}), secret=secret
        )
    if (web := project.get("web")) is not None:
        named.web[WEB] = Web.of(web)
    return named


def _add_app(before: Catalog, named: Catalog, app: AppContents, now: int) -> None:
    for name, definition in app.functions.items():
        function = _live_function(before, name, _with_home(definition, before), now)
        named.functions[name] = replace(function, journal_days=app.journal_days)
    for name in app.datastores:
        stored, days = before.datastores.get(name), named.datastores[name].history_days
        if stored and stored.history_days and not (days or is_marked(stored.schema)):
            with app.blaming("datastore", name):
                raise invalid(
                    "history_days",
                    "It has a history, which the app would delete. Give it "
                    f"history_days={stored.history_days}. A later deploy may lower that.",
                )


def _released(datastore: Datastore, now: int) -> Datastore:
    if not is_marked(datastore.schema):
        return datastore
    return replace(datastore, schema=without_mark(datastore.schema), updated_at=now)


def _require_app_untouched(before: Catalog, named: Catalog) -> None:
    problem = (
        "It is part of the app. To take it over, deploy it together with an app that lacks it."
    )
    for index, name in enumerate(named.functions):
        if name in before.functions and before.functions[name].app:
            with blaming("function", name, index):
                raise invalid("name", problem)
    for name in named.datastores:
        if name in before.datastores and is_marked(before.datastores[name].schema):
            with blaming("datastore", name):
                raise invalid(None, problem)


def _with_home(definition: Definition, before: Catalog) -> Definition:
    """An app's timers are kept in the first datastore that its mutations write. While it has any,
    that stays so even if it leaves the app, or `unschedule` would look in the wrong place."""
    home, writes = before.home, definition.writes
    is_mutation = definition.app is not None and definition.app.kind == "mutation"
    if home and is_mutation and (home in writes or before.is_home_in_use):
        return replace(definition, writes=[home, *(name for name in writes if name != home)])
    return definition


def _live_function(before: Catalog, name: str, definition: Definition, now: int) -> Function:
    if (live := before.functions.get(name)) is None:
        return first_version(new_id("fn"), name, definition, now)
    if live.has_definition(definition):
        return live
    if (latest := before.latest.get(name, live)).has_definition(definition):  # Rolled back.
        return replace(latest, live_version=latest.version)
    return next_version(latest, definition, now, activate=True)


def _spared(before: Catalog, named: Catalog) -> dict[tuple[Kind, str], str]:
    """What pruning must leave, and why: datastores with content, and all that the rest needs."""
    reasons: dict[tuple[Kind, str], str] = {}
    functions = list(named.functions.values())

    def spare(name: str, reason: str) -> None:
        if name in named.datastores or name not in before.datastores:
            return
        reasons.setdefault(("datastore", name), reason)
        guard = before.datastores[name].write_function
        if guard and guard not in named.functions and ("function", guard) not in reasons:
            reasons["function", guard] = f"it is the write function of {name}"
            functions.append(before.functions[guard])

    for name, content in before.contents.items():
        spare(name, f"it has {content}")
    for name, webhook in named.webhooks.items():
        spare(webhook.datastore, f"the webhook {name} uses it")
    for function in functions:  # Which grows meanwhile.
        for name in function.datastores:
            spare(name, f"the function {function.name} uses it")
    return reasons


def _check_references(named: Catalog, after: Catalog, admin: Caller) -> None:
    for index, (name, function) in enumerate(named.functions.items()):
        with blaming("function", name, index):
            for datastore in sorted(function.datastores):
                place = "writes" if datastore in function.writes else "reads"
                _require_datastore(after, datastore, place)
            for target in function.schedules:
                if target not in after.functions:
                    raise invalid("schedules", f"There is no function {target!r} to schedule.")
    for name, stored in after.datastores.items():
        if guard := stored.write_function:
            with blaming("datastore", name):
                check_write_function(guard, after.functions.get(guard), admin)
    for name, webhook in named.webhooks.items():
        with blaming("webhook", name):
            _require_datastore(after, webhook.datastore, "datastore")


def _require_datastore(after: Catalog, name: str, place: str) -> None:
    if name not in after.datastores:
        raise invalid(place, f"There is no datastore {name!r}. Add it to the project's datastores.")


def _steps(kind: Kind, before: Mapping[str, T], after: Mapping[str, T]) -> Iterator[Step[T]]:
    for name in sorted({*before, *after}):
        old, new = before.get(name), after.get(name)
        if new is None:
            yield Step(name, old, None, DeployedChange(kind, name, "delete"))
        elif old is not new and ((fields := differences(old, new)) or old is None):
            action: Literal["create", "update"] = "create" if old is None else "update"
            yield Step(name, old, new, DeployedChange(kind, name, action, fields))


def _app_warnings(before: Catalog, after: Catalog) -> Iterator[str]:
    for name, datastore in after.datastores.items():
        if is_marked(datastore.schema) or name not in before.datastores:
            continue
        if is_marked(before.datastores[name].schema):
            yield f"The datastore {name} leaves the app, and keeps its records."
        if name == after.home:
            yield (
                f"The app's timers and requests for approval are kept with the datastore {name}. "
                "It can be deleted after a deploy that finds none of them there."
            )


def _warnings(named: Catalog, after: Catalog) -> Iterator[str]:
    for name, webhook in named.webhooks.items():
        if webhook.disabled_reason:
            yield f"The webhook {name} is disabled, and stays so. {webhook.disabled_reason}"
    for name, function in named.functions.items():
        if not function.enabled:
            yield f"The function {name} is disabled, and stays so."
        for datastore in sorted(function.datastores):
            store = after.datastores[datastore]
            for advice in (
                *misspelt_queries(function.reads, datastore, store.schema),
                *unserved_queries(function.reads, datastore, store.indexes),
            ):
                yield f"In the function {name}, {advice.removeprefix('Warning: ')}"
