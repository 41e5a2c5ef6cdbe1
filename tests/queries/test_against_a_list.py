"""Random queries on random records, against `model`."""

from random import Random

import pytest
import trio

from tests.access.test_keys import Issuer
from tests.access.test_policy import rule
from tests.queries.model import INDEXES, KEYS, expected, random_data, random_query
from tests.queries.rig import keys_of, put, query, register_puppet, store, until_ready
from tests.support.checkouts import together

indexed_or_not = pytest.mark.parametrize("indexes", [[], INDEXES], ids=["plain", "indexed"])


async def all_pages(handle, asked):
    keys, totals, cursor = [], [], ""
    while cursor is not None:
        page = await handle.records.query("things", **asked, cursor=cursor)
        assert len(page.data) == asked["limit"] or page.next_cursor is None
        assert page.data or not cursor
        keys, cursor = keys + keys_of(page), page.next_cursor
        totals.append({"count": page.count, "sums": page.sums} if "count" in asked else {})
    assert all(each == totals[0] for each in totals)
    return keys, totals[0]


@indexed_or_not
async def test_every_page_is_as_the_list_says_for_every_caller(runtime, keys, shop, indexes):
    random, issuer = Random(len(indexes)), Issuer(runtime, keys)
    await shop.datastores.create("things", open_to_persons=True, indexes=indexes[:3])
    own = {
        name: {k: random_data(random) for k in random.sample(KEYS, 16)} for name in ("ann", "bo")
    }
    for name, records in own.items():
        await store(shop.for_person(name), "things", records)
    shared = {key: random_data(random) for key in random.sample(KEYS, 28)}
    await store(shop, "things", {key: random_data(random) for key in KEYS})
    await shop.datastores.update("things", indexes=indexes)
    await store(shop, "things", shared)
    for key in KEYS - shared.keys():
        await shop.records.delete("things", key)
    await until_ready(shop, "things")

    policy = [rule("allow", "record", "things/k*"), rule("deny", "record", "things/*2")]
    allowed = {key for key in KEYS if key[0] == "k" and key[-1] != "2"}
    anns = own["ann"] | shared
    callers = [
        (shop, shared),
        (shop.for_person("ann"), anns),
        (await issuer.handle(policy=policy), {k: shared[k] for k in shared.keys() & allowed}),
        (await issuer.visitor("ann", policy=policy), {k: anns[k] for k in anns.keys() & allowed}),
    ]
    with_matches = 0
    for _ in range(120):
        (handle, records), asked = random.choice(callers), random_query(random)
        matches, totals = expected(records, asked)
        assert await all_pages(handle, asked) == (matches if asked["limit"] else [], totals), asked
        with_matches += len(matches) > asked["limit"] > 0
    assert with_matches > 20


async def test_so_is_a_page_that_takes_many_rounds_and_large_records(shop):
    random = Random(1)
    await shop.datastores.create("things", indexes=INDEXES)
    records = {f"k{n}": random_data(random) for n in range(1500)}
    for key in random.sample(sorted(records), 30):
        records[key]["padding"] = "x" * 30_000
    await store(shop, "things", records)
    for _ in range(40):
        asked = random_query(random) | {"limit": random.choice([7, 200])}
        if random.random() < 0.2:  # In over a thousand entries, so that the order is tried first.
            asked["where"] = {"title": {"words": "mu"}}
        (matches, totals), size, cursor = expected(records, asked), asked["limit"], None
        for start in range(0, min(len(matches), 2 * size) or 1, size):
            page = await shop.records.query("things", **asked, cursor=cursor)
            assert keys_of(page) == matches[start : start + size], asked
            assert not totals or {"count": page.count, "sums": page.sums} == totals
            cursor = page.next_cursor


