"""How the commands show a function's own no."""

import pytest

from tests.support.commands import command, report
from tests.support.sources import register_source, source_in

MAIN = "export default (call) => call.arguments.fail ? null.a : call.refuse('%s', 'None is left.');"


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


async def test_a_refusal_is_listed_apart_and_shown_with_its_code(shop, remote, tmp_path):
    first, second = (source_in("javascript", MAIN % code) for code in ("sold_out", "gone"))
    function = await register_source(shop, "sell", first, journal_days=7)
    refused = await shop.call("function__sell")
    failed = await shop.call("function__sell", {"fail": True})

    for flags, expected in (
        (["--failed"], {failed.id}),
        (["--refused"], {refused.id}),
        (["--failed", "--refused"], {failed.id, refused.id}),
    ):
        _, *rows = (await remote("calls", *flags)).stdout.splitlines()
        assert {row.split()[0] for row in rows} == expected

    called = await remote("call", "sell")
    assert called.exit_code == 1 and "refused (sold_out): None is left." in called.stderr
    (script := tmp_path / "main.js").write_text(MAIN % "sold_out")
    ran = command("run", script, "{}")
    assert ran.exit_code == 1 and "sold_out: None is left." in ran.stdout
    assert "Refused" in ran.stdout and "Failed" not in ran.stdout
    assert report(script, "{}")["refusal"] == {"code": "sold_out", "message": "None is left."}

    fields = {"description": "Sells.", "parameters": {"type": "object"}}
    await shop.functions.create_version(function.id, source=second, **fields)
    shown = (await remote("replay", "sell")).stdout
    assert "-refused (sold_out): None is left.\n+refused (gone): None is left." in shown
