"""`greenroom run` gives a function time and randomness as the server does."""

import json

import pytest

MANIFEST = """
name = "token"
description = "Makes a token."
source = "main.py"
context = ["random", "now"]
journal_days = 1
parameters = {type = "object"}
"""
CODE = """
import secrets, time

def run(call):
    return {"token": secrets.token_hex(), "at": time.time_ns() // 10**6}
"""


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


async def test_a_kept_call_runs_with_its_own_seed_and_others_with_new_ones(shop, remote, tmp_path):
    (folder := tmp_path / "token").mkdir()
    (folder / "function.toml").write_text(MANIFEST)
    (folder / "main.py").write_text(CODE)
    deployed = await remote("deploy", folder)
    assert deployed.exit_code == 0, deployed.stderr
    call = await shop.call("function__token")

    async def output(*arguments):
        return json.loads((await remote("run", folder, *arguments, "--json")).stdout)["output"]

    assert await output("--call", call.id) == call.result
    document = tmp_path / "document.json"
    document.write_text(json.dumps({"arguments": {}, "context": {"now": 5000}}))
    first, second = await output("{}"), await output("--input", document)
    assert len({first["token"], second["token"], call.result["token"]}) == 3
    assert first["at"] >= call.result["at"] and second["at"] == 5000
