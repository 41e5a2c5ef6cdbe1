"""Bringing a server's function in line with a manifest."""

from collections.abc import Awaitable, Callable
from typing import Any

import click
import trio

from greenroom.cli.client import connect, require_function
from greenroom.client import AsyncClient
from greenroom.client.composed import function_named
from greenroom.runtime.deployments.projects import Deployment
from greenroom.runtime.documents import JsonObject, encode_sorted
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import KIB, Limits
from greenroom.runtime.queries.advice import misspelt_queries, unserved_queries
from greenroom.runtime.transactions.functions import Function, define
from greenroom.storage.engine.waiting import background

SILENT_SECONDS = 5
SMALL_MODULE_BYTES = 700 * KIB  # As base64, it fits in a body with its definition.


async def deploy_function(
    manifest: JsonObject,
    url: str,
    key: str | None,
    activate: bool = True,
    discard_pending: bool = False,
) -> str:
    """Says what happened."""
    fields = dict(manifest)
    name = fields.pop("name")
    async with connect(url, key) as client:
        before = await function_named(client.functions, name)
        if before is None:
            function = await _explained(client.functions.create, name, fields)
        elif not _is_large_and_same(before, fields):
            fields |= {"activate": activate, "discard_pending": discard_pending}
            function = await _explained(client.functions.create_version, before.id, fields)
        elif _changes_journal(before, fields):
            function = await client.functions.update(before.id, journal_days=fields["journal_days"])
        else:  # The server would see for itself that nothing changed, but only after an upload.
            function = before
        is_new = before is None or before.version != function.version
        lines = [f"{'Deployed' if is_new else 'Unchanged:'} {name}, version {function.version}."]
        if function.live_version != function.version:
            lines.append(f"Version {function.live_version} is the live one.")
        elif not (activate or before):
            lines.append("It is live, since it is the only one.")
        if before and _changes_journal(before, fields):
            lines.append(f"journal_days is now {function.journal_days}.")
        if not function.enabled:
            lines.append("The function is disabled.")
        lines += await _warnings(client, function)
    return "\n".join(lines)


def account_of_trial(deployment: Deployment) -> str:
    """Of an app that was deployed with --no-activate."""
    verb = "Stored" if deployment.applied else "Would store"
    lines = [f"{verb} {each.name}, version {each.fields[0].after}." for each in deployment.changes]
    lines += (f"Warning: {warning}" for warning in deployment.warnings)
    lines.append("The live app stays as it is. `greenroom replay` tries the new one on kept calls.")
    return "\n".join(lines)


async def activate_version(
    name: str, version: int, url: str, key: str | None, discard_pending: bool
) -> str:
    async with connect(url, key) as client:
        before = await require_function(client, name)
        await client.functions.update(
            before.id, live_version=version, discard_pending=discard_pending
        )
    was = "already" if version == before.live_version else f"now, in place of {before.live_version}"
    disabled = "" if before.enabled else "\nThe function is disabled."
    return f"Version {version} of {name} is live {was}.{disabled}"


def _changes_journal(function: Function, fields: JsonObject) -> bool:
    return fields.get("journal_days") not in (None, function.journal_days)


def _is_large_and_same(latest: Function, fields: Any) -> bool:
    if len(module := fields.get("module") or b"") < SMALL_MODULE_BYTES:
        return False
    unbounded = Limits(max_fuel=2**62, max_memory_bytes=2**62)
    return encode_sorted(latest.definition) == encode_sorted(define(fields, module, unbounded))


async def _explained(
    save: Callable[..., Awaitable[Function]], which: str, fields: JsonObject
) -> Function:
    if not (source := fields.get("source")):
        return await save(which, **fields)

    async def explain_the_wait() -> None:
        await trio.sleep(SILENT_SECONDS)
        click.echo("Waiting for the server. It prepares an interpreter at first use.", err=True)

    async with background() as nursery:
        nursery.start_soon(explain_the_wait)
        try:
            return await save(which, **fields)
        except GreenroomError as error:
            if error.code != "too_large":
                raise
            files = source["files"]
            largest = max(files, key=lambda name: len(files[name]))
            message = f"{error} The largest of the source's {len(files)} files is {largest}."
            raise GreenroomError(error.code, message, field="source") from None


async def _warnings(client: AsyncClient, function: Function) -> list[str]:
    lines = []
    for name in sorted(function.datastores):
        try:
            datastore = await client.datastores.get(name)
            schema, indexes = datastore.schema, datastore.indexes
        except GreenroomError as error:
            if error.code != "not_found":  # This key may not look.
                continue
            lines.append(f"It needs the datastore {name}, which POST /datastores can make.")
            schema, indexes = None, []
        lines += misspelt_queries(function.reads, name, schema)
        lines += unserved_queries(function.reads, name, indexes)
    return lines
