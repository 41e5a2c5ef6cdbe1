"""A key that only calls."""

from functools import partial

from tests.support.access import VERBS, Issuer, function_tools, refusal
from tests.support.checkouts import keys_in, stock_shop
from tests.support.conversations import ADD, ASK, ORDER, outcomes, shop_with
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http
from tests.support.policies import rule
from tests.support.upstream import in_turn

CHECKOUT = "function__checkout"

pytestmark = sqlite_only


async def test_it_lists_and_calls_by_every_door(runtime, url, keys, shop):
    await stock_shop(shop, carts=4, mugs=20)
    await shop.toolsets.create("till", [{"type": "tool", "name": CHECKOUT, "alias": "pay"}])
    key = await Issuer(runtime, keys).key(verbs=["call"])
    till = await runtime.authenticate(key.secret)
    for caller in (till, till.for_person("ann")):
        assert [tool.name for tool in (await caller.tools.list()).data] == [CHECKOUT]
    await till.call(CHECKOUT, {"cart": "k-0"})
    await till.tools.call(name="pay", toolset="till", arguments={"cart": "k-1"})
    await till.tools.call_many([{"name": CHECKOUT, "arguments": {"cart": "k-2"}}])
    async with over_http(url, key.secret) as session:
        await session.call_tool(CHECKOUT, {"cart": "k-3"})
    assert len(await keys_in(shop, "orders")) == 4


async def test_a_conversation_calls_with_it(database_url):
    async with shop_with(database_url, in_turn(ADD, ORDER, "Done.")) as it:
        storefront = await it.issuer.handle(verbs=["call", "chat"])
        completion = await storefront.chat.complete(**ASK, subject="u1")
        assert [code for _, code in outcomes(completion["tool_runs"])] == [None, None]
        assert await keys_in(it.shop, "orders") == ["O-1"]


async def test_it_opens_no_record_and_no_definition(runtime, keys, shop):
    await stock_shop(shop, carts=1, mugs=5)
    issuer, (checkout,) = Issuer(runtime, keys), (await shop.functions.list()).data
    admin = await issuer.handle("admin", verbs=["call"])
    for request in (
        partial(admin.records.get, "stock", "MUG"),
        partial(admin.records.list, "stock"),
        partial(admin.records.put, "stock", "MUG", {}),
        partial(admin.datastores.batch, [{"op": "delete", "datastore": "stock", "key": "MUG"}]),
        partial(admin.functions.get, checkout.id),
        partial(admin.functions.delete, checkout.id),
        admin.datastores.list,
        admin.toolsets.list,
    ):
        assert await refusal(request()) == "forbidden"
    assert (await (await issuer.handle(verbs=["call", "tooling"])).functions.list()).data == []


async def test_role_and_policy_apply_and_the_defaults_stay(runtime, keys, shop):
    await stock_shop(shop, carts=1, mugs=5)
    issuer = Issuer(runtime, keys)
    for rights in ({"role": "reader"}, {"policy": [rule("deny", "tool", CHECKOUT)]}):
        caller = await issuer.handle(verbs=["call"], **rights)
        assert await function_tools(caller) == []
        assert await refusal(caller.call(CHECKOUT, {"cart": "k-0"})) == "validation_error"
    limited = await issuer.handle(
        verbs=["call"], policy=[rule("deny", "record", "stock/*", "write")]
    )
    assert (await limited.call(CHECKOUT, {"cart": "k-0"})).error_code == "denied_by_policy"
    admin = await issuer.handle("admin")
    assert (await admin.whoami()).verbs == VERBS
    await admin.export.authorize()


async def test_it_has_the_built_in_tools_that_its_policy_names_and_not_their_routes(runtime, keys):
    issuer = Issuer(runtime, keys)
    named = [rule("allow", "tool", name) for name in ("memory__add", "memory__recall", "proc*")]
    key = await issuer.handle(verbs=["call"], policy=named)
    assert [tool.name for tool in (await key.tools.list()).data] == [
        "memory__add",
        "memory__recall",
    ]
    ann = key.for_person("ann")
    await ann.call("memory__add", {"content": "I drink tea."})
    assert "tea" in (await ann.call("memory__recall", {"query": "tea"})).result["context"]
    assert await refusal(key.call("memory__search", {"query": "tea"})) == "validation_error"
    assert await refusal(key.memories.list(memory_type="user")) == "forbidden"
    for rights in ({"verbs": ["tooling"]}, {"verbs": ["call"], "role": "reader"}):
        other = await issuer.handle(policy=named[:1], **rights)
        assert (await other.tools.list()).data == []
