"""Reading a counter in a function, and raising one."""

import json

import pytest

from tests.support.access import Issuer
from tests.support.checkouts import together
from tests.support.datastores import count, fill, next_number, peek
from tests.support.functions import mirror, read, register
from tests.support.furnishing import load, written
from tests.support.policies import rule
from tests.support.refusals import refused
from tests.support.seams import open_in


async def register_numbering(shop):
    await shop.datastores.create("orders")
    await register(shop, "f", mirror(count("orders")), reads=[peek()], writes=["orders"])


async def read_and_given(shop):
    call = await shop.call("function__f")
    return call.result["reads"]["number"]["next"], json.loads(call.text)["operations"][0]["value"]


async def test_a_read_gives_the_next_number_and_uses_none(shop):
    await fill(shop, orders={"2": {"found": True}})
    reads = [peek("arguments.year"), read("order", "orders", key="to_string(reads.number.next)")]
    await register(shop, "f", mirror(), reads=reads)

    async def reads_for(year):
        return (await shop.call("function__f", {"year": year})).result["reads"]

    first = {"number": {"datastore": "orders", "counter": "n", "next": 1}, "order": None}
    assert [await reads_for("n"), await reads_for("n")] == [first, first]
    assert await next_number(shop, "orders") == 1
    later = await reads_for("n")
    assert (later["number"]["next"], later["order"]["data"]) == (2, {"found": True})
    assert (await reads_for("2027"))["number"]["next"] == 1


async def test_each_call_reads_the_number_that_it_is_given_whoever_else_counts(shop, database_url):
    await register_numbering(shop)
    async with open_in(database_url) as second:
        other = await second.workspace("default")
        for start in range(0, 120, 40):
            answers = await together(
                *(read_and_given(each) for each in (shop, other) * 18),
                *(next_number(each, "orders") for each in (shop, other) * 2),
            )
            assert all(read == given for read, given in answers[:36])
            numbers = [given for _, given in answers[:36]] + answers[36:]
            assert sorted(numbers) == list(range(start + 1, start + 41))


@pytest.mark.parametrize(
    "expression",
    ["arguments.none", "`7`", "''", "`[]`", f"'{'x' * 257}'", '`"\\u0000"`', "abs('a')"],
)
async def test_a_read_that_gives_no_usable_name_fails_the_call(local_shop, expression):
    await register(local_shop, "f", mirror(), reads=[peek(expression)])
    call = await local_shop.call("function__f")
    assert call.error_code == "invalid_arguments" and "The read 'number'" in call.text


async def test_a_broken_expression_is_refused_when_saved(local_shop):
    with refused("validation_error", "reads[0].counter"):
        await register(local_shop, "f", mirror(), reads=[peek("a b")])


async def test_the_entry_is_null_only_where_policy_forbids_writing(runtime, keys, shop):
    await shop.datastores.create("orders")
    await register(shop, "f", mirror(), reads=[peek()])
    issuer = Issuer(runtime, keys)

    async def entry(caller):
        return (await caller.call("function__f")).result["reads"]["number"]

    barred = await issuer.handle(policy=[rule("deny", "datastore", "orders", "write")])
    assert await entry(barred) is None
    no_records = await issuer.handle(policy=[rule("deny", "record", "*")])
    for caller in (no_records, await issuer.handle("reader"), shop.for_person("ann")):
        assert (await entry(caller))["next"] == 1


async def test_a_counter_is_raised_and_never_lowered(shop):
    await register_numbering(shop)
    assert await read_and_given(shop) == (1, 1)  # Which the function's actor remembers.
    assert (await shop.datastores.raise_counter("orders", "n", 500)).value == 500
    assert await read_and_given(shop) == (501, 501)
    for at_least in (0, 500, 501):
        assert (await shop.datastores.raise_counter("orders", "n", at_least)).value == 501
    assert await next_number(shop, "orders") == 502
    entries = (await shop.audit.list(event="counter.raised")).data
    assert [e.detail for e in entries] == [{"datastore": "orders", "previous": 1, "value": 500}]


async def test_raising_among_calls_gives_no_number_twice(shop):
    await register_numbering(shop)

    async def raise_and_count():
        pairs = []
        for at_least in range(3, 60, 3):
            await shop.datastores.raise_counter("orders", "n", at_least)
            pairs.append(await read_and_given(shop))
            assert pairs[-1][1] > at_least
        return pairs

    async def only_count():
        return [await read_and_given(shop) for _ in range(20)]

    pairs = [pair for some in await together(raise_and_count(), only_count()) for pair in some]
    assert all(read == given for read, given in pairs) and len(set(pairs)) == len(pairs)


async def test_raising_over_http(api, shop):
    await shop.datastores.create("orders")
    path = "/datastores/orders/counters/invoices/2027"
    answer = await api.put(path, json={"at_least": 10**18})
    assert answer.json() == {"datastore": "orders", "counter": "invoices/2027", "value": 10**18}
    counted = await shop.datastores.batch([count("orders", "invoices/2027")])
    assert counted.operations[0].value == 10**18 + 1
    for bad in (-1, 10**18 + 1, 1.5, "5", True, None):
        error = (await api.put(path, json={"at_least": bad})).json()["error"]
        assert (error["code"], error["field"]) == ("validation_error", "at_least")
    absent = await api.put("/datastores/absent/counters/n", json={"at_least": 1})
    assert absent.status_code == 404


async def test_a_read_of_a_counter_moves_with_an_export(runtime, shop):
    await register_numbering(shop)
    await shop.datastores.raise_counter("orders", "n", 7)
    export = await written(runtime.export_workspace, "default")
    await load(runtime, export, "copy")
    assert await read_and_given(await runtime.workspace("copy")) == (8, 8)
