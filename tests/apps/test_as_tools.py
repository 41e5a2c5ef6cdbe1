"""An app's function is a function like any other: over HTTP, in clients, in MCP and for models."""

import json
import pickle
from decimal import Decimal

import jsonschema
import pytest

from greenroom import GreenroomError, Refuse, RunFailed
from greenroom.runtime.errors import Refusal
from tests.support.access import Issuer, refusal
from tests.support.apps import SHOP, deploy_app
from tests.support.clients import open_client
from tests.support.conversations import shop_with
from tests.support.mcp_clients import over_http
from tests.support.policies import rule
from tests.support.upstream import in_turn, says

APP = (
    SHOP
    + '''

@app.query(callers=["backend", "persons"])
def left(tx: ReadTx, sku: Annotated[str, "The product's key."]) -> int:
    """How many are left."""
    if (product := tx.get(products, sku)) is None:
        raise Refuse("unknown", "There is no such product.")
    return product.left


@app.query()
def broken(tx: ReadTx) -> int:
    """Fails."""
    return 1 // 0


@dataclass
class Parcel:
    size: tuple[int, int]
    sent: datetime | None
    day: date
    labels: dict[str, Decimal]
    contents: Annotated[list[Product], MaxLen(3)]
    speed: Literal["slow", "fast"] = "slow"
    note: Any = None


@app.query()
def echo(tx: ReadTx, parcel: Parcel, spare: Parcel | None = None) -> list[Parcel]:
    """Gives the parcel back."""
    return [parcel]
'''
)
MUG = {"name": "Mug", "price": 8.5, "left": 3}
PARCEL = {
    "size": [1, 2],
    "sent": None,
    "day": "2027-01-15",
    "labels": {"a": 1.5},
    "contents": [MUG],
}
SOLD_OUT = {"code": "sold_out", "message": "Too few are left."}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def app(keys, shop):
    app = await deploy_app(shop, APP)
    await shop.run(app.stock.bind("MUG", app.Product("Mug", Decimal("8.5"), 3)))
    return app


async def names(caller, **options):
    tools = (await caller.tools.list(**options)).data
    return [tool.name.removeprefix("function__") for tool in tools if "function__" in tool.name]


async def test_over_http_a_refusal_fits_the_openapi_document(app, api):
    asked = {"name": "function__left", "arguments": {"sku": "CUP"}}
    known = asked | {"arguments": {"sku": "MUG"}}
    one = await api.post("/tools/function__left/call", json={"arguments": asked["arguments"]})
    many = await api.post("/tools/calls", json={"calls": [asked, known]})

    assert one.status_code == many.status_code == 200
    refused, answered = many.json()["data"]
    assert answered["result"] == {"value": 3} and "refusal" not in answered
    kept = (await api.get(f"/calls/{refused['id']}")).json()
    document = (await api.get("/openapi.json")).json()
    for answer, kind in ((one.json(), "ToolCall"), (refused, "ToolCall"), (kept, "KeptCall")):
        assert (answer["status"], answer["error_code"]) == ("failed", "refused")
        assert answer["refusal"] == {"code": "unknown", "message": answer["text"]}
        assert "refusal" in document["components"]["schemas"][kind]["properties"]
        jsonschema.validate(answer, document | {"$ref": f"#/components/schemas/{kind}"})
    assert (await api.get("/calls?status=failed&refused=false")).json()["data"] == []


@pytest.mark.parametrize("kind", ["trio", "blocking"])
async def test_a_clients_run_returns_or_raises(app, url, keys, kind):
    async with open_client(kind, url, keys.api_key) as client:
        ann = client.for_person("ann")
        with pytest.raises(Refuse) as refused:
            await ann.run(app.buy.bind("MUG", 4), idempotency_key="k")
        assert vars(refused.value) == SOLD_OUT
        assert (await ann.call("function__buy", {"sku": "CUP"})).refusal == Refusal(**SOLD_OUT)

        # The key has stored nothing, so it serves once there is stock.
        await client.run(app.stock.bind("MUG", app.Product("Mug", Decimal("8.5"), 9)))
        for _ in range(2):
            order = await ann.run(app.buy.bind("MUG", 4), idempotency_key="k")
            assert order == app.Order(1, "ann", "MUG", 4, Decimal(34))
        assert await client.run(app.left.bind("MUG")) == 5
        again = ann.run(app.buy.bind("MUG", 1), idempotency_key="k")
        assert await refusal(again) == "idempotency_conflict"

        with pytest.raises(RunFailed, match="ZeroDivisionError") as failed:
            await client.run(app.broken.bind())
        assert failed.value.code == failed.value.call.error_code == "executor_failed"
        assert pickle.loads(pickle.dumps(failed.value)).call == failed.value.call
        assert vars(pickle.loads(pickle.dumps(refused.value))) == SOLD_OUT


