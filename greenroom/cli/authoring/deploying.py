"""Bringing a server's function in line with a manifest."""

import base64
from contextlib import suppress
from typing import Any

import click
import trio
from msgspec import convert

from greenroom.cli.client import PREPARING_SECONDS, Client, connect
from greenroom.runtime.documents import JsonObject, encode_sorted
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.functions import Function, define
from greenroom.runtime.transactions.queries.advice import unserved_queries
from greenroom.storage.engine.waiting import background

SILENT_SECONDS = 5


async def deploy_function(
    manifest: JsonObject, url: str, key: str | None, activate: bool = True
) -> str:
    """Says what happened."""
    fields = dict(manifest)
    name, module = fields.pop("name"), fields.pop("module", None)
    async with connect(url, key) as client:
        before = await client.find_function(name)
        path = f"/functions/{before.id}/versions" if before else "/functions"
        body = fields | ({"activate": activate} if before else {"name": name})
        if module is None:
            answer = await _send_source(client, path, body)
        else:
            answer = await _send_inline(client, path, body, module)
            # The server would see for itself that nothing changed, but only after an upload.
            if answer is None and (before is None or _differs(before, fields, module)):
                answer = await _send_as_file(client, path, body, module)
            elif answer is None and before and _changes_journal(before, fields):
                change = {"journal_days": fields["journal_days"]}
                answer = await client.ask("PATCH", f"/functions/{before.id}", change)
        function = convert(answer, Function) if answer else before
        assert function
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


async def activate_version(name: str, version: int, url: str, key: str | None) -> str:
    async with connect(url, key) as client:
        before = await client.require_function(name)
        await client.ask("PATCH", f"/functions/{before.id}", {"live_version": version})
    was = "already" if version == before.live_version else f"now, in place of {before.live_version}"
    disabled = "" if before.enabled else "\nThe function is disabled."
    return f"Version {version} of {name} is live {was}.{disabled}"


def _changes_journal(function: Function, fields: JsonObject) -> bool:
    return fields.get("journal_days") not in (None, function.journal_days)


def _differs(latest: Function, fields: Any, module: bytes) -> bool:
    unbounded = Limits(max_fuel=2**62, max_memory_bytes=2**62)
    return encode_sorted(latest.definition) != encode_sorted(define(fields, module, unbounded))


async def _send_source(client: Client, path: str, body: JsonObject) -> Any:
    async def explain_the_wait() -> None:
        await trio.sleep(SILENT_SECONDS)
        click.echo("Waiting for the server. It prepares an interpreter at first use.", err=True)

    async with background() as nursery:
        nursery.start_soon(explain_the_wait)
        try:
            return await client.ask("POST", path, body, timeout=PREPARING_SECONDS)
        except GreenroomError as error:
            if error.code != "too_large":
                raise
            files = body["source"]["files"]
            largest = max(files, key=lambda name: len(files[name]))
            message = f"{error} The largest of the source's {len(files)} files is {largest}."
            raise GreenroomError(error.code, message, field="source") from None


async def _send_inline(client: Client, path: str, body: JsonObject, module: bytes) -> Any:
    """None if the module is too large for that."""
    if len(text := base64.b64encode(module).decode()) < Limits().body_bytes:
        try:
            return await client.ask("POST", path, body | {"module": text})
        except GreenroomError as error:
            if error.code != "too_large":
                raise
    return None


async def _send_as_file(client: Client, path: str, body: JsonObject, module: bytes) -> Any:
    file = await client.ask("POST", "/files", files={"file": ("module.wasm", module)})
    try:
        return await client.ask("POST", path, body | {"module_file_id": file["id"]})
    finally:
        with suppress(GreenroomError):  # A version keeps its own copy.
            await client.ask("DELETE", f"/files/{file['id']}")


async def _warnings(client: Client, function: Function) -> list[str]:
    lines = []
    for name in sorted(function.datastores):
        try:
            indexes = (await client.ask("GET", f"/datastores/{name}")).get("indexes", [])
        except GreenroomError as error:
            if error.code != "not_found":  # This key may not look.
                continue
            lines.append(f"It needs the datastore {name}, which POST /datastores can make.")
            indexes = []
        lines += unserved_queries(function.reads, name, indexes)
    return lines
