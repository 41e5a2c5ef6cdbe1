"""The official TypeScript MCP client, in both of its generations."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from tests.support.access import Issuer
from tests.support.awkward_schemas import OUTPUTS, PARAMETERS, register_outputs, register_parameters
from tests.support.checkouts import keys_in
from tests.support.marks import installs_a_client, sqlite_only

pytestmark = [sqlite_only, installs_a_client]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    for name in ("package.json", "call_every_tool.mjs"):
        shutil.copy(Path(__file__).with_name(name), folder)
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    return folder / "call_every_tool.mjs"


@pytest.mark.parametrize("generation", ["1", "2"])
async def test_it_lists_every_tool_and_takes_every_success(
    script, generation, runtime, url, keys, shop
):
    await register_parameters(shop)
    await register_outputs(shop)
    key = await Issuer(runtime, keys).key(verbs=["call"])
    done = await trio.run_process(
        ["node", script, f"{url}/mcp", generation],
        env=os.environ | {"GREENROOM_KEY": key.secret},
        capture_stdout=True,
    )
    seen = json.loads(done.stdout)

    assert len(seen) == len(PARAMETERS) + 2 * len(OUTPUTS)
    assert seen["function__any_of"]["isError"]
    assert "invalid_arguments" in seen["function__any_of"]["text"]
    for name, (_, result) in OUTPUTS.items():
        read, written = seen[f"function__read_{name}"], seen[f"function__write_{name}"]
        assert json.loads(read["text"]) == json.loads(written["text"])["result"] == result
        assert read["structuredContent"] == written["structuredContent"]["result"]
        assert [each["annotations"]["destructiveHint"] for each in (read, written)] == [False, True]
    assert await keys_in(shop, "orders") == sorted(OUTPUTS)
