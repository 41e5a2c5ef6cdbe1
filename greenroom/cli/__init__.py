"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import click

from greenroom.cli import (
    author_commands,
    deployment_commands,
    export_commands,
    journal_commands,
    loadtest_commands,
    record_commands,
    server_commands,
)
from greenroom.cli.client_command import typed_client
from greenroom.cli.dev.finding import finding_dev
from greenroom.cli.dev_command import dev
from greenroom.cli.mcp_command import mcp
from greenroom.cli.options import Commands
from greenroom.cli.secret_key_commands import secret_key
from greenroom.cli.sql_command import sql
from greenroom.cli.token_command import token


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="greenroom")
def main() -> None:
    """A backend of typed Python functions, in which each call is one transaction.

    Start an app with `new`, serve it on this machine with `dev`, and go live with `deploy`.
    """


for _command in (
    *author_commands.COMMANDS,
    *deployment_commands.COMMANDS,
    *record_commands.COMMANDS,
    *journal_commands.COMMANDS,
    *server_commands.COMMANDS,
    *export_commands.COMMANDS,
    dev,
    mcp,
    sql,
    typed_client,
    token,
):
    main.add_command(finding_dev(_command))
for _command in loadtest_commands.COMMANDS:  # Without --url, these bring their own database.
    main.add_command(_command)
main.add_command(secret_key)
