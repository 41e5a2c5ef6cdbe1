"""What a query promises beyond its matches: errors, limits, access, and calls that race."""

import hashlib
import json
import sys
import tracemalloc
from fractions import Fraction
from itertools import count, pairwise
from random import Random

import pytest

from greenroom.runtime.queries.entries import encoded
from greenroom.runtime.queries.values import ranked
from greenroom.runtime.queries.words import folded
from tests.support.access import Issuer
from tests.support.checkouts import ANY, keys_in, register, together
from tests.support.functions import rewrapping
from tests.support.policies import rule
from tests.support.queries import (
    booking,
    keys_of,
    put,
    query,
    register_booking,
    register_puppet,
    store,
    until_ready,
)
from tests.support.refusals import refused
from tests.support.seams import open_in, storage_that
from tests.support.servers import client, serving

ORDERS = {
    f"O-{n}": {"customer": ["ann", "bob"][n % 2], "placed_at": n, "total": 0.1} for n in range(12)
}
TAKE = """
export default function run(call) {
  const [{ key, data }] = call.reads.found.records;
  call.put("jobs", key, { is_done: 1 });
  return { n: data.n };
}
"""
MINE = {"customer": {"eq": "context.subject"}}


async def found(handle, name, **arguments):
    call = await handle.call(f"function__{name}", arguments)
    assert call.error_code is None, call.text
    return call.result["reads"]["found"]


async def test_my_last_five_orders_page_by_page(local_shop, clock):
    shop = local_shop
    await shop.datastores.create("orders")
    await store(shop, "orders", ORDERS)
    period = {"gte": "arguments.since", "lt": "context.now", "optional": True}
    read = query("orders", where=MINE | {"placed_at": period}, order="-placed_at", limit=5)
    read |= {"cursor": "arguments.cursor", "count": True, "sum": ["total"]}
    later = {"kind": "records", "as": "again", "datastore": "orders"}
    later["keys"] = "reads.found.records[:1].key"
    await register_puppet(shop, "mine", read, later, context=["subject", "now"], runs_as="backend")
    ann = shop.for_person("ann")

    reads = (await ann.call("function__mine")).result["reads"]
    first, newest = reads["found"], await shop.records.get("orders", "O-10")
    assert [each["key"] for each in first["records"]] == ["O-10", "O-8", "O-6", "O-4", "O-2"]
    assert reads["again"] == [{"key": "O-10", "data": newest.data, "etag": newest.etag}]
    assert (first["records"][0], first["count"], first["sums"]) == (
        reads["again"][0],
        6,
        {"total": 0.6},
    )
    clock.at_ms = clock.now_ms() + 5000  # Another `now` does not make it another query.
    second = await found(ann, "mine", cursor=first["next_cursor"])
    assert ([each["key"] for each in second["records"]], second["next_cursor"]) == (["O-0"], None)
    assert (await found(ann, "mine", since=7))["count"] == 2
    nothing = {"records": [], "next_cursor": None, "count": 0, "sums": {"total": 0}}
    assert await found(shop, "mine") == nothing
    stolen = await shop.for_person("bob").call("function__mine", {"cursor": first["next_cursor"]})
    assert stolen.error_code == "invalid_arguments" and "cursor must be" in stolen.text


async def test_the_route_answers_with_a_list_page(shop, api):
    await shop.datastores.create("orders")
    await store(shop, "orders", ORDERS)
    listed = (await api.get("/datastores/orders/records?limit=2")).json()
    answer = (await api.post("/datastores/orders/query", json={"limit": 2})).json()
    assert answer == listed | {"next_cursor": answer["next_cursor"]}
    totals = await api.post("/datastores/orders/query", json={"limit": 0, "sum": ["total"]})
    assert totals.json() == {"object": "list", "data": [], "next_cursor": None} | {
        "sums": {"total": 1.2}
    }
    for other in ({"order": "-$key"}, {"where": {"total": {"gt": 0}}}):
        body = other | {"cursor": answer["next_cursor"]}
        error = (await api.post("/datastores/orders/query", json=body)).json()["error"]
        assert (error["code"], error["field"]) == ("validation_error", "cursor")
    with refused("not_found"):
        await shop.for_person("ann").records.query("orders")


