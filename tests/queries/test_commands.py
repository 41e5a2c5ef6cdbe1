"""Queries in `greenroom run`, `greenroom deploy` and `greenroom.testing`."""

import json

import pytest

from greenroom.testing import open_scratch
from tests.support import guests
from tests.support.servers import run_command

MANIFEST = """
name = "cheap"
description = "The cheapest mugs."
module = "puppet.wasm"
parameters = { type = "object" }

[[reads]]
kind = "query"
as = "mugs"
datastore = "products"
where = { kind = { eq = "'mug'" }, cents = { lt = "arguments.below" } }
order = "-cents"
limit = 2
count = true

[[reads]]
kind = "query"
as = "first"
datastore = "products"
limit = 1
"""
PRODUCTS = {f"p{n}": {"kind": ["mug", "pot"][n % 2], "cents": 100 * n} for n in range(600)}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def project(tmp_path):
    (tmp_path / "function.toml").write_text(MANIFEST)
    (tmp_path / "puppet.wasm").write_bytes(guests.puppet())
    (tmp_path / "records.json").write_text(json.dumps({"products": PRODUCTS}))
    return tmp_path


async def test_run_and_a_scratch_runtime_query_the_fixtures(project):
    ran = await run_command("run", project, '{"below": 1000}', "--json")
    report = json.loads(ran.stdout)
    assert report["reads"] == ["mugs: products/p8", "mugs: products/p6", "first: products/p0"]
    assert report["output"]["reads"]["mugs"]["count"] == 5
    few = {key: PRODUCTS[key] for key in ("p6", "p7", "p8")}
    async with open_scratch(project, records={"products": few}) as scratch:
        call = await scratch.admin.call("function__cheap", {"below": 1000})
    assert [each["key"] for each in call.result["reads"]["mugs"]["records"]] == ["p8", "p6"]


async def test_deploy_warns_of_a_query_that_no_index_serves(project, shop, url, keys, monkeypatch):
    monkeypatch.setenv("GREENROOM_KEY", keys.api_key)
    index = {"fields": ["kind", "cents"]}
    await shop.datastores.create("products", indexes=[{"words": "title"}])
    assert (await run_command("deploy", project, "--url", url)).stdout.splitlines()[1:] == [
        f"Warning: no index serves the query 'mugs'. Add {json.dumps(index)} to the indexes of "
        "'products'."
    ]
    await shop.datastores.update("products", indexes=[index])
    again = await run_command("deploy", project, "--url", url)
    assert again.stdout == "Unchanged: cheap, version 1.\n"
