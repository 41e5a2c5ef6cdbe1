"""A read gives a function the whole truth, or fails the call."""

import pytest

from tests.support import guests
from tests.support.checkouts import ANY, keys_in
from tests.support.databases import sql
from tests.support.queries import booking, query, register_booking, register_puppet, store
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.sources import register_source, source_in

MISSPELT = {"as": "found", "datastore": "bokings"}
ALLOW = source_in("javascript", "export default () => ({});")


@pytest.mark.parametrize(
    "read",
    [
        {"kind": "query"},
        {"kind": "record", "key": "'k'"},
        {"kind": "records", "keys": "['k']"},
        {"kind": "counter", "counter": "'n'"},
    ],
    ids=lambda read: read["kind"],
)
async def test_no_write_rests_on_a_datastore_that_does_not_exist(local_shop, read):
    shop = local_shop
    await shop.datastores.create("bookings")
    await register_puppet(shop, "book", read | MISSPELT, writes=["bookings"])
    await register_puppet(shop, "look", read | MISSPELT)
    await register_source(shop, "guard", ALLOW, reads=[read | MISSPELT])
    await shop.datastores.update("bookings", write_function="guard")

    call = await shop.call("function__book", booking("b", "attic", 1, 2))
    assert call.error_code == "executor_failed" and "'bokings', which does not exist" in call.text
    with refused("validation_error", "data", "'bokings', which does not exist"):
        await shop.records.put("bookings", "b", {})
    assert await keys_in(shop, "bookings") == []
    assert (await shop.call("function__look")).error_code is None
    await shop.datastores.create("bokings")
    assert (await shop.call("function__book", booking("b", "attic", 1, 2))).error_code is None


async def test_no_write_rests_on_a_null_operand(local_shop):
    shop = local_shop
    await shop.datastores.create("bookings")
    await register_booking(shop, runs_as="backend")
    stay = booking("second", "attic", 1, 3)
    for arguments in (stay | {"room": None}, {k: v for k, v in stay.items() if k != "until"}):
        call = await shop.call("function__book", arguments)
        assert call.error_code == "invalid_arguments" and "gave null" in call.text
    assert await keys_in(shop, "bookings") == []

    where = {"a": {"in": ["'x'", "arguments.a"]}, "b": {"in": "arguments.b"}}
    read = query("bookings", where=where | {"c": {"eq": "arguments.c", "optional": True}})
    await register_puppet(shop, "f", read, writes=["bookings"], runs_as="backend")
    for arguments in ({"b": [1]}, {"a": 1, "b": [1, None]}):
        assert (await shop.call("function__f", arguments)).error_code == "invalid_arguments"
    assert (await shop.call("function__f", {"a": 1, "b": []})).error_code is None


async def test_a_write_function_has_null_operands_only_for_what_cannot_be_there(local_shop):
    shop = local_shop
    await shop.datastores.create("users")
    reads = [
        query("users", side, where={"email": {"eq": f"arguments.{side}.email"}}, limit=1)
        for side in ("data", "previous")
    ]
    await register_source(shop, "guard", ALLOW, reads=reads)
    await shop.datastores.update("users", write_function="guard")
    with refused("validation_error", "data", "`arguments.data.email` gave null"):
        await shop.records.put("users", "ann", {"emial": "a"})
    await shop.records.put("users", "ann", {"email": "a"})
    await shop.records.delete("users", "ann")


@pytest.mark.parametrize("indexes", [[], [{"fields": ["n"]}]], ids=["plain", "indexed"])
async def test_a_read_that_does_not_page_gives_every_match(database_url, indexes):
    limits = {"scanned_records": 700, "input_bytes": 100_000}
    async with open_in(database_url, settings={"limits": limits}) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d", indexes=indexes)
        await store(shop, "d", {f"k{n}": {"n": n} for n in range(600)})
        await register_puppet(shop, "all", query("d", order="-n"))
        await register_puppet(shop, "some", query("d", order="-n", limit="arguments.limit"))
        await register_puppet(shop, "paged", query("d", order="-n", cursor="arguments.cursor"))
        for name, size in [("all", 600), ("some", 600), ("paged", 50)]:
            found = (await shop.call(f"function__{name}")).result["reads"]["found"]
            assert [each["data"]["n"] for each in found["records"]] == [*range(600)][::-1][:size]
            assert bool(found["next_cursor"]) == (size < 600)
        assert len((await shop.records.query("d", limit=None)).data) == 50

        for more, limit in [
            ({"large": {"text": "x" * 100_000}}, "input_bytes"),
            ({f"more{n}": {} for n in range(101)}, "scanned_records"),
        ]:
            await store(shop, "d", more)
            call = await shop.call("function__all")
            assert call.error_code == "query_too_broad" and limit in call.text


async def test_a_replay_does_not_take_one_page_for_every_match(local_shop, sqlite_url):
    shop = local_shop
    await shop.datastores.create("d")
    await store(shop, "d", {f"k{n}": {"n": n} for n in range(60)})
    every = query("d", where={"n": {"lt": "arguments.below"}})
    function = await register_puppet(shop, "f", every | {"limit": 50}, journal_days=1)
    for read in (every, every | {"order": "$key"}):
        await shop.functions.create_version(
            function.id, **ANY, module=guests.puppet(), reads=[read]
        )
    for below in (10, 60):
        await shop.call("function__f", {"below": below}, version=1)
    # As release 0.2.0 kept them, whose reads without a limit were given 50 records.
    sql(sqlite_url, "UPDATE journal SET version = 2")
    replays = [await shop.functions.replay(function.id, version=n) for n in (1, 2, 3)]
    assert [(each.same, each.different) for each in replays] == [(2, 0), (2, 0), (1, 0)]