def as_read(asked):
    """The same query with every operand taken from the arguments, and those arguments."""
    where, operands = {}, []
    for field, conditions in asked["where"].items():
        where[field] = dict(conditions)
        for test in sorted(conditions.keys() - {"optional"}):
            where[field][test] = f"arguments.operands[{len(operands)}]"
            operands.append(conditions[test])
    return query("things", **asked | {"where": where, "cursor": "arguments.cursor"}), operands


@indexed_or_not
async def test_a_call_sees_the_writes_of_the_calls_before_it(shop, indexes):
    """The calls are made at once, and the counter tells in which order they took effect."""
    random = Random(7 + len(indexes))
    await shop.datastores.create("things", open_to_persons=True, indexes=indexes)
    await shop.datastores.create("turns")
    records = {"ann": {key: random_data(random) for key in KEYS[::2]}}
    records[None] = {key: random_data(random) for key in KEYS[::3]}
    await store(shop.for_person("ann"), "things", records["ann"])
    await store(shop, "things", records[None])
    turn = {"kind": "counter", "as": "turn", "datastore": "turns", "counter": "'n'"}
    count = {"op": "counter", "datastore": "turns", "counter": "n"}
    questions = []
    while len(questions) < 16:
        asked = random_query(random)
        if len(expected(records["ann"] | records[None], asked)[0]) > 2:
            read, operands = as_read(asked)
            name = f"q{len(questions)}"
            await register_puppet(shop, name, read, turn, writes=["things", "turns"])
            questions.append([name, asked, operands, None, None])

    async def call(question, person, changes):
        name, _, operands, cursor, _ = question = list(question)
        operations = [
            put("things", key, data)
            if data
            else {"op": "delete", "datastore": "things", "key": key}
            for key, data in changes.items()
        ]
        arguments = {"operands": operands, "cursor": cursor, "operations": [count, *operations]}
        await trio.sleep(random.choice([0, 0, 0.005]))
        handle = shop.for_person(person) if person else shop
        return await handle.call(f"function__{name}", arguments), question, person, changes

    def some_changes():
        return {key: random.choice([None, random_data(random)]) for key in random.sample(KEYS, 2)}

    checked = 0
    for _ in range(4):
        answers = await together(
            *(
                call(random.choice(questions), random.choice([None, "ann"]), some_changes())
                for _ in range(80)
            )
        )
        assert {answer.error_code for answer, *_ in answers} <= {None, "denied_by_policy"}
        done = [each for each in answers if each[0].result]
        done.sort(key=lambda each: each[0].result["reads"]["turn"]["next"])
        for answer, (name, asked, _, _, after), person, changes in done:
            found, seen = answer.result["reads"]["found"], records[person] | records[None]
            matches, totals = expected(seen, asked)
            if after:  # The record at which the cursor was made, as it then was.
                order = {"order": asked["order"]}
                matches = [key for key in matches if follows(key, seen[key], after, order)]
            page = matches[: asked["limit"]]
            assert [(r["key"], r["data"]) for r in found["records"]] == [(k, seen[k]) for k in page]
            assert bool(found["next_cursor"]) == (0 < len(page) < len(matches))
            assert found.get("count") == totals.get("count")
            # The puppet rounds an integer of more than 64 bits.
            assert found.get("sums", {}) == pytest.approx(totals.get("sums", {}), rel=1e-15, abs=0)
            last = (page[-1], seen[page[-1]]) if found["next_cursor"] else None
            questions[int(name[1:])][3:] = found["next_cursor"], last
            records[person] = {k: v for k, v in (records[person] | changes).items() if v}
            checked += 1
    assert checked > 160


def follows(key, data, earlier, order):
    """Whether a record comes after the `earlier` one, which may have had the same key."""
    if key != earlier[0]:
        return expected({key: data, earlier[0]: earlier[1]}, order)[0][1] == key
    pairs = ({"1": data, "2": earlier[1]}, {"2": data, "1": earlier[1]})
    is_later = [expected(pair, order)[0][1] for pair in pairs] == ["1", "2"]
    return is_later and "$key" not in order["order"]
