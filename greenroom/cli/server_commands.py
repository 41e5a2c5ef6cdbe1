"""Commands for the operator of a database."""

import os
from typing import Any

import click

from greenroom.cli.options import (
    database_option,
    json_option,
    limit_option,
    model_options,
    option,
    webhook_allow_option,
)


@click.command()
@database_option
@option("--bind", default="127.0.0.1:8400", metavar="HOST:PORT", help="Where to listen.")
@option("--workers", default=1, type=click.IntRange(1, 256), help="Processes on that one port.")
@limit_option
@model_options
@option(
    "--retention-days",
    type=click.IntRange(1, 36_500),
    help="Delete audit and usage rows after this long.  [default: never]",
)
@webhook_allow_option
@option(
    "--trusted-proxy",
    multiple=True,
    metavar="ADDRESS|CIDR",
    help="Believe this proxy's X-Forwarded-For, as that of loopback is. May be repeated.",
)
@option("--open-signup", is_flag=True, help="Let anyone make an account.")
@option("--metrics-key", help="The bearer key for /metrics, which is closed without one.")
@option(
    "--metrics-functions",
    default=0,
    type=click.IntRange(0, 1000),
    metavar="COUNT",
    help="Name up to this many functions in /metrics, whichever workspace they are of.",
)
@option(
    "--log-level",
    default="info",
    type=click.Choice(["info", "warning", "error"], case_sensitive=False),
    help="At info, every request gets a line.",
)
def serve(bind: str, workers: int, open_signup: bool, **settings: Any) -> None:
    """Migrate the database and serve the API."""
    from greenroom.actors.environment import Environment
    from greenroom.cli.serving import run_server

    environment = click.get_current_context().ensure_object(Environment)
    run_server(bind, workers, open_signup, settings, environment)


@click.command()
@database_option
@option("--email", default="admin@localhost", help="The account's login.")
@json_option
def init(database: str, email: str, as_json: bool) -> None:
    """Make an account, a workspace and its first keys."""
    import trio

    from greenroom.actors.runtime import open_without_models
    from greenroom.runtime.access.accounts import FirstKeys
    from greenroom.runtime.documents import as_text
    from greenroom.runtime.effects.secrets import KEY_VARIABLE, new_secret_key

    async def make() -> FirstKeys:
        async with open_without_models(database) as runtime:
            return await runtime.init(email)

    keys = trio.run(make)
    if as_json:
        return click.echo(as_text(keys))
    return click.echo(
        "Keep these now. They are stored only as hashes.\n\n"
        f"  Login       {keys.email}\n"
        f"  Password    {keys.password}\n"
        f"  Workspace   {keys.workspace_id} (default)\n"
        f"  Master key  {keys.master_key}\n"
        f"  Admin key   {keys.api_key}\n\n"
        "Start every server with this key, and keep it with your backups. It encrypts secrets.\n\n"
        f"export {KEY_VARIABLE}={os.environ.get(KEY_VARIABLE) or new_secret_key()}\n\n"
        "Commands and clients take the admin key from here.\n\n"
        f"export GREENROOM_KEY={keys.api_key}"
    )


@click.command("reset-password")
@database_option
@option("--email", required=True, metavar="ADDRESS", help="The account's login.")
def reset_password(database: str, email: str) -> None:
    """Print a new password for an account, and end its logins."""
    import trio

    from greenroom.actors.runtime import open_without_models
    from greenroom.storage.engine.opening import require_existing

    async def reset() -> str:
        async with open_without_models(database) as runtime:
            return await runtime.reset_password(email)

    require_existing(database)
    click.echo(trio.run(reset))


@click.command()
@database_option
@json_option
def check(database: str, as_json: bool) -> None:
    """Say whether Greenroom can run on a database. Changes nothing."""
    import trio

    from greenroom.actors.core import ROUTINES
    from greenroom.actors.environment import secrets_in_environment
    from greenroom.runtime.documents import as_text
    from greenroom.sandbox import lists_written_pages
    from greenroom.storage.effects.secrets import about_secrets
    from greenroom.storage.engine.checkup import check_database
    from greenroom.storage.engine.database import Transaction
    from greenroom.storage.engine.findings import Finding
    from greenroom.storage.transactions.checkup import about_versions

    secrets = secrets_in_environment()

    async def about_contents(snapshot: Transaction) -> list[Finding]:
        return [*await about_versions(snapshot), await about_secrets(snapshot, secrets)]

    findings = trio.run(check_database, database, ROUTINES, about_contents)
    reset = "only the pages that it wrote"
    if not lists_written_pages():
        reset = "all of the memory, which is slower: this system lists no written pages"
    findings.append(Finding("interpreters", f"each run is undone by copying back {reset}"))
    can_run = all(finding.status != "problem" for finding in findings)
    if as_json:
        click.echo(as_text({"can_run": can_run, "findings": findings}))
    else:
        for finding in findings:
            click.echo(f"{finding.status:9}{finding.name.replace('_', ' '):13}{finding.text}")
            if finding.cure:
                click.echo(f"{'':22}{finding.cure}")
        click.echo(f"Greenroom {'can' if can_run else 'cannot'} run on this database.")
    if not can_run:
        raise SystemExit(1)


COMMANDS = [serve, init, check, reset_password]
