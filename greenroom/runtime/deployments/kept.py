"""What is kept of a deploy, and how a rollback makes a project of that again.

A kept project has no secret: no header's value, no signing secret, and no query of a webhook's URL.
A rollback takes those from the workspace as it is when the rollback is planned.
"""

from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlsplit

from msgspec import UNSET, Struct, json
from msgspec.structs import replace

from greenroom.runtime.deployments.planning import Catalog, Compiled
from greenroom.runtime.deployments.projects import Deployment, ProjectFields
from greenroom.runtime.documents import JsonObject, decode
from greenroom.runtime.effects.services import PlannedService
from greenroom.runtime.effects.webhooks import PlannedWebhook
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.transactions.sources import is_source

KEPT = 100

_CODE_FIELDS = ("module", "module_file_id", "source")


class KeptProject(Struct, frozen=True):
    fields: JsonObject  # Without code and secrets.
    app: str | None  # The hash of its code.
    functions: dict[str, str]  # The same, for each function that is not the app's.
    left_out: dict[str, list[str]]  # Such as {"services.payments": ["headers"]}.
    had_app: bool = True  # Whether the workspace had one afterwards, from any deploy.

    @property
    def hashes(self) -> set[str]:
        return {*self.functions.values(), *([self.app] if self.app else ())}


class Owned(Struct, frozen=True):
    """The definitions that the last deploy's project names, apart from those of its app."""

    deployment_id: str
    names: dict[str, list[str]]  # By kind.


def owned_by(deployment_id: str, project: str) -> Owned:
    """`project` is a stored `KeptProject`."""
    kept = json.decode(project, type=KeptProject)
    kinds = ("datastore", "toolset", "agent", "webhook", "service")
    names = {kind: sorted(kept.fields.get(f"{kind}s", ())) for kind in kinds}
    return Owned(deployment_id, {"function": sorted(kept.functions)} | names)


def kept_project(
    project: ProjectFields, compiled: Mapping[str, Compiled], app_sha256: str | None
) -> KeptProject:
    fields: JsonObject = {part: value for part, value in project.items() if part != "app"}
    functions, left_out = project.get("functions", []), {}
    fields["functions"] = [_without(each, *_CODE_FIELDS) for each in functions]
    for part in ("webhooks", "services", "hooks"):
        given, fields[part] = fields.get(part, {}), {}
        for name, each in given.items():
            fields[part][name] = public = _without(each, "headers", "secret")
            if "url" in each:
                public["url"] = each["url"].partition("?")[0]
            secret_fields = [field for field in each if each[field] != public.get(field, {})]
            left_out[f"{part}.{name}"] = secret_fields
    hashes = {each["name"]: compiled[each["name"]].definition.module_sha256 for each in functions}
    return KeptProject(fields, app_sha256, hashes, left_out)


def with_code(kept: KeptProject, code: Mapping[str, bytes]) -> ProjectFields:
    def function(fields: JsonObject) -> JsonObject:
        own = code[kept.functions[fields["name"]]]
        return fields | ({"source": decode(own)} if is_source(own) else {"module": own})

    app = decode(code[kept.app]) if kept.app else None
    functions = [*map(function, kept.fields["functions"])]
    return cast(ProjectFields, kept.fields | {"app": app, "functions": functions, "hooks": {}})


def with_present_secrets(
    project: ProjectFields, kept: KeptProject, present: Catalog
) -> tuple[ProjectFields, list[str]]:
    """Also gives warnings. A secret is never sent to another host than the one that it is for."""
    parts: JsonObject = {"webhooks": {}, "services": {}, "hooks": {}}
    warnings = []
    for name in kept.fields["hooks"]:
        if not ((hook := present.hooks.get(name)) and hook.secret):
            raise _secret_is_gone("hook", name)
        parts["hooks"][name] = {"secret": hook.secret}
    receivers: dict[str, Mapping[str, PlannedService | PlannedWebhook]] = {
        "service": present.services,
        "webhook": present.webhooks,
    }
    for kind, stored in receivers.items():
        for name, fields in kept.fields[f"{kind}s"].items():
            left_out = {*kept.left_out[f"{kind}s.{name}"]}
            if (now := stored.get(name)) is None and not left_out:
                parts[f"{kind}s"][name] = fields
                continue
            if now is None or now.headers is None:
                raise _secret_is_gone(kind, name)
            url = fields["url"] + "".join(now.url.partition("?")[1:])
            sends_secrets = now.headers or "?" in now.url or left_out - {"secret"}
            if sends_secrets and urlsplit(url)[:2] != urlsplit(now.url)[:2]:
                url = now.url
                warnings.append(
                    f"The {kind} {name} keeps its present url, since its secrets are for that "
                    "host. To move it, deploy the project from its files."
                )
            parts[f"{kind}s"][name] = fields | {"url": url, "headers": now.headers}
    return cast(ProjectFields, {**project, **parts}), warnings


def storable(deployment: Deployment) -> Deployment:
    """Without new webhooks' secrets, and without what may quote a record."""
    return replace(
        deployment,
        changes=[replace(change, secret=UNSET) for change in deployment.changes],
        migrations=[replace(each, examples=[]) for each in deployment.migrations],
        error=None,
    )


def _without(fields: Mapping[str, Any], *names: str) -> JsonObject:
    return {name: value for name, value in fields.items() if name not in names}


def _secret_is_gone(kind: str, name: str) -> GreenroomError:
    return invalid(
        f"{kind}s.{name}",
        f"The secrets of the {kind} {name!r} are gone from the workspace, and a kept deploy has "
        "none. Deploy that project from its files instead. Nothing was changed.",
    )
