"""Numbers that are stored as text, as a `Decimal` is."""

import pytest

from tests.support.checkouts import ANY
from tests.support.queries import keys_of, query, register_puppet, store
from tests.support.refusals import refused
from tests.support.seams import open_in

TOTALS = {"a": {"total": "9.50"}, "b": {"total": "100.00"}, "c": {"total": "20.25"}}
PUT_DECIMALS = """
from decimal import Decimal

def run(call):
    for key, total in zip("abc", ["9.50", "100.00", "20.25"]):
        call.put("orders", key, {"total": Decimal(total)})
    return {}
"""
indexed_or_not = pytest.mark.parametrize(
    "indexes", [[], [{"fields": ["total"]}]], ids=["plain", "indexed"]
)


async def test_a_sum_adds_decimals_exactly_or_fails(local_shop):
    shop = local_shop
    await shop.datastores.create("orders")
    source = {"language": "python", "entry": "main.py", "files": {"main.py": PUT_DECIMALS}}
    await shop.functions.create("fill", **ANY, source=source, writes=["orders"])
    await shop.call("function__fill")
    await store(shop, "orders", {"d": {"total": None}, "e": {}, "f": {"total": 0.1}})
    await register_puppet(shop, "f", query("orders", limit=0, sum=["total"]))
    assert (await shop.records.query("orders", sum=["total"])).sums == {"total": 129.85}
    assert (await shop.call("function__f")).result["reads"]["found"]["sums"] == {"total": 129.85}

    for unfit in ("9,50", "", "NaN", "1E+9999", True, [1], {}):
        await shop.records.put("orders", "secret", {"total": unfit})
        with refused("validation_error", "sum", "no number. Mend it"):
            await shop.records.query("orders", sum=["total"])
    call = await shop.call("function__f")
    assert call.error_code == "executor_failed" and "secret" not in call.text
    await shop.records.put("orders", "secret", {"total": "12345678901234567890.01"})
    with refused("validation_error", "sum", "more digits"):
        await shop.records.query("orders", sum=["total"])


@indexed_or_not
async def test_ordering_or_comparing_them_fails(shop, indexes):
    await shop.datastores.create("orders", indexes=indexes)
    await store(shop, "orders", TOTALS | {f"n{n}": {"total": 500 + n} for n in range(9)})
    for order in ("total", "-total"):
        with refused("validation_error", "order", "a number written as text"):
            await shop.records.query("orders", order=order, limit=1)
    for condition in ({"gt": 10}, {"lt": 1}, {"gt": "99"}, {"eq": 9.5}, {"ne": 100}, {"in": [100]}):
        with refused("validation_error", "where.total", "a number written as text"):
            await shop.records.query("orders", where={"total": condition})
    for condition, keys in [({"eq": "9.50"}, ["a"]), ({"eq": 500}, ["n0"])]:
        assert keys_of(await shop.records.query("orders", where={"total": condition})) == keys
    await register_puppet(shop, "f", query("orders", order="total", limit=1))
    call = await shop.call("function__f")
    assert call.error_code == "executor_failed" and "cannot order by 'total'" in call.text


@indexed_or_not
async def test_a_schema_that_calls_the_field_a_string_allows_the_order(local_shop, indexes):
    shop, text = local_shop, {"type": "string"}
    await shop.datastores.create("orders", indexes=indexes)
    await store(shop, "orders", TOTALS)
    await register_puppet(shop, "f", query("orders", order="total"))
    for field in (text, {"anyOf": [text, {"type": "null"}]}, {"$ref": "#/$defs/text"}):
        schema = {"type": "object", "properties": {"total": field}, "$defs": {"text": text}}
        await shop.datastores.update("orders", schema=schema)
        page = await shop.records.query("orders", order="total", where={"total": {"gt": "2"}})
        assert keys_of(page) == ["c", "a"]
        assert (await shop.call("function__f")).error_code is None
        with refused("validation_error", "where.total"):
            await shop.records.query("orders", where={"total": {"gt": 10}})
    either = {"properties": {"total": {"type": ["string", "number"]}}}
    await shop.datastores.update("orders", schema={"type": "object"} | either)
    with refused("validation_error", "order"):
        await shop.records.query("orders", order="total")


async def test_looking_for_them_does_not_make_a_page_of_dates_too_broad(sqlite_url):
    async with open_in(sqlite_url, settings={"limits": {"scanned_records": 4}}) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d", indexes=[{"fields": ["day"]}])
        await store(shop, "d", {f"k{n}": {"day": f"2027-01-{n}", "n": n} for n in range(10, 30)})
        assert keys_of(await shop.records.query("d", order="day", limit=1)) == ["k10"]
        assert keys_of(await shop.records.query("d", where={"n": {"gt": 0}}, limit=1)) == ["k10"]
