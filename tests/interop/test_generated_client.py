"""A client made by openapi-python-client from the server's own document."""

import json
import subprocess
import sys
import venv

import pytest
import trio

from tests.support.awkward_schemas import objects_in
from tests.support.marks import installs_a_client, sqlite_only

pytestmark = sqlite_only

PROGRAM = """
import sys
from generated import AuthenticatedClient
from generated.api.tools import tools_list
from generated.api.workspace import export_authorize

client = AuthenticatedClient(*sys.argv[1:])
print(tools_list.sync(client=client).data[0]["name"])
print(export_authorize.sync(client=client).payload.readline().decode())
"""


@pytest.fixture
def python(tmp_path):
    """An environment of its own, since the generator's dependencies conflict with ours."""
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    install = ["pip", "--python", python, "install", "--quiet", "openapi-python-client==0.29.1"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return python


@installs_a_client
async def test_every_route_is_generated_without_a_warning(python, url, api, keys, tmp_path):
    document = (await api.get("/openapi.json")).json()
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.json").write_text('{"post_hooks": []}')  # Which only format the code.
    command = [python, "-m", "openapi_python_client", "generate", "--fail-on-warning"]
    command += ["--path=openapi.json", "--config=config.json", "--meta=none"]
    await trio.run_process([*command, "--output-path=generated"], cwd=tmp_path)

    modules = list(tmp_path.glob("generated/api/*/[!_]*.py"))
    assert len(modules) == sum(map(len, document["paths"].values()))
    done = await trio.run_process(
        [python, "-c", PROGRAM, url, keys.api_key], cwd=tmp_path, capture_stdout=True
    )
    tool, header = done.stdout.decode().strip().splitlines()
    assert (tool, json.loads(header)["type"]) == ("memory__add", "header")


async def test_the_document_repeats_no_title_and_has_no_array_without_items(api):
    document = (await api.get("/openapi.json")).json()
    titles = [schema["title"] for schema in document["components"]["schemas"].values()]
    assert len(set(titles)) == len(titles)
    arrays = [part for part in objects_in(document) if part.get("type") == "array"]
    assert arrays and all("items" in array for array in arrays)


async def test_an_export_has_the_type_that_is_asked_for(api):
    for accept, expected in (("*/*", "application/x-ndjson"), ("application/octet-stream",) * 2):
        answer = await api.post("/api/v2/workspace/export", headers={"accept": accept})
        assert answer.headers["content-type"] == expected