async def test_schemas_survive_each_format_and_mcp_calls_work(app, shop, url, keys, caplog):
    async with over_http(url, keys.api_key) as session:
        offered = {tool.name: tool for tool in (await session.list_tools()).tools}
        # The client checks each result against the tool's output schema.
        echoed = await session.call_tool("function__echo", {"parcel": PARCEL})
        stocked = await session.call_tool("function__stock", {"sku": "CUP", "product": MUG})
        refused = await session.call_tool("function__left", {"sku": "JUG"})

    assert PARCEL.items() <= echoed.structured_content["result"]["value"][0].items()
    assert stocked.structured_content == {"result": {}}
    assert refused.is_error
    assert refused.content[0].text.endswith("There is no such product. (code: unknown)")
    assert offered["function__left"].annotations.read_only_hint
    assert not offered["function__stock"].annotations.read_only_hint
    for_openai = [each["function"] for each in (await shop.tools.list(format="openai")).data]
    for_anthropic = (await shop.tools.list(format="anthropic")).data
    for schemas in (
        {name: tool.input_schema for name, tool in offered.items()},
        {tool["name"]: tool["parameters"] for tool in for_openai},
        {tool["name"]: tool["input_schema"] for tool in for_anthropic},
    ):
        assert schemas["function__left"]["properties"]["sku"]["description"] == "The product's key."
        assert "$ref" not in json.dumps(schemas["function__echo"])
        fits = jsonschema.Draft202012Validator(schemas["function__echo"]).is_valid
        assert fits({"parcel": PARCEL, "spare": None}) and not fits({})
        for slip in ({"speed": "soon"}, {"size": [1]}, {"contents": [MUG | {"left": -1}]}):
            assert not fits({"parcel": PARCEL | slip}), slip
    assert "shown as any object" not in caplog.text


async def test_callers_roles_verbs_policy_and_toolsets(app, shop, runtime, keys):
    issuer, ann = Issuer(runtime, keys), shop.for_person("ann")
    count, restock = app.left.bind("MUG"), app.stock.bind("MUG", app.Product("Mug", Decimal(1), 7))

    async def is_absent(caller, name):
        """It gets the answer that a tool which does not exist would get."""
        answers = []
        for each in (name, "missing"):
            with pytest.raises(GreenroomError) as raised:
                await caller.call(f"function__{each}", {})
            answers.append((raised.value.code, raised.value.message.replace(each, "")))
        return answers[0] == answers[1]

    member, reader = await issuer.handle(), await issuer.handle("reader")
    assert await names(member) == ["broken", "echo", "left", "stock"]
    assert await names(ann) == ["buy", "left", "my_orders"]
    assert await is_absent(ann, "stock") and await is_absent(member, "buy")
    assert await is_absent(member, "release")

    assert await names(reader) == ["broken", "echo", "left"]
    assert await reader.run(count) == 3
    assert await is_absent(reader, "stock")

    without_datastores = await issuer.handle(verbs=["tooling"])
    assert await names(without_datastores) == []
    assert await is_absent(without_datastores, "echo")
    await (await issuer.handle(verbs=["call"])).run(restock)
    assert await reader.run(count) == 7
    for _ in range(2):
        assert not (await shop.call("function__echo", {"parcel": PARCEL})).cached

    def denying(*what):
        return issuer.handle(policy=[rule("deny", *what)])

    assert await is_absent(await denying("tool", "function__left"), "left")
    assert await refusal((await denying("record", "products/*", "read")).run(count)) == (
        "denied_by_policy"
    )
    assert await refusal((await denying("record", "products/*", "write")).run(restock)) == (
        "denied_by_policy"
    )

    entries = [{"type": "tool", "name": f"function__{name}"} for name in ("left", "stock")]
    await shop.toolsets.create("counter", tools=[entries[0] | {"alias": "count"}, entries[1]])
    assert [tool.name for tool in (await ann.tools.list(toolset="counter")).data] == ["count"]
    answer = await ann.tools.call(name="count", toolset="counter", arguments={"sku": "MUG"})
    assert answer.result == {"value": 7}


async def test_a_model_hears_of_a_refusal_and_tries_again(sqlite_url):
    turns = [says(calls=[("function__buy", {"sku": "MUG", "quantity": n})]) for n in (4, 3)]
    async with shop_with(sqlite_url, in_turn(*turns, "You have three."), set_up=False) as it:
        await deploy_app(it.shop, SHOP)
        await it.shop.records.put("products", "MUG", MUG)
        await it.shop.agents.create("clerk", tools=[{"type": "tool", "name": "function__buy"}])
        messages = [{"role": "user", "content": "Four mugs, or all that you have."}]
        answer = await it.create(
            model="agent:clerk", messages=messages, extra_body={"subject": "ann"}
        )

    refused, bought = answer.tool_runs
    assert (refused["refusal"], bought["error_code"]) == (SOLD_OUT, None)
    told = [request["messages"][-1]["content"] for request in it.asked[1:]]
    assert told[0] == "Error (refused): Too few are left. (code: sold_out)"
    assert json.loads(told[1])["result"]["total"] == 25.5
