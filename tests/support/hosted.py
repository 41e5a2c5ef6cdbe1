import json

import pytest
from click.testing import CliRunner

from greenroom import GreenroomError
from greenroom.cli import main
from greenroom.storage.engine.opening import open_database
from greenroom.storage.engine.statements import Statement


async def refusal(url, environment=None):
    with pytest.raises(GreenroomError) as raised:
        async with open_database(url, environment):
            pass
    return raised.value.message


async def value(reader, text):
    return await reader.value(Statement("a test's", text)())


async def shown(url, *names):
    """The settings that a lone statement and a transaction run under, which must be the same."""
    text = "SELECT " + " || ',' || ".join(f"current_setting('{name}')" for name in names)
    async with open_database(url) as database, database.transaction() as transaction:
        assert await value(database, text) == await value(transaction, text)
        return (await value(database, text)).split(",")


def check(url):
    """What `greenroom check` found, by name, and whether it exited with 0."""
    done = CliRunner().invoke(main, ["check", "--json", "--database", url], catch_exceptions=False)
    report = json.loads(done.stdout)
    assert done.exit_code == (0 if report["can_run"] else 1)
    return {finding["name"]: finding for finding in report["findings"]}, report["can_run"]
