"""The official MCP client, over both transports, in the current and the previous revision."""

import jsonschema
import pytest
from mcp import MCPError
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS

from tests.support.access import Issuer
from tests.support.checkouts import keys_in, register, stock_shop
from tests.support.guests import answering, echo, exiting
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http, over_stdio
from tests.support.servers import client

*_, PREVIOUS, CURRENT = KNOWN_PROTOCOL_VERSIONS

pytestmark = sqlite_only


@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_a_client_lists_what_its_key_may_have_and_checks_out(
    connect, runtime, url, keys, shop
):
    await stock_shop(shop, carts=2, mugs=5)
    await register(shop, "payroll", answering({}))
    await register(shop, "broken", exiting(3))
    rule = {"effect": "deny", "resource": "tool", "pattern": "function__payroll"}
    key = await Issuer(runtime, keys).key(verbs=["tooling", "datastores"], policy=[rule])

    for number, (mode, revision) in enumerate([("auto", CURRENT), ("legacy", PREVIOUS)]):
        async with connect(url, key.secret, mode) as session:
            assert session.protocol_version == revision
            broken, checkout = (await session.list_tools()).tools
            assert (broken.name, checkout.name) == ("function__broken", "function__checkout")
            assert broken.annotations.read_only_hint and not checkout.annotations.read_only_hint

            once = {"greenroom/idempotency-key": mode}
            order = await session.call_tool(checkout.name, {"cart": f"k-{number}"}, meta=once)
            again = await session.call_tool(checkout.name, {"cart": f"k-{number}"}, meta=once)
            jsonschema.validate(order.structured_content, checkout.output_schema)
            assert not jsonschema.Draft202012Validator(checkout.output_schema).is_valid(
                {"result": {}}
            )
            assert order.structured_content["result"] == {"placed": True, "total_cents": 850}
            assert again.structured_content == order.structured_content
            assert '"placed":true' in order.content[0].text

            for name, arguments, code in (
                (broken.name, {}, "executor_failed"),
                (checkout.name, {"cart": 7}, "invalid_arguments"),
            ):
                failed = await session.call_tool(name, arguments)
                assert failed.is_error and code in failed.content[0].text
            with pytest.raises(MCPError, match="no tool"):
                await session.call_tool("function__payroll", {})
    assert await keys_in(shop, "orders") == ["O-1", "O-2"]


async def test_a_toolset_narrows_the_tools_also_without_a_server(database_url, url, keys, shop):
    awkward = {"type": "object", "properties": {"anything": True}}
    await shop.functions.create("echo", description="D.", parameters=awkward, module=echo())
    await shop.toolsets.create("one", [{"type": "tool", "name": "function__echo", "alias": "say"}])
    for connecting in (
        over_http(url, keys.api_key, toolset="one"),
        over_stdio(database_url, keys.api_key, toolset="one", flag="--database"),
    ):
        async with connecting as session:
            (tool,) = (await session.list_tools()).tools
            assert (tool.name, tool.input_schema["properties"]) == ("say", {"anything": {}})
            said = await session.call_tool("say", {"anything": "æ"})
            assert said.structured_content == {"arguments": {"anything": "æ"}}
            with pytest.raises(MCPError, match="no tool"):
                await session.call_tool("memory__search", {"query": "x"})


async def test_key_origin_query_and_size_are_checked_before_the_protocol(url, api):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    api.headers["accept"] = "application/json, text/event-stream"
    answer = await api.post("/mcp", json=ping, headers={"origin": url})
    assert answer.json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert "x-request-id" in answer.headers and "mcp-session-id" not in answer.headers

    async with client(url) as stranger:
        assert (await stranger.post("/mcp", json=ping)).status_code == 401
    foreign = {"origin": "https://elsewhere.example"}
    assert (await api.post("/mcp", json=ping, headers=foreign)).status_code == 403
    assert (await api.post("/mcp?tolset=shop", json=ping)).status_code == 422
    assert (await api.post("/mcp", json=ping | {"pad": "x" * 2**20})).status_code == 413
    assert (await api.get("/mcp")).status_code == 405
