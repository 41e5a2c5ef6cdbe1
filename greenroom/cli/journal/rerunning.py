"""`greenroom run --call`: a server's kept call, on the code that is here."""

import re
from contextlib import aclosing, closing
from pathlib import Path

import trio

from greenroom.cli.authoring.app_rehearsal import AppRehearsal, project_with_app
from greenroom.cli.authoring.inputs import read_function
from greenroom.cli.authoring.rehearsal import Rehearsal, Report
from greenroom.cli.client import connect, each, require_function
from greenroom.cli.journal.listing import local_time
from greenroom.cli.terminal import echo_parts
from greenroom.runtime.calls.replay import NotRecorded
from greenroom.runtime.documents import as_text, printable
from greenroom.runtime.errors import invalid, not_found
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.functions import Function
from greenroom.runtime.transactions.journal import KeptCall


def run_kept_call(
    target: Path, call_id: str, url: str, key: str | None, limits: dict[str, int]
) -> Report:
    project, chosen = project_with_app(target), Limits.with_changes(limits)
    manifest = {} if project else read_function(target)
    call, first = trio.run(_fetch, call_id, url, key)
    name = (target.name or call.function) if project else manifest["name"]
    if call.function != name:
        raise invalid("call", f"That is a call of {call.function}, and this is {name}.")
    outcome = f"{call.error_code}: {call.text}" if call.error_code else "succeeded"
    outcome = call.refusal.summary if call.refusal else outcome
    story = f"version {call.version}, at {local_time(call.at)}\n{outcome}"
    echo_parts({"On the server": story, "Arguments": as_text(call.arguments)}, err=True)
    rehearsal = AppRehearsal(project, name, chosen) if project else Rehearsal(manifest, chosen)
    with closing(rehearsal):
        try:
            return rehearsal.on_kept_call(call, first)
        except NotRecorded as unknown:
            cause = "has no kept input" if call.input is None else "did not read the same"
            message = f"This code needs {unknown.args[0]}, and the call {cause}."
            cure = "To try it, leave out --call, and give the arguments and --records FILE."
            raise invalid("call", f"{message} {cure}") from None


async def _fetch(call_id: str, url: str, key: str | None) -> tuple[KeptCall, Function]:
    """The call, and the version that made it."""
    if not re.fullmatch(r"call_\w+", call_id):
        raise invalid("call", f"{printable(call_id)!r} is no call's id. See `greenroom calls`.")
    async with connect(url, key) as client:
        call = await client.calls.get(call_id)
        function = await require_function(client, call.function)
        async with aclosing(each(client.functions.versions, function.id)) as versions:
            async for version in versions:
                if version.version == call.version:
                    return call, version
    raise not_found("version of a function")
