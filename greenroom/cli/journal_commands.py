"""Commands for finding out why a call failed, and for putting a fix in service."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import Any

import click

from greenroom.cli.author_commands import discard_option, url_option
from greenroom.cli.options import F, json_option, key_option, option


def _as_millis(_: click.Context, parameter: click.Parameter, given: str | None) -> int | None:
    if given is None or (given.isascii() and given.isdigit() and len(given) == 13):
        return None if given is None else int(given)
    try:
        if ":" in given[:3]:
            moment = datetime.combine(date.today(), time.fromisoformat(given.zfill(5)))
        else:
            moment = datetime.fromisoformat(given)
        rest = _length_ms(given) - 1 if parameter.name == "until" else 0
        return round(moment.timestamp() * 1000) + rest
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{given!r} is no time such as 14:05 or 2027-01-15T14:05"
        ) from None


def _length_ms(given: str) -> int:
    """Of the day, minute or second that it names. A call at 14:05:36 was made "at 14:05"."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", given):
        return 86_400_000
    clock = re.search(r"(?:^|[T ])\d\d?:\d\d(:\d\d)?(?:$|[Z+-])", given)
    return 1 if not clock else 1000 if clock[1] else 60_000


def _time_option(flag: str) -> Callable[[F], F]:
    words = "14:05 for today, or 2027-01-15T14:05. Local time, unless it has an offset."
    return option(flag, metavar="TIME", callback=_as_millis, help=words)


@click.command()
@click.argument("function", required=False)
@option("--failed", is_flag=True, help="Only those that failed. A refusal is no failure.")
@option("--refused", is_flag=True, help="Only those that the function refused.")
@option("--subject", metavar="ID", help="Only this person's.")
@_time_option("--since")
@_time_option("--until")
@click.option("--limit", "most", default=50, type=click.IntRange(1), help="The latest so many.")
@option("--follow", is_flag=True, help="Go on with new calls as they come, oldest first.")
@url_option
@key_option
@json_option
def calls(
    failed: bool,
    refused: bool,
    follow: bool,
    url: str,
    key: str | None,
    most: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the calls in the journal, newest first. With --json, one on each line."""
    import trio

    from greenroom.cli.journal.listing import list_calls

    if follow and filters["until"]:
        raise click.UsageError("Give --follow or --until, not both.")
    if failed or refused:
        filters |= {"status": "failed", "refused": None if failed and refused else refused}
    trio.run(list_calls, url, key, filters, most, follow, as_json)


@click.command()
@click.argument("function", required=False)
@click.option("--version", type=click.IntRange(1), help="The one to try. By default the latest.")
@click.option("--limit", default=200, type=click.IntRange(1, 1000), help="The latest so many.")
@_time_option("--since")
@url_option
@key_option
@json_option
def replay(function: str | None, url: str, key: str | None, as_json: bool, **fields: Any) -> None:
    """Run a function's kept calls on a version, and show what differs. Nothing is written.

    Without FUNCTION it tries each function whose latest version is not live, as after
    `deploy --no-activate`. It exits 1 if anything differs.
    """
    import trio

    from greenroom.cli.journal.replaying import replay_function, replay_waiting

    if function:
        different = trio.run(replay_function, url, key, function, fields, as_json)
    elif fields["version"]:
        raise click.UsageError("--version needs a FUNCTION.")
    else:
        different = trio.run(replay_waiting, url, key, fields, as_json)
    raise SystemExit(1 if different else 0)


@click.command()
@click.argument("function")
@click.argument("version", type=click.IntRange(1))
@url_option
@key_option
@discard_option
def activate(function: str, version: int, url: str, key: str | None, discard_pending: bool) -> None:
    """Make a version the live one, whether it is newer or older."""
    import trio

    from greenroom.cli.authoring.deploying import activate_version

    click.echo(trio.run(activate_version, function, version, url, key, discard_pending))


COMMANDS = [calls, replay, activate]
