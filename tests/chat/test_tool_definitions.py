"""What providers and MCP clients are shown of a function's schemas."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support import guests
from tests.support.awkward_schemas import (
    CONTACT,
    OUTPUTS,
    PARAMETERS,
    TEXT,
    WHOLE,
    objects_in,
    of,
    register_outputs,
    register_parameters,
)
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http

pytestmark = sqlite_only


def assert_providers_take(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}
    assert len(json.dumps(schema)) < 100_000
    targets = {"#", *(f"#/$defs/{name}" for name in schema.get("$defs", ()))}
    for part in objects_in(schema):
        assert part.get("$ref", "#") in targets and not part.keys() & {"$id", "$schema"}
        if "array" in part.get("type", ""):
            assert isinstance(part["items"], dict)


async def test_every_schema_is_shown_acceptably_and_enforced_as_it_is(url, api, keys, shop):
    await register_parameters(shop)
    openai = (await api.get("/tools?format=openai")).json()["data"]
    anthropic = (await api.get("/tools?format=anthropic")).json()["data"]
    async with over_http(url, keys.api_key) as session:
        mcp = (await session.list_tools()).tools

    for shown in (
        {each["function"]["name"]: each["function"]["parameters"] for each in openai},
        {each["name"]: each["input_schema"] for each in anthropic},
        {each.name: each.input_schema for each in mcp},
    ):
        for schema in shown.values():
            assert_providers_take(schema)
        for name, (_, good, _) in PARAMETERS.items():
            assert Draft202012Validator(shown[f"function__{name}"]).is_valid(good), name
        # Only a rule at the root is lost to words, and only a schema that cannot be read at all.
        looser = {
            name
            for name, (_, _, bad) in PARAMETERS.items()
            if Draft202012Validator(shown[f"function__{name}"]).is_valid(bad)
        }
        at_the_root = {"any_of", "one_of", "all_of", "wrapped", "negation", "choices", "closed"}
        assert looser == {*at_the_root, "unread_keyword"}

    for name, (_, good, bad) in PARAMETERS.items():
        assert (await shop.call(f"function__{name}", good)).error_code is None, name
        assert (await shop.call(f"function__{name}", bad)).error_code == "invalid_arguments", name


@pytest.mark.parametrize(
    ("name", "schema", "words"),
    [
        ("any_of", of(**CONTACT), "do at least one of these: (1) include email; (2) include phone"),
        (
            "one_of",
            of(kind={"anyOf": [{"const": "card"}, {"const": "bank"}]}, number=TEXT, iban=TEXT)
            | {"required": ["kind"]},
            'do exactly one of these: (1) include kind and number, have kind = "card"; '
            '(2) include kind and iban, have kind = "bank"',
        ),
        (
            "all_of",
            of(n={"allOf": [WHOLE, {"minimum": 1}]}, **CONTACT),
            "do at least one of these: (1) include email; (2) include phone",
        ),
        ("wrapped", of(**CONTACT), "include nothing but email and phone"),
        ("negation", of(**CONTACT), 'fit the JSON Schema {"not":{"required":["email"]}}'),
    ],
)
async def test_a_rule_at_the_root_becomes_a_plain_object_and_words(shop, name, schema, words):
    rule, long = f"The arguments must {words}.", "D" * 1000
    for function, description in (("a", "D."), ("b", long)):
        await shop.functions.create(
            function, description=description, parameters=PARAMETERS[name][0], module=guests.echo()
        )
    a, b = (await shop.tools.list(format="anthropic", limit=2)).data
    assert (a["description"], a["input_schema"]) == (f"D.\n\n{rule}", schema)
    assert (b["description"], b["input_schema"]) == (long, schema | {"description": rule})


async def test_no_success_fails_the_python_clients_check(url, keys, shop):
    await register_outputs(shop)
    async with over_http(url, keys.api_key) as session:
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        for name, (_, result) in OUTPUTS.items():
            read = await session.call_tool(f"function__read_{name}", {})
            written = await session.call_tool(f"function__write_{name}", {})
            assert read.structured_content == written.structured_content["result"] == result

    total = {"type": "number", "description": "(multipleOf: 0.01)"}
    assert tools["function__read_cents"].output_schema == of(total=total) | {"required": ["total"]}
    hints = {name: tool.annotations.destructive_hint for name, tool in tools.items()}
    writers = {"procedure__save", *(f"function__write_{name}" for name in OUTPUTS)}
    assert hints == {name: name in writers for name in tools}