BAD_ANYWHERE = [
    ({"where": {"a": "x"}}, "where.a", "at least one condition"),
    ({"where": {"a": {"optional": True}}}, "where.a", "at least one condition"),
    ({"where": {"a": {"like": 1}}}, "where.a.like", "not a known field"),
    ({"where": {"a..b": {"eq": 1}}}, "where.a..b", "dotted path"),
    ({"where": {f"f{n}": {"eq": 1} for n in range(9)}}, "where", "the limit is 8"),
    ({"where": {"a": {"eq": [1]}}}, "where.a.eq", "not a list"),
    ({"where": {"a": {"gt": {}}}}, "where.a.gt", "not an object"),
    ({"where": {"a": {"in": 1}}}, "where.a.in", "must be a list"),
    ({"where": {"a": {"in": [[]]}}}, "where.a.in", "not a list"),
    ({"where": {"a": {"in": [*range(101)]}}}, "where.a.in", "the limit is 100"),
    ({"where": {"a": {"exists": 1}}}, "where.a.exists", "true or false"),
    ({"where": {"a": {"prefix": 1}}}, "where.a.prefix", "must be text"),
    ({"where": {"a": {"words": True}}}, "where.a.words", "must be text"),
    ({"order": "-$created"}, "order", "or $key"),
    ({"limit": 201}, "limit", "200"),
    ({"limit": True}, "limit", "limit"),
    ({"sum": [*"abcde"]}, "sum", "at most 4"),
]
BAD_IN_A_READ = [
    ({"where": {"a": {"eq": "confirmed"}}}, "where.a.eq", "\"'confirmed'\""),
    ({"where": {"a": {"in": ["'a'", "b"]}}}, "where.a.in", "\"'b'\""),
    ({"where": {"a": {"eq": "2027-01-05"}}}, "where.a.eq", "\"'2027-01-05'\""),
    ({"where": {"a": {"eq": "to_number(argument.n)"}}}, "where.a.eq", "begins with argument,"),
    ({"where": {"a": {"eq": "context.now"}}}, "where.a.eq", "context does not have"),
    ({"where": {"a": {"eq": "reads.found.count"}}}, "where.a.eq", "no earlier read"),
    ({"where": {"a": {"eq": None}}}, "where.a.eq", "use exists"),
    ({"cursor": "cursor"}, "cursor", "begins with cursor"),
    *(
        ({"where": {"a": {"eq": use, "optional": True}}}, "where.a.eq", "cannot be optional")
        for use in (
            "context.subject",
            "arguments.who || context.subject",
            "@.context | subject",
            "values(context)[0]",
            "[@][0].context.subject",
        )
    ),
]


async def test_a_bad_query_is_refused_with_its_field_and_the_cause(local_shop):
    shop = local_shop
    await shop.datastores.create("d")
    for fields, field, cause in BAD_ANYWHERE:
        with refused("validation_error", field, cause):
            await shop.records.query("d", **fields)
    await shop.records.query("d", where={"a": {"words": "é" * 2048}})
    with refused("validation_error", "where.a.words", "the limit is 2048"):
        await shop.records.query("d", where={"a": {"words": "é" * 2049}})
    for fields, field, cause in BAD_ANYWHERE + BAD_IN_A_READ:
        with refused("validation_error", f"reads[0].{field}", cause):
            await register_puppet(shop, "f", query("d", **fields), context=["subject"])

    where = {"a": {"gt": "to_number(arguments.a) || arguments.a", "in": "arguments.all[?ok].n"}}
    await register_puppet(shop, "f", query("d", where=where, limit="arguments.limit"))
    assert (await found(shop, "f"))["records"] == []
    for arguments, cause in [
        ({"a": []}, "where.a.gt takes text, numbers and booleans, not a list"),
        ({"a": "inf"}, "where.a.gt is NaN or infinite"),
        ({"limit": 2.5}, "limit must be a whole number"),
    ]:
        call = await shop.call("function__f", arguments)
        assert call.error_code == "invalid_arguments" and f"'found', {cause}" in call.text


