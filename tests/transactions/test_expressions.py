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
        ("arguments.x < 'a'", 1, "not supported"),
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
