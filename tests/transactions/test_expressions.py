"""JMESPath, as the `key` and `keys` of a function's reads."""

import pytest

from greenroom import GreenroomError
from tests.support import guests


async def register(shop, expression, *, field="key"):
    kind = "record" if field == "key" else "records"
    await shop.functions.create(
        name="f",
        description="d",
        parameters={"type": "object"},
        module=guests.answering({"result": {}}),
        reads=[{"kind": kind, "as": "found", "datastore": "d", field: expression}],
    )


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("arguments.", "Expecting"),
        ("lower(arguments.cart)", "no function lower()"),
        ("arguments.cart || arguments.lines[?shout(sku)]", "no function shout()"),
        ("sort_by(arguments.lines, &shout(sku))", "no function shout()"),
        ("join(arguments.parts)", "takes 2 arguments, not 1"),
        ("length(arguments.a, arguments.b)", "takes 1 argument, not 2"),
        ("not_null()", "takes at least 1 argument"),
        ("sort_by(arguments.lines, sku)", "must start with &"),
        ('arguments "\\ud83d"', "\\ud83d"),
        ("&arguments.cart", "& may only"),
        pytest.param("a|" * 100 + "a", "too deeply", id="long pipe"),
        pytest.param("(" * 500 + "a" + ")" * 500, "too deeply", id="deep parentheses"),
    ],
)
async def test_a_faulty_expression_is_refused_when_saved(local_shop, expression, reason):
    with pytest.raises(GreenroomError) as caught:
        await register(local_shop, expression)
    assert (caught.value.code, caught.value.field) == ("validation_error", "reads[0].key")
    assert reason in caught.value.message


@pytest.mark.parametrize(
    ("expression", "value", "reason"),
    [
        ('`"\\ud83d"`', 1, "half of a surrogate pair"),
        ('keys({"\\udc00": arguments.x})[0]', 1, "half of a surrogate pair"),
        ('join(arguments.x, [`"\\ud83d"`, `"\\ude00"`])', "", "half of a surrogate pair"),
        ("arguments.x[::0]", [1], "step cannot be zero"),
        ("ceil(to_number(arguments.x))", "inf", "infinity"),
        pytest.param("abs(arguments.x)", "a" * 100_000, "abs() needs number", id="large value"),
    ],
)
async def test_a_search_that_raises_fails_only_its_call(local_shop, expression, value, reason):
    await register(local_shop, f"arguments.key || ({expression})")
    call = await local_shop.call("function__f", {"x": value})
    assert call.error_code == "invalid_arguments"
    assert reason in call.text
    assert len(call.text) < 500
    assert (await local_shop.call("function__f", {"key": "k"})).error_code is None


@pytest.mark.parametrize(
    "doubling", ["[@,@]", "[@,@][]", "{a:@,b:@}", "to_string(to_array(@))", "join(@,[@,@])"]
)
async def test_an_expression_that_keeps_doubling_fails_its_call(local_shop, doubling):
    await register(local_shop, "arguments.x|" + f"{doubling}|" * 40 + "to_string(@)")
    call = await local_shop.call("function__f", {"x": '"'})
    assert call.error_code == "invalid_arguments"
    assert "steps" in call.text


async def test_a_search_through_a_long_list_fits_the_budget(local_shop):
    expression = "sort_by(arguments.lines[?n > `19997`], &n)[:2].join('-', ['sku', to_string(n)])"
    await register(local_shop, expression, field="keys")
    call = await local_shop.call("function__f", {"lines": [{"n": n} for n in range(20_000)]})
    assert call.error_code is None


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("n > `1`", ["2", "2.5"]), ("`2` >= n", ["1", "2"]), ("n >= 'b'", ["b"]), ("n < n", [])],
)
async def test_only_two_numbers_or_two_texts_have_an_order(local_shop, condition, expected):
    await local_shop.datastores.create("d")
    for key in ("1", "2", "2.5", "a", "b", "true", "null"):
        await local_shop.records.put("d", key, {})
    await register(local_shop, f"arguments.rows[?{condition}].to_string(n)", field="keys")
    rows = [{"n": n} for n in (1, "a", 2, True, 2.5, None, "b")]
    call = await local_shop.tools.call(name="function__f", arguments={"rows": rows}, debug=True)
    assert [record["key"] for record in call.debug.input["reads"]["found"]] == expected


@pytest.mark.parametrize("text", ['`"\\ud83d"`', '`"a\\u0000"`'])
async def test_text_that_cannot_be_stored_fails_any_kind_of_read_and_no_more(shop, text):
    await shop.datastores.create("d")
    reads = [
        {"kind": "record", "key": text},
        {"kind": "records", "keys": f"[{text}]"},
        {"kind": "counter", "counter": text},
        {"kind": "query", "cursor": text},
        {"kind": "query", "where": {"$key": {"eq": text}}},
        {"kind": "query", "where": {"name": {"in": [text]}}},
    ]
    for number, read in enumerate(reads):
        await shop.functions.create(
            f"f{number}",
            description="d",
            parameters={"type": "object"},
            module=guests.answering({"result": {}}),
            reads=[read | {"as": "found", "datastore": "d"}],
            runs_as="backend",
            writes=["d"],
        )
        assert (await shop.call(f"function__f{number}")).error_code == "invalid_arguments", read


async def test_text_where_an_approval_compares_numbers_still_asks_a_person(local_shop):
    await local_shop.datastores.create("d")
    put = {"op": "put", "datastore": "d", "key": "k", "data": {}}
    await local_shop.functions.create(
        "f",
        description="d",
        parameters={"type": "object"},
        module=guests.answering({"result": {}, "operations": [put]}),
        writes=["d"],
        approval={"when": "length(arguments.lines[?cents > `5000`]) > `0`", "show": "arguments"},
    )
    assert (await local_shop.call("function__f", {"lines": [{"cents": "9000"}]})).approval_id
    assert not (await local_shop.call("function__f", {"lines": [{"cents": 9}]})).error_code
