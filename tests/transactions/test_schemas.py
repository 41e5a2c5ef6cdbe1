"""JSON Schemas, as a datastore's `schema` and a function's `parameters`."""

import socket

import pytest

from greenroom import GreenroomError
from tests.support import guests

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"

# Each added letter doubles the ways in which the pattern can fail on the text.
BACKTRACKING = "^(a|a)+$"
NEAR_MISS = "a" * 60 + "!"


def holding(schema):
    return {"type": "object", "properties": {"x": schema}}


async def register(shop, parameters):
    module = guests.answering({"result": {}})
    await shop.functions.create(name="f", description="d", parameters=parameters, module=module)


async def refusal(shop, schema):
    with pytest.raises(GreenroomError) as caught:
        await shop.datastores.create("d", schema=schema)
    assert (caught.value.code, caught.value.field) == ("validation_error", "schema")
    return caught.value.message


async def violation(shop, arguments):
    call = await shop.call("function__f", arguments)
    assert call.error_code == "invalid_arguments"
    return call.text


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"multipleOf": 0.01}, 2**63 - 1, 1e-300),
        ({"multipleOf": 1e-300}, 1e300, 1.5e-300),
        ({"multipleOf": 2}, 2**62, 2**62 + 1),
        ({"type": "integer"}, 2.0, True),
        ({"pattern": "^[a-z]+$"}, "a", "a\n"),
        ({"pattern": r"^[$]\$$"}, "$$", "$$\n"),
        ({"pattern": r"^\d[\d]$"}, "42", "4٢"),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a/b"),
        ({"pattern": r"^\p{L}+$"}, "Søren", "S0ren"),
        pytest.param({"pattern": "a" * 9000}, "b" + "a" * 9000, "b" * 9001, id="long literal"),
        ({"uniqueItems": True}, [1, True, "1", [1]], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"patternProperties": {"^a$": {}}, "additionalProperties": False}, {"a": 1}, {"a\n": 1}),
        (
            {"allOf": [{"patternProperties": {"^a$": {}}}], "unevaluatedProperties": False},
            {"a": 1},
            {"a\n": 1},
        ),
        (
            {"anyOf": [{"properties": {"a": {"const": 1}}}, {}], "unevaluatedProperties": False},
            {"a": 1},
            {"a": 2},
        ),
        (
            {"prefixItems": [{}], "contains": {"type": "string"}, "unevaluatedItems": False},
            [1, "a"],
            [1, "a", 2],
        ),
        ({"$schema": DRAFT_7, "multipleOf": 0.01, "maximum": 20}, 19.99, 20.01),
        ({"$schema": DRAFT_2020, "pattern": "^[a-z]+$"}, "a", "a\n"),
        ({"type": "object", "additionalProperties": {"$ref": "#"}}, {"a": {"x": {}}}, {"a": 1}),
    ],
)
async def test_keywords_are_exact(local_shop, schema, good, bad):
    await register(local_shop, holding(schema))
    assert (await local_shop.call("function__f", {"x": good})).error_code is None
    assert "cannot be checked" not in await violation(local_shop, {"x": bad})


