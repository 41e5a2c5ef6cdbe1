"""A `when` that meets something it cannot judge asks a person, and `show` misleads nobody."""

import pytest

from tests.support.refunds import TOOL, arguments, paid, set_up

RESULT = {
    "kind": "large",
    "cents": 100,
    "nothing": None,
    "eur": "1000.00",
    "grouped": "1,000.00",
    "price": "€1000",
    "nan": "NaN",
    "day": "2027-01-05",
    "prices": ["1000.00", "20.00"],
    "lines": [{"cents": 1, "eur": "1000.00", "sku": "A"}, {"eur": "20.00", "sku": "B"}],
    "by_sku": {"A": {"cents": 1}, "B": {}},
}
# JMESPath alone gives false for each of these.
MISSING = [
    "arguments.cents > `5000` || result.kind == 'cash'",
    "result.knd == 'large'",
    "result.cents > `1` && result.knd == 'large'",
    "!(result.knd != 'large')",
    "(result.cnts || `0`) > `5000`",
    "not_null(result.cnts, `0`) > `5000`",
    "contains(['large'], result.knd)",
    "result.nothing.kind == 'large'",
    "result.kind.name == 'large'",
    "result.nothing > `5000` || `false`",
    "result.prices[2] == '5'",
    "result.kind[0] == 'l'",
    "result.kind[*] == ['large']",
    "result.kind[] == ['large']",
    "result.kind[:1] == ['large']",
    "result.kind.* == ['large']",
    "result.kind[?@] == ['large']",
    "result.nothing.[kind] == ['large']",
    "result.nothing.{a: kind} == 'large'",
    "length(result.lines[?cents > `5000`]) > `0`",
    "length(result.lines[?gift]) > `0`",
    "sum(result.lines[*].cents) > `5000`",
    "sum(result.by_sku.*.cents) > `5000`",
    "contains(map(&cents, result.lines), `5000`)",
    "sum([result.grouped][*].to_number(@)) > `500`",
    "to_number(result.nan) > `500`",
]
NUMBERS_AS_TEXT = [
    "result.eur > '500.00'",
    "'500.00' <= result.eur",
    "result.grouped > '500.00'",
    "'-5' > '1e3'",
    "result.price > '€500'",
    "result.price == `1000`",
    "'1 000,00 €' > '500,00 €'",
    "'EUR 1000' > 'EUR 500'",
    "'1000 kr.' > '500 kr.'",
    "'1000kr' > '500kr'",
    "'CHF1000' > 'CHF500'",
    "'Rs.1000' > 'Rs.500'",
    "'1000 euros' > '500 euros'",
    "'R 1000' > 'R 500'",
    "result.eur == `1000`",
    "contains(`[1000, 2000]`, result.eur)",
    "contains([result.eur], `1000`)",
    "length(result.lines[?eur > '500']) > `0`",
    "to_number(max(result.prices)) > `500`",
    "to_number(min(result.prices)) < `500`",
    "to_number(sort(result.prices)[-1]) > `500`",
    "max_by(result.lines, &eur).sku == 'A'",
    "min_by(result.lines, &eur).sku == 'B'",
    "sort_by(result.lines, &eur)[-1].sku == 'A'",
]
SOUND = [
    "result.cents > `5000` || result.kind == 'cash'",
    "result.nothing != `null`",
    "result.nothing == 'large'",
    "result.eur == '5'",
    "contains(['5'], result.eur)",
    "contains(`[5]`, result.kind)",
    "result.day > '2027-06-01'",
    "result.price == '€5'",
    "'B2' > 'B3'",
    "max(result.lines[*].sku) == 'A'",
    "to_number(result.eur) > `5000`",
    "max_by(result.lines, &to_number(eur)).sku == 'B'",
    "length(result.lines[?sku == 'C']) > `0`",
    "contains(keys(arguments), 'tip') && arguments.tip > `100`",
    "result.kind == 'small' && result.fee > `100`",
]


@pytest.mark.parametrize("when", [*MISSING, *NUMBERS_AS_TEXT, *SOUND])
async def test_a_call_passes_only_if_all_that_when_met_could_be_judged(local_shop, when):
    await set_up(local_shop, approval={"when": when, "show": "result.kind"})
    call = await local_shop.call(TOOL, arguments(result=RESULT))
    expected = (None, 1) if when in SOUND else ("approval_required", 0)
    assert (call.error_code, await paid(local_shop)) == expected


async def test_the_person_sees_a_missing_field_as_null(local_shop):
    rule = {"when": "arguments.cents > `5000` || `false`", "show": "{cents: arguments.cents}"}
    await set_up(local_shop, approval=rule)
    call = await local_shop.call(TOOL, arguments())
    assert (await local_shop.approvals.get(call.approval_id)).shown == {"cents": None}


@pytest.mark.parametrize("show", ["max(result.prices)", "result.lines[?eur > '500']"])
async def test_nobody_is_shown_a_figure_that_came_of_ordering_numbers_as_text(local_shop, show):
    await set_up(local_shop, approval={"show": show})
    call = await local_shop.call(TOOL, arguments(result=RESULT))
    assert (call.error_code, call.approval_id) == ("invalid_output", None)
    assert "to_number()" in call.text and "1000" not in call.text
