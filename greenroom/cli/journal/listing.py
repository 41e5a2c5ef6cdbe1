"""`greenroom calls`."""

from contextlib import aclosing
from datetime import datetime

import click
import trio

from greenroom.cli.client import connect, each, require_function
from greenroom.cli.terminal import harmless
from greenroom.client import AsyncClient
from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.errors import invalid
from greenroom.runtime.transactions.functions import Function
from greenroom.runtime.transactions.journal import CallSummary

POLL_SECONDS = 1
# A call is listed at the time of its arrival, but only once it has committed. So each poll looks
# back this far from the newest that it has seen.
LATE_MS = 15_000

_ROW = "{:<31}  {:<19}  {:<20}  {:<18}  {:>6}  {}"


async def list_calls(
    url: str, key: str | None, filters: JsonObject, most: int, follow: bool, as_json: bool
) -> None:
    def show(calls: list[CallSummary]) -> None:
        for call in calls:
            click.echo(as_text(call) if as_json else _row(call))

    filters = {name: value for name, value in filters.items() if value is not None}
    async with connect(url, key) as client:
        if name := filters.get("function"):
            require_journal(await require_function(client, name))
        found = await _latest(client, filters, most)
        if not as_json and (found or follow):
            click.secho(
                _ROW.format("Call", "At", "Function", "Outcome", "ms", "Subject"), bold=True
            )
        if not follow:
            return show(found) if found else click.echo("No kept call matches.", err=True)
        show(found[::-1])
        oldest = _place(found[-1]) if len(found) == most else (0, "")  # Older ones were left out.
        while True:
            await trio.sleep(POLL_SECONDS)
            seen = set(map(_place, found))
            if found:
                filters["since"] = max(filters.get("since", 0), found[0].at - LATE_MS)
            found = await _latest(client, filters)
            show([c for c in found[::-1] if _place(c) > oldest and _place(c) not in seen])


def require_journal(function: Function) -> None:
    if function.app and not function.journal_days:
        raise invalid("function", "The app keeps no calls. Deploy it with App(journal_days=7).")
    if not function.journal_days:
        raise invalid(
            "function",
            f"{function.name} keeps no calls. Put journal_days = 7 in its manifest, and deploy it. "
            f"GET /audit?name={function.name}&outcome=failed has the reasons of earlier failures.",
        )


def local_time(at: int) -> str:
    return f"{datetime.fromtimestamp(at / 1000):%Y-%m-%d %H:%M:%S}"


async def _latest(
    client: AsyncClient, filters: JsonObject, most: int | None = None
) -> list[CallSummary]:
    found = []
    async with aclosing(each(client.calls.list, **filters)) as calls:
        async for call in calls:
            found.append(call)
            if len(found) == most:
                break
    return found


def _place(call: CallSummary) -> tuple[int, str]:
    return call.at, call.id


def _row(call: CallSummary) -> str:
    function, outcome = f"{call.function} v{call.version}", call.error_code or "succeeded"
    cells = (local_time(call.at), function, outcome, call.duration_ms, call.subject or "")
    return harmless(_ROW.format(call.id, *cells).rstrip())
