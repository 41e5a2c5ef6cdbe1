"""Commands that move a workspace out of a database and into one."""

from pathlib import Path
from typing import BinaryIO

import click

from greenroom.cli.options import database_option, limit_option, option

workspace_option = option(
    "--workspace",
    default="default",
    metavar="NAME|ID",
    help="A name in the account that `init` made, or the id of any account's workspace.",
)


@click.command()
@database_option
@workspace_option
@click.argument(
    "file", default="-", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)
def export(database: str, workspace: str, file: Path) -> None:
    """Write a whole workspace as JSON Lines, to FILE or standard output."""
    import trio

    from greenroom.cli.destination import destination
    from greenroom.cli.export_files import report, run_export
    from greenroom.storage.engine.opening import require_existing

    require_existing(database)
    with destination(file) as output:
        transfer = trio.run(run_export, database, workspace, output)
    report("Exported from", transfer)


@click.command("import")
@database_option
@workspace_option
@option("--keep-approvals", is_flag=True, help="Trust the file about what a person has approved.")
@option(
    "--without-timers", is_flag=True, help="Drop the schedules, and disable functions with a cron."
)
@limit_option
@click.argument("file", type=click.File("rb"))
def import_(
    database: str,
    workspace: str,
    keep_approvals: bool,
    without_timers: bool,
    limits: dict[str, int],
    file: BinaryIO,
) -> None:
    """Load an export from FILE (- is standard input) into a new or empty workspace."""
    import trio

    from greenroom.cli.export_files import report, run_import

    transfer = trio.run(
        run_import, database, workspace, file, limits, keep_approvals, without_timers
    )
    report("Imported into", transfer)


COMMANDS = [export, import_]