async def test_a_broad_query_is_refused_with_the_index_that_then_serves_it(database_url):
    async with open_in(database_url, settings={"limits": {"scanned_records": 12}}) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("orders", open_to_persons=True)
        await store(shop, "orders", ORDERS)
        await store(shop.for_person("bob"), "orders", {f"B-{n}": {} for n in range(20)})
        for handle in (shop, shop.for_person("ann")):
            assert (await handle.records.query("orders", count=True)).count == 12
        more = {f"P-{n}": {"customer": "cy", "placed_at": n, "note": "gift"} for n in range(30)}
        await store(shop, "orders", more | {"Q": {"note": "Gift wrapped"}})
        assert len((await shop.records.query("orders", limit=11)).data) == 11

        ann, cy = {"customer": {"eq": "ann"}}, {"customer": {"eq": "cy"}}
        await register_puppet(shop, "f", query("orders", order="placed_at"))
        call = await shop.call("function__f")
        assert call.error_code == "query_too_broad" and '{"fields": ["placed_at"]}' in call.text
        for asked, index, keys in [
            ({"where": ann, "limit": 9}, {"fields": ["customer"]}, 6),
            ({"where": cy, "order": "-placed_at"}, {"fields": ["customer", "placed_at"]}, 5),
            ({"where": {"placed_at": {"gt": 27}}}, {"fields": ["placed_at"]}, 2),
            ({"where": {"note": {"words": "gift wrap"}}}, {"words": "note"}, 1),
        ]:
            await shop.datastores.update("orders", indexes=None)
            with refused("query_too_broad", None, f"scanned_records). Add {json.dumps(index)} "):
                await shop.records.query("orders", **{"limit": 5} | asked)
            await shop.datastores.update("orders", indexes=[index])
            await until_ready(shop, "orders")
            assert len((await shop.records.query("orders", **{"limit": 5} | asked)).data) == keys
        with refused("query_too_broad", None, "would not help"):
            await shop.records.query("orders", where={"note": {"words": "gift"}}, count=True)


async def test_a_query_of_several_loads_sees_one_instant(database_url):
    """Between any two of its loads, another server moves 1 from the first record to the last."""
    moves = count(1)

    async def move(step, *arguments):
        if step == "fetch" and "key_scans" in arguments[0].values:
            moved = next(moves)
            await other.datastores.batch(
                [put("d", "a", {"n": -moved}), put("d", "z", {"n": moved})]
            )

    async with (
        open_in(database_url) as second,
        open_in(database_url, storage=storage_that(move)) as first,
    ):
        shop, other = await first.workspace(), await second.workspace()
        await other.datastores.create("d")
        await store(other, "d", {f"k{n}": {"n": 1} for n in range(300)})
        assert (await shop.records.query("d", sum=["n"])).sums == {"n": 300}
    assert next(moves) > 3


async def test_large_records_are_summed_a_few_at_a_time(local_shop):
    shop = local_shop
    await shop.datastores.create("d")
    for n in range(400):  # 100 MB
        await shop.records.put("d", f"k{n:03}", {"n": n, "text": f"{-n:0250000}"})
    await register_puppet(shop, "f", query("d", order="text", limit=2, sum=["n"]))
    await register_puppet(shop, "all", query("d", limit=200))
    tracemalloc.start()
    try:
        page = await shop.records.query("d", order="-text", sum=["n"])
        in_a_call = await found(shop, "f")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert page.sums == in_a_call["sums"] == {"n": 79_800}
    assert keys_of(page) == ["k000", "k399", "k398", "k397"] and page.next_cursor
    assert peak < 60e6
    assert "input_bytes" in (await shop.call("function__all")).text


async def test_a_call_that_writes_is_denied_if_policy_could_hide_a_match(runtime, keys, shop):
    await shop.datastores.create("d")
    await store(shop, "d", {"mine/1": {}, "theirs/1": {}})
    read = query("d", where={"$key": {"prefix": "arguments.prefix"}}, count=True)
    await register_puppet(shop, "writing", read, writes=["d"], runs_as="caller")
    await register_puppet(shop, "reading", read)
    for rules, prefix, seen, is_denied in [
        ([rule("deny", "record", "other/*")], "", 2, False),
        ([rule("deny", "record", "d/*", "write")], "", 2, False),
        ([rule("allow", "record", "*")], "", 2, False),
        ([rule("deny", "record", "*/unused")], "", 2, True),
        ([rule("deny", "record", "d/theirs/1")], "", 1, True),
        ([rule("deny", "record", "d/theirs/1")], "mine/", 1, False),
        ([rule("allow", "record", "d/mine/*")], "m", 1, True),
        ([rule("allow", "record", "d/mine/*")], "mine/", 1, False),
        ([rule("allow", "record", "d/*1")], "", 2, True),
    ]:
        caller = await Issuer(runtime, keys).handle(policy=rules)
        assert (await found(caller, "reading", prefix=prefix))["count"] == seen
        call = await caller.call("function__writing", {"prefix": prefix})
        assert call.error_code == ("denied_by_policy" if is_denied else None), (rules, prefix)
    blind = await Issuer(runtime, keys).handle(policy=[rule("deny", "datastore", "d")])
    assert (await found(blind, "reading", prefix=""))["count"] == 0


