"""The command line, in the test's own process."""

import json

from click.testing import CliRunner

from greenroom.cli import main


def command(*arguments, **settings):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **settings)


def report(*arguments, **settings):
    return json.loads(command("run", "--json", *arguments, **settings).stdout)
