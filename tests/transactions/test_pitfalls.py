"""Mistakes that would give a wrong result in silence are refused in a new version."""

import json

import pytest

from greenroom import GreenroomError
from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.databases import sql
from tests.support.furnishing import load, written
from tests.support.seams import open_in
from tests.support.servers import run_command

MODULE = guests.answering({"result": {}})
LINE = {"type": "object", "properties": {"sku": {"type": "string"}}}
PARAMETERS = {
    "type": "object",
    "properties": {
        "order": {"type": "string"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "tree": {"properties": {"name": {}, "child": {"$ref": "#/properties/tree"}}},
        "prices": {"additionalProperties": {"type": "integer"}},
        "anything": {"type": "object"},
    },
    "anyOf": [{"properties": {"coupon": {}}}, {"required": ["card"]}],
    "$defs": {"line": LINE},
}
CART = {"kind": "record", "as": "cart", "datastore": "d", "key": "arguments.order"}
KINDS = {
    "key": lambda source: {"kind": "record", "key": source},
    "keys": lambda source: {"kind": "records", "keys": source},
    "counter": lambda source: {"kind": "counter", "counter": source},
    "where.a.eq": lambda source: {"kind": "query", "where": {"a": {"eq": source}}},
}
BOOKING = {"reads": [{"kind": "query", "as": "taken", "datastore": "d"}], "writes": ["d"]}


def reading(source, field="key"):
    reads = [CART, {"as": "it", "datastore": "d"} | KINDS[field](source)]
    return ANY | {"module": MODULE, "parameters": PARAMETERS, "context": ["now"], "reads": reads}


@pytest.mark.parametrize(
    "source, says",
    [
        ("arguments.ordr", "arguments.ordr, which parameters does not have"),
        ("join('-', [arguments.order, arguments.ordr])", "arguments.ordr"),
        ("arguments.order.id", "arguments.order.id"),
        ("arguments.lines[].skuu", "arguments.lines[].skuu"),
        ("arguments.lines[?skuu == 'a'] | [0].sku", "arguments.lines[].skuu"),
        ("map(&skuu, arguments.lines)", "arguments.lines[].skuu"),
        ("arguments.lines.sku", "arguments.lines.sku"),
        ("arguments.tree.child.child.nme", "there it has child, name"),
        ("context.subject", "context does not have"),
        ("reads.crat.key", "no earlier read has"),
        ("reads.it.key", "no earlier read has"),
        ("reads.cart.lines[].sku", "there it has data, etag, key"),
        ("MUG", "begins with MUG"),
    ],
)
async def test_a_name_that_leads_to_nothing_is_refused(local_shop, source, says):
    for field in KINDS:
        with pytest.raises(GreenroomError) as refusal:
            await local_shop.functions.create("f", **reading(source, field))
        assert refusal.value.field == f"reads[1].{field}" and says in str(refusal.value)


def approving(field, source):
    output = {"type": "object", "properties": {"cents": {}}}
    rule = {"show": "result"} | {field: source}
    fields = {"writes": ["d"], "output_schema": output, "approval": rule}
    return reading("arguments.order") | fields


@pytest.mark.parametrize("field", ["show", "when"])
async def test_an_approval_rule_is_held_to_the_same(local_shop, field):
    for source, says in {
        "{order: arguments.ordr}": "arguments.ordr, which parameters does not have",
        "arguments.lines[].skuu": "arguments.lines[].skuu",
        "reads.cart.cents": "there it has data, etag, key",
        "result.cent": "result.cent, which output_schema does not have",
    }.items():
        with pytest.raises(GreenroomError) as refusal:
            await local_shop.functions.create("f", **approving(field, source))
        assert refusal.value.field == f"approval.{field}" and says in str(refusal.value)
    sound = approving(field, "[arguments.order, reads.it.data.any, result.cents, context.now]")
    assert (await local_shop.functions.create("f", **sound)).approval == sound["approval"]


async def test_a_constant_is_shown_with_its_quotes(local_shop):
    for source, text in {"MUG": "MUG", "hold-17": "hold-17", '"MUG"': "MUG"}.items():
        with pytest.raises(GreenroomError, match=f"write \"'{text}'\""):
            await local_shop.functions.create("f", **reading(source))


async def test_every_name_that_can_be_there_is_accepted(local_shop):
    for number, source in enumerate(
        [
            "'MUG'",
            "arguments.coupon || arguments.card",
            "arguments.lines[1:].sku",
            "sort_by(arguments.lines, &sku)[0].sku",
            "arguments.tree.child.child.name",
            "to_string(arguments.prices.MUG)",
            "arguments.anything.at.all",
            "{a: arguments.order}.a",
            "reads.cart.data.whatever[].it.holds",
            "to_string(context.now)",
        ]
    ):
        await local_shop.functions.create(f"f{number}", **reading(source))


async def test_a_version_that_queries_what_it_writes_states_whose_records_those_are(local_shop):
    with pytest.raises(GreenroomError, match="must state runs_as") as refusal:
        await local_shop.functions.create("book", module=MODULE, **ANY, **BOOKING)
    assert refusal.value.field == "runs_as"
    for number, fields in enumerate(
        [
            {"runs_as": "caller"},
            {"runs_as": "backend"},
            {"callers": ["backend"]},
            {"internal": True},
        ]
    ):
        await local_shop.functions.create(f"f{number}", module=MODULE, **ANY, **BOOKING, **fields)


async def test_a_stored_version_is_listed_by_check_and_goes_on_working(database_url):
    misspelt = reading("arguments.ordr")
    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d")
        claim = await shop.functions.create("claim", **reading("arguments.order || 'x'"))
        await shop.functions.create("book", module=MODULE, **ANY, **BOOKING, runs_as="caller")
        await shop.functions.create("cancel", module=MODULE, **ANY, writes=["d"], runs_as="backend")
    # As an earlier release would have stored it.
    typo = "replace(definition, 'arguments.order || ''x''', 'arguments.ordr')"
    sql(database_url, f"UPDATE function_versions SET definition = {typo}")

    checked = await run_command("check", "--database", database_url, "--json")
    findings = json.loads(checked.stdout)["findings"]
    assert checked.returncode == 0
    assert [each["text"] for each in findings if each["name"] == "functions"] == [
        "default/book, version 1 (live): would be refused, unless it stated runs_as",
        "default/cancel, version 1 (live): closed to persons",
        "default/claim, version 1 (live): would be refused",
    ]
    assert "If this version does state it, all is well." in checked.stdout

    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        assert (await shop.functions.deploy("claim", **misspelt)).version == 1
        project = {"functions": [misspelt | {"name": "claim"}]}
        assert (await shop.deployments.apply(**project)).changes == []
        with pytest.raises(GreenroomError, match=r"arguments\.ordr"):
            await shop.functions.create_version(claim.id, **misspelt | {"description": "New."})
        await shop.functions.create_version(claim.id, **reading("arguments.order"))
        await shop.functions.update(claim.id, live_version=1)
        await load(runtime, await written(runtime.export_workspace, "default"), "copy")
        copy = await runtime.workspace("copy")
        assert (await copy.call("function__claim", {"card": 1})).error_code is None


async def test_a_rollback_restores_a_version_that_would_now_be_refused(database_url):
    def project(source):
        return {"functions": [approving("show", source) | {"name": "f"}], "datastores": {"d": {}}}

    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        first = await shop.deployments.apply(**project("result.cents"))
    # As an earlier release would have stored them.
    for table, column in ("function_versions", "definition"), ("deployments", "project"):
        typo = f"replace({column}, 'result.cents', 'result.cent')"
        sql(database_url, f"UPDATE {table} SET {column} = {typo}")

    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        await shop.deployments.apply(**project("result.cents"))
        with pytest.raises(GreenroomError, match="output_schema does not have"):
            await shop.deployments.apply(**project("result.cent"))
        await shop.deployments.restore(first.id)
        [live] = (await shop.functions.list()).data
        assert (live.version, live.approval) == (3, {"show": "result.cent"})