@pytest.mark.parametrize(
    ("draft", "schema", "good", "bad"),
    [
        (DRAFT_4, {"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        (DRAFT_7, {"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        (DRAFT_7, {"items": True, "additionalItems": False, "maxItems": 1}, [1], [1, 2]),
        (DRAFT_7, {"dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, {"d": 1}, {"c": 1}),
        (DRAFT_7, {"$ref": "#", "required": ["ignored"]}, {}, 1),
        (DRAFT_2019, {"$recursiveRef": "#"}, {"x": {}}, {"x": 1}),
    ],
)
async def test_an_older_draft_keeps_its_meaning(local_shop, draft, schema, good, bad):
    await local_shop.datastores.create("d", schema={"$schema": draft, **holding(schema)})
    await local_shop.records.put("d", "k", {"x": good})
    with pytest.raises(GreenroomError) as caught:
        await local_shop.records.put("d", "k", {"x": bad})
    assert caught.value.code == "validation_error"
    assert (await local_shop.records.get("d", "k")).data == {"x": good}


async def test_nan_does_not_slip_between_bounds(local_shop):
    await local_shop.datastores.create("d", schema=holding({"minimum": 0, "maximum": 1}))
    with pytest.raises(GreenroomError):
        await local_shop.records.put("d", "k", {"x": float("nan")})
    assert await local_shop.records.get("d", "k") is None


async def test_a_violation_says_where_even_inside_an_optional_value(local_shop):
    lines = {"type": "array", "items": {"properties": {"quantity": {"minimum": 1}}}}
    await register(local_shop, holding({"anyOf": [{"type": "null"}, lines]}))
    text = await violation(local_shop, {"x": [{"quantity": 1}, {"quantity": -1}]})
    assert "x[1].quantity: -1 is less than the minimum of 1" in text


async def test_a_violation_names_an_unexpected_property(local_shop):
    await register(local_shop, {"type": "object", "additionalProperties": False})
    assert 'the property "coupon" is not allowed' in await violation(local_shop, {"coupon": 1})


async def test_a_violation_stays_short_however_large_the_value(local_shop):
    await register(local_shop, holding({"maxLength": 3}))
    text = await violation(local_shop, {"x": "a" * 100_000})
    assert "is too long" in text
    assert len(text) < 300


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (holding({"type": "text"}), "properties.x.type"),
        ({"$schema": "urn:example:dialect"}, "$schema"),
        (holding({"$schema": "urn:example:dialect"}), "$schema"),
        (holding({"$schema": DRAFT_4, "not": True}), "$schema"),
        (holding({"pattern": "("}), "pattern"),
        ({"patternProperties": {"[": {}}}, "pattern"),
        (holding({"pattern": "((a{999}){999}){999}"}), "repeats"),
        (holding({"pattern": "(" * 30 + "a" + ")+" * 30}), "repeats"),
        (holding({"pattern": "(?x)(a{9 9 9}){9 9 9}"}), "unsupported"),
        (holding({"$ref": "#/$defs/absent"}), "names no schema"),
        (holding({"$dynamicRef": "#absent"}), "names no schema"),
        ({"$defs": {"unused": {"$ref": "#/absent"}}}, "names no schema"),
        ({"$ref": "#/required/first", "required": ["a"]}, "names no schema"),
        ({"$ref": "#/title", "title": "a"}, "names no schema"),
        ({"$ref": "#/elsewhere", "elsewhere": {"minimum": "1"}}, "minimum"),
        ({"$ref": "#/elsewhere", "elsewhere": {"pattern": "("}}, "pattern"),
        ({"$ref": "#"}, "endless"),
        ({"if": {"required": ["a"]}, "then": {"not": {"$ref": "#"}}}, "endless"),
        (
            {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"anyOf": [{"$ref": "#/$defs/a"}]}}},
            "endless",
        ),
        ({"$schema": DRAFT_2019, "allOf": [{"$recursiveRef": "#"}]}, "endless"),
        (
            # Read alone, the inner reference ends at `harmless`. The outer anchor overrides it.
            {
                "$dynamicAnchor": "a",
                "$ref": "inner",
                "$defs": {
                    "inner": {
                        "$id": "inner",
                        "$dynamicRef": "#a",
                        "$defs": {"harmless": {"$dynamicAnchor": "a"}},
                    }
                },
            },
            "endless",
        ),
    ],
)
async def test_a_faulty_schema_is_refused_when_saved(local_shop, schema, reason):
    assert reason in await refusal(local_shop, schema)


async def test_faulty_parameters_are_refused_on_their_field(local_shop):
    with pytest.raises(GreenroomError) as caught:
        await register(local_shop, {"type": "object", "$ref": "#"})
    assert (caught.value.code, caught.value.field) == ("validation_error", "parameters")


async def test_data_that_looks_like_a_reference_is_only_data(local_shop):
    await register(local_shop, holding({"const": {"$ref": "#/absent", "pattern": "("}}))
    call = await local_shop.call("function__f", {"x": {"$ref": "#/absent", "pattern": "("}})
    assert call.error_code is None


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
async def test_nothing_is_fetched(local_shop, keyword):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        assert keyword in await refusal(local_shop, holding({keyword: url}))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKING}, NEAR_MISS),
        ({"not": {"$schema": DRAFT_7, "pattern": BACKTRACKING}}, NEAR_MISS),
        ({"additionalProperties": False, "patternProperties": {BACKTRACKING: {}}}, {NEAR_MISS: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {BACKTRACKING: {}}}, {NEAR_MISS: 1}),
    ],
)
async def test_a_backtracking_pattern_fails_the_check(local_shop, schema, value):
    await register(local_shop, holding(schema))
    assert "takes too long" in await violation(local_shop, {"x": value})


async def test_an_exponential_nest_of_references_fails_the_check(local_shop):
    levels = {f"n{n}": {"anyOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(50)}
    definitions = {**levels, "n50": {"type": "string"}}
    await register(local_shop, {**holding({"$ref": "#/$defs/n0"}), "$defs": definitions})
    assert "takes too long" in await violation(local_shop, {"x": 1})
    assert (await local_shop.call("function__f", {"x": "a"})).error_code is None


async def test_many_objects_are_checked_for_uniqueness_in_full(local_shop):
    await register(local_shop, holding({"uniqueItems": True}))
    items = [{"n": n} for n in range(20_000)]
    assert (await local_shop.call("function__f", {"x": items})).error_code is None
    assert "items 7 and 20000 are equal" in await violation(local_shop, {"x": [*items, {"n": 7}]})


async def test_a_chain_of_references_too_long_to_follow_fails_the_check(local_shop):
    links = {f"n{n}": {"$ref": f"#/$defs/n{n + 1}"} for n in range(600)}
    await register(local_shop, {**holding({"$ref": "#/$defs/n0"}), "$defs": {**links, "n600": {}}})
    assert "nested too deeply" in await violation(local_shop, {"x": 1})
