"""Deploying a project, and telling its author what that changes."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from greenroom.cli.client import connect
from greenroom.cli.terminal import harmless
from greenroom.manifests.projects import Project
from greenroom.runtime.deployments.projects import DeployedChange, Deployment, FieldChange
from greenroom.runtime.documents import as_text

DEPLOY_SECONDS = 3600  # It waits for new indexes, whose datastores may be large.
_VALUE_CHARS = 120  # --json has all of a value.
_SIGNS = {"create": "+", "update": "~", "delete": "-"}


async def deploy_project(project: Project, url: str, key: str | None, **flags: Any) -> Deployment:
    async with connect(url, key, DEPLOY_SECONDS) as client:
        with project.placing_refusals():
            return await client.deployments.apply(**project.fields | flags)


def account_of(deployment: Deployment, *, is_brief: bool = False) -> str:
    """If brief, it leaves out the fields of what is new."""
    lines = [line for change in deployment.changes for line in _change(change, is_brief)]
    for each in deployment.left_alone:
        why = f"kept, since {each.reason}" if each.reason else "not in the project, and left alone"
        lines.append(f"  {each.kind} {each.name}: {why}")
    lines += (f"Warning: {warning}" for warning in deployment.warnings)
    return "\n".join(map(harmless, [*lines, _summary(deployment)]))


def _change(change: DeployedChange, is_brief: bool) -> Iterator[str]:
    yield f"{_SIGNS[change.action]} {change.kind} {change.name}"
    if not (is_brief and change.action == "create"):
        yield from (f"    {_field(each, change.action == 'create')}" for each in change.fields)
    if change.secret is not UNSET:
        yield f"    secret, shown only now: {change.secret}"


def _field(change: FieldChange, is_new: bool) -> str:
    name, is_code = change.field, change.field == "module_sha256"

    def shown(value: Any) -> str:
        text = "(none)" if value is UNSET else value[:12] if is_code else as_text(value)
        return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}..."

    before = "" if is_new else f"{shown(change.before)} -> "
    return f"{'code' if is_code else name}: {before}{shown(change.after)}"


def _summary(deployment: Deployment) -> str:
    if not (count := len(deployment.changes)):
        return "Nothing to change."
    changes = f"{count} change{'s' * (count > 1)}"
    return f"Deployed {changes}." if deployment.applied else f"Planned {changes}. None was made."
