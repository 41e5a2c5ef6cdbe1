"""`check_formats`, `show_operations`, `result` over HTTP, and how options are kept."""

import json

import pytest

from greenroom import read_manifest
from greenroom.runtime.schemas import Schema
from greenroom.testing import open_scratch
from tests.support.functions import add_version, register, relay
from tests.support.furnishing import lines_of, load, written
from tests.support.guests import answering, echo, exiting
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http
from tests.support.refusals import refused
from tests.support.releases.stored import RELEASES, restore
from tests.support.remembering import opened
from tests.support.servers import run_command

DAY = {"type": "object", "properties": {"day": {"format": "date"}}}
OPTIONS = {
    "time_zone": "Europe/Oslo",
    "check_formats": True,
    "show_operations": False,
    "internal": True,
}

# For each format, what fits it and what does not.
FORMATS = {
    "date": (
        ["2027-01-05", "2028-02-29"],
        ["2027-1-5", "2027-02-29", "20270105", "2027-W01-2", "２０２７-01-05", "0000-01-01"],
    ),
    "date-time": (
        ["2027-01-05T14:30:00Z", "2027-01-05t14:30:00.123456789-04:30"],
        ["2027-01-05", "2027-01-05T14:30:00", "2027-01-05 14:30:00Z", "2027-02-30T14:30:00Z"],
    ),
    "time": (
        ["14:30:00Z", "00:00:00.5+01:00"],
        ["14:30", "14:30:00", "24:00:00Z", "14:30:00+24:00", "14:30:00.Z"],
    ),
    "email": (
        ["a.b+c@example.com", '"a @b"@example.com', "a@[127.0.0.1]", "a@[IPv6:::1]"],
        ["a", "@b.c", "a@", "a..b@c.d", ".a@b.c", "a b@c.d", "a@-b.c", "a@b-.c", "a@[1.2.3.400]"],
    ),
    "uuid": (
        ["123e4567-e89b-42d3-A456-426614174000"],
        ["123e4567e89b42d3a456426614174000", "{123e4567-e89b-42d3-a456-426614174000}"],
    ),
    "uri": (
        ["https://u:p@example.com:8/a%20b?c=/d#e", "urn:a:b", "file:///a", "x://[::1]", "a:b@c"],
        ["/a", "example.com", "a://b c", "a://b/%2", "a://b:c/", "a://[:::]", "a:b#c#d", "a:é"],
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_takes_what_its_standard_does(name):
    schema, (good, bad) = Schema({"format": name}, check_formats=True), FORMATS[name]
    assert [value for value in (*good, 5, None) if schema.violation(value)] == []
    for text in (*bad, "", f"{good[0]}\n", "a://" + "a:" * 200_000 + " "):
        assert f"is not a valid {name}, such as" in (schema.violation(text) or ""), text
    assert schema.violation(schema.violation("").rpartition("such as ")[2]) is None


def test_formats_are_checked_under_any_draft_and_unknown_ones_never():
    inner = {"$schema": "http://json-schema.org/draft-07/schema#", "format": "date"}
    document = {"$defs": {"day": inner}, "items": {"$ref": "#/$defs/day"}}
    assert Schema(document, check_formats=True).violation(["2027-1-5"])
    assert Schema(document).violation(["2027-1-5"]) is None
    assert Schema({"format": "colour"}, check_formats=True).violation("?") is None


async def test_a_version_checks_formats_only_if_it_asks(local_shop):
    async def outcomes():
        days = ("2027-01-05", "2027-1-5")
        return [(await local_shop.call("function__f", {"day": day})).error_code for day in days]

    function = await register(local_shop, "f", relay(), parameters=DAY, output_schema=DAY)
    assert await outcomes() == [None, None]
    await add_version(local_shop, function, relay(), parameters=DAY, check_formats=True)
    assert await outcomes() == [None, "invalid_arguments"]
    await add_version(local_shop, function, relay(), output_schema=DAY, check_formats=True)
    assert await outcomes() == [None, "invalid_output"]


async def test_a_datastore_checks_formats_only_if_it_asks(shop):
    put = {"op": "put", "datastore": "days", "key": "k", "data": {"day": "2027-1-5"}}
    await register(shop, "f", answering({"result": {}, "operations": [put]}), writes=["days"])
    assert (await shop.datastores.create("days", schema=DAY)).check_formats is False
    await shop.datastores.batch([put])
    await shop.records.delete("days", "k")
    await shop.datastores.update("days", check_formats=True)
    assert (await shop.datastores.update("days", description="d")).check_formats is True
    with refused("validation_error", "data", "not a valid date"):
        await shop.records.put("days", "k", put["data"])
    assert (await shop.call("function__f")).error_code == "executor_failed"
    assert (await shop.datastores.update("days", check_formats=None)).check_formats is False
    assert (await shop.call("function__f")).error_code is None


async def register_quiet(shop):
    await shop.datastores.create("orders")
    put = {"op": "put", "datastore": "orders", "key": "secret", "data": {}, "if_absent": True}
    module = answering({"result": {"n": 1}, "operations": [put]})
    await register(shop, "f", module, writes=["orders"], show_operations=False)


async def test_hidden_operations_show_in_no_answer_replay_or_failure(shop):
    await register_quiet(shop)
    for request in ({"dry_run": True}, {"idempotency_key": "k"}, {"idempotency_key": "k"}):
        call = await shop.call("function__f", **request)
        assert (call.text, call.result) == ('{"result":{"n":1}}', {"n": 1})
    assert call.idempotent_replay and (await shop.records.get("orders", "secret")).revision == 1
    failed = await shop.call("function__f")
    assert "already exists" in failed.text and "secret" not in failed.text


@sqlite_only
async def test_hidden_operations_fit_what_mcp_declares(url, keys, shop):
    await register_quiet(shop)
    await register(shop, "pure", answering({"n": 1}), show_operations=False)
    async with over_http(url, keys.api_key) as session:
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        for name in ("function__f", "function__pure"):
            assert tools[name].output_schema["required"] == ["result"]
            assert (await session.call_tool(name, {})).structured_content == {"result": {"n": 1}}


@sqlite_only
async def test_an_answer_over_http_has_its_result(api, shop):
    await register_quiet(shop)
    await register(shop, "pure", answering({"result": 2**70}))
    await register(shop, "writes", answering({"result": {"n": 2}}), writes=["orders"])
    await register(shop, "broken", exiting(1))
    results = {"f": {"n": 1}, "pure": {"result": 2**70}, "writes": {"n": 2}, "broken": None}
    calls = [{"name": f"function__{name}", "idempotency_key": name} for name in results]
    answers = (await api.post("/tools/calls", json={"calls": calls})).json()["data"]
    assert [answer["result"] for answer in answers] == [*results.values()]
    for name, result in results.items():
        again = await api.post(f"/tools/function__{name}/call", json={"idempotency_key": name})
        assert (again.json()["object"], again.json()["result"]) == ("tool_call", result)


@sqlite_only
@pytest.mark.parametrize("fields", [{}, {"context": ["today"]}, {"time_zone": "CET"}, OPTIONS])
async def test_an_export_keeps_options(runtime, shop, fields):
    function = await register(shop, "f", echo(), **fields)
    export = await written(runtime.export_workspace, "default")
    assert lines_of(export, "header")[0]["version"] == 3
    await load(runtime, export, "copy")
    (copy,) = (await (await runtime.workspace("copy")).functions.list()).data
    assert copy.definition == function.definition


async def test_an_export_keeps_a_datastores_check_of_formats(runtime, shop):
    await shop.datastores.create("days", schema=DAY, check_formats=True)
    export = await written(runtime.export_workspace, "default")
    await load(runtime, export, "copy")
    assert (await (await runtime.workspace("copy")).datastores.get("days")).check_formats is True


async def test_a_definition_that_the_first_release_stored_is_unchanged(sqlite_url):
    export = restore(RELEASES[0], sqlite_url)["export"].encode()
    modules = {line["sha256"]: line["content"] for line in lines_of(export, "module")}
    latest = lines_of(export, "function_version")[-1]
    module = modules[latest["module_sha256"]]
    fields = {
        name: latest[name]
        for name in latest.keys() - {"type", "id", "version", "created_at", "module_sha256"}
    }
    async with opened(sqlite_url) as runtime:
        functions = (await runtime.workspace()).functions
        again = await functions.create_version(latest["id"], module=module, **fields)
        assert again.version == latest["version"]


def write_manifest(folder, above="", below=""):
    (folder / "f.wasm").write_bytes(echo())
    table = '[parameters]\ntype = "object"\nproperties.day.format = "date"'
    (folder / "function.toml").write_text(
        f'name = "f"\ndescription = "d"\n{above}\n{table}\n{below}'
    )


async def test_a_manifests_options_hold_in_run_and_in_a_scratch_runtime(tmp_path):
    options = [f"{name} = {json.dumps(value)}" for name, value in OPTIONS.items()]
    write_manifest(tmp_path, "\n".join([*options, 'context = ["today", "call_id"]']))
    report = json.loads((await run_command("run", tmp_path, "{}", "--json")).stdout)
    assert report["output"]["context"].keys() == {"today", "call_id"}
    assert "not a valid date" in (await run_command("run", tmp_path, '{"day": "5"}')).stdout
    async with open_scratch(tmp_path) as scratch:
        call = await scratch.admin.call("function__f")
        assert call.result["context"]["call_id"] == call.id
        with refused("validation_error", "name"):
            await (await scratch.caller()).call("function__f")


def test_an_option_that_has_slipped_into_a_schema_is_refused(tmp_path):
    for line in ("internal = true", "show_operations = false", 'time_zone = "CET"'):
        write_manifest(tmp_path, "", line)
        with refused("validation_error", saying="is inside a schema"):
            read_manifest(tmp_path)
    write_manifest(tmp_path, "check_formats = true", "properties.internal = true")
    assert read_manifest(tmp_path)["parameters"]["properties"]["internal"] is True