@pytest.mark.parametrize("indexes", [[], [{"fields": ["room", "until"]}]], ids=["plain", "indexed"])
async def test_one_of_64_visitors_over_two_servers_gets_the_room(
    runtime, keys, shop, url, database_url, indexes
):
    await shop.datastores.create("bookings", indexes=indexes)
    await register_booking(shop, runs_as="backend", callers=["persons"])
    issuer = await Issuer(runtime, keys).handle()
    tokens = [(await issuer.subjects.create_token(f"guest-{n}")).token for n in range(64)]
    async with open_in(database_url) as second, serving(second) as other, client("") as http:
        for room in ("attic", "cellar"):
            responses = await together(
                *(
                    http.post(
                        f"{[url, other][n % 2]}/tools/function__book/call",
                        json={"arguments": booking(f"{room}-{n}", room, n % 5, 5 + n % 3)},
                        headers={"authorization": f"Bearer {token}"},
                    )
                    for n, token in enumerate(tokens)
                )
            )
            answers = [response.json() for response in responses]
            assert [answer["error_code"] for answer in answers] == [None] * 64
            assert sum(answer["result"]["wrote"] for answer in answers) == 1
    assert [key.partition("-")[0] for key in await keys_in(shop, "bookings")] == ["attic", "cellar"]


@pytest.mark.parametrize("index", [["is_done", "n"], ["is_done"]], ids=["in order", "sorted"])
async def test_calls_that_each_take_the_first_job_take_different_ones(sqlite_url, index):
    """Each takes away what the wave's shared search had found for the next."""
    limits = {"scanned_records": 600 if len(index) == 1 else 20}
    async with open_in(sqlite_url, settings={"limits": limits}) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("jobs", indexes=[{"fields": index}])
        await store(shop, "jobs", {f"j{n}": {"is_done": 0, "n": n} for n in range(600)})
        read = query("jobs", where={"is_done": {"eq": 0}}, order="n", limit=1)
        source = {"language": "javascript", "entry": "main.js", "files": {"main.js": TAKE}}
        await shop.functions.create(
            "take", **ANY, source=source, reads=[read], writes=["jobs"], runs_as="backend"
        )
        calls = await together(*(shop.call("function__take") for _ in range(400)))
    assert sorted(call.result["n"] for call in calls) == [*range(400)]


async def test_a_write_function_sees_the_earlier_operations_of_its_batch(local_shop):
    shop = local_shop
    await shop.datastores.create("users", indexes=[{"fields": ["email"]}])
    read = query("users", where={"email": {"eq": "arguments.data.email"}}, limit=0, count=True)
    module = rewrapping(b'{"result":{"data":{"email":"a","saw":', b"}}}")
    await register(shop, "guard", module, reads=[read])
    await shop.datastores.update("users", write_function="guard")
    await shop.records.put("users", "u0", {"email": "a"})
    await store(shop, "users", {key: {"email": "a"} for key in ("u1", "u2")})
    users = (await shop.records.query("users")).data
    assert [user.data["saw"]["reads"]["found"]["count"] for user in users] == [0, 1, 2]


def test_encoded_numbers_sort_as_the_numbers_do():
    random = Random(0)
    numbers = [0, 5e-324, sys.float_info.max, 2**1022 + 1, 2**1022]
    for _ in range(2000):
        whole = random.getrandbits(random.randint(1, 80))
        numbers += [whole, whole + 1, float(whole), whole * 2.0 ** random.randint(-900, 900)]
    numbers += [-number for number in numbers]
    numbers.sort(key=Fraction)
    for one, other in pairwise(numbers):
        a, b = encoded(ranked(one)), encoded(ranked(other))
        assert (a == b) if one == other else (a < b), (one, other)


def test_words_are_split_alike_by_every_python():
    """Stored index entries depend on this. It covers every plane that has letters with a case."""
    assert folded("Łódź’s Café™ ﬁne😀Straße 東京").split() == [
        *("lodz", "s", "cafe", "fine", "strasse", "東京")
    ]
    text = "".join(chr(n) for n in range(1, 0x20000) if not 0xD800 <= n < 0xE000)
    assert hashlib.sha256(folded(text).encode()).hexdigest()[:16] == "31ddcb7a3487ef02"
