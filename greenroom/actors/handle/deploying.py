"""The beginning of a deploy: checking and loading each part of the project by itself."""

from typing import NamedTuple

from greenroom.actors.core import Core
from greenroom.actors.deploy_runs import Run
from greenroom.actors.deployments.apps import load_app, store_for_trial
from greenroom.actors.deployments.deployer import Deployer
from greenroom.actors.deployments.keeping import Keeper
from greenroom.actors.deployments.migrations import Migrations, open_migrations
from greenroom.actors.handle.transactions.functions import compile_function
from greenroom.actors.transactions.checks import open_checks
from greenroom.runtime.access.callers import Caller, KeySource
from greenroom.runtime.deployments.kept import KeptProject, kept_project
from greenroom.runtime.deployments.planning import Compiled
from greenroom.runtime.deployments.projects import AppContents, Deployment, ProjectFields, blaming
from greenroom.runtime.effects.secrets import no_key
from greenroom.runtime.effects.services import check_service
from greenroom.runtime.errors import invalid
from greenroom.runtime.schemas import check_schema
from greenroom.runtime.schemas.ownership import require_unmarked


class Options(NamedTuple):
    plan: bool
    prune: bool
    drop_fields: bool
    discard_pending: bool
    activate: bool = True


async def deploy(
    core: Core,
    admin: Caller,
    run: Run,
    project: ProjectFields,
    options: Options,
    restored: KeptProject | None = None,
) -> Deployment:
    """For a rollback, `restored` is what the project was made from."""
    workspace_id, plan = admin.workspace_id, options.plan
    compiled, app, code_by_hash = {}, None, {}
    if source := project.get("app"):
        app, code = await load_app(core, workspace_id, source)
        _require_own_names(project, app)
        if not options.activate:
            return await store_for_trial(core, admin, app, code, only_plan=plan)
        code_by_hash[app.sha256] = code
        compiled = {name: Compiled(each, code, None) for name, each in app.functions.items()}
    elif not options.activate:
        raise invalid("activate", "Only an app can be stored without being made live.")
    for name, datastore in project.get("datastores", {}).items():
        if (schema := datastore.get("schema")) is not None:
            with blaming("datastore", name):
                require_unmarked(schema)
                await core.checkers.run(check_schema, schema, "schema")
    for name, webhook in project.get("webhooks", {}).items():
        with blaming("webhook", name):
            await core.deliverer.guard.check(webhook["url"])
    for name, service in project.get("services", {}).items():
        with blaming("service", name):
            check_service(service)
            await core.deliverer.guard.check(service["url"])
    if sign_in := (project.get("web") or {}).get("sign_in"):
        await core.key_sets.check(KeySource(sign_in["issuer"], sign_in.get("jwks_url")))
    if core.secrets.first_key is None:
        _require_no_secrets(project)
    for index, fields in enumerate(project.get("functions", [])):
        with blaming("function", name := fields["name"], index):
            compiled[name] = await compile_function(core, admin, fields)
        if restored:  # It gets a new number, but it has been live, and so is not judged again.
            compiled[name] = compiled[name]._replace(pitfall=None)
    code_by_hash |= {each.definition.module_sha256: each.code for each in compiled.values()}
    kept = restored or kept_project(project, compiled, app.sha256 if app else None)
    keeper = Keeper(core, admin, run, kept, code_by_hash, is_rollback=restored is not None)
    if app:
        project["datastores"] = project.get("datastores", {}) | app.datastores
    needed = Migrations(core, workspace_id, app, run.note, drop_fields=options.drop_fields)
    async with (
        open_checks(core, workspace_id, only_planned=plan) as checks,
        open_migrations(needed) as migrations,
    ):
        flags = {"prune": options.prune, "discard_pending": options.discard_pending}
        deployer = Deployer(
            core, admin, project, compiled, app, checks, migrations, keeper, **flags
        )
        return await deployer.deploy(only_plan=plan)


def _require_no_secrets(project: ProjectFields) -> None:
    for name, service in project.get("services", {}).items():
        if service.get("headers"):
            raise no_key(f"services.{name}.headers")
    for name, webhook in project.get("webhooks", {}).items():
        if webhook.get("headers"):
            raise no_key(f"webhooks.{name}.headers")
    for name in project.get("hooks", {}):
        raise no_key(f"hooks.{name}.secret")


def _require_own_names(project: ProjectFields, app: AppContents) -> None:
    for index, fields in enumerate(project.get("functions", [])):
        if place := app.places.get(("function", fields["name"])):
            with blaming("function", fields["name"], index):
                raise invalid("name", f"The app has one of that name too ({place}). Keep one.")
    for name, given in project.get("datastores", {}).items():
        if given and (place := app.places.get(("datastore", name))):
            with blaming("datastore", name):
                problem = f"The app declares it ({place}), so the project can only add a sample."
                raise invalid(min(given), f"{problem} Remove {', '.join(given)}.")
