"""Random queries on random records, against `model`."""

from contextlib import suppress
from random import Random

import pytest
import trio

from greenroom import GreenroomError
from tests.support.access import Issuer
from tests.support.checkouts import together
from tests.support.policies import rule
from tests.support.queries import keys_of, put, query, register_puppet, store, until_ready
from tests.support.query_model import (
    INDEXES,
    KEYS,
    Fails,
    expected,
    in_order,
    random_data,
    random_query,
)

indexed_or_not = pytest.mark.parametrize("indexes", [[], INDEXES], ids=["plain", "indexed"])


async def check_pages(handle, records, asked, most=999):
    """Gives the number of pages, which is 0 if the query fails as it should."""
    rest, cursor = in_order(records, asked["order"]), None
    for pages in range(1, most + 1):
        try:
            keys, has_more, totals = expected(records, asked, set(rest).__contains__)
        except Fails as fails:
            with pytest.raises(GreenroomError, match="The query cannot") as refusal:
                await handle.records.query("things", **asked, cursor=cursor)
            assert refusal.value.field.partition(".")[0] in fails.args[0], asked
            return 0
        page = await handle.records.query("things", **asked, cursor=cursor)
        assert (keys_of(page), bool(page.next_cursor)) == (keys, has_more), asked
        assert not totals or {"count": page.count, "sums": page.sums} == totals, asked
        if not has_more:
            return pages
        rest, cursor = rest[rest.index(keys[-1]) + 1 :], page.next_cursor
    return most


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
    pages = [await check_pages(*random.choice(callers), random_query(random)) for _ in range(200)]
    assert sum(each > 1 for each in pages) > 20 and pages.count(0) > 10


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
        await check_pages(shop, records, asked, most=2)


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
        page = []
        with suppress(Fails):
            page, _, _ = expected(records["ann"] | records[None], asked | {"limit": 3})
        if len(page) == 3 and all(
            None not in each.values() or each["optional"] for each in asked["where"].values()
        ):
            read, operands = as_read(asked)
            name = f"q{len(questions)}"
            await register_puppet(
                shop, name, read, turn, writes=["things", "turns"], runs_as="caller"
            )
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
    for _ in range(6):
        answers = await together(
            *(
                call(random.choice(questions), random.choice([None, "ann"]), some_changes())
                for _ in range(80)
            )
        )
        for answer, *_ in answers:
            is_unfit = "The read 'found' cannot" in answer.text
            assert answer.error_code in (None, "denied_by_policy") or is_unfit, answer.text
        done = [each for each in answers if each[0].result]
        done.sort(key=lambda each: each[0].result["reads"]["turn"]["next"])
        for answer, (name, asked, _, _, after), person, changes in done:
            found, seen = answer.result["reads"]["found"], records[person] | records[None]
            # `after` is the record at which the cursor was made, as it then was.
            rest = {k for k in seen if not after or follows(k, seen[k], after, asked["order"])}
            page, has_more, totals = expected(seen, asked, rest.__contains__)
            assert [(r["key"], r["data"]) for r in found["records"]] == [(k, seen[k]) for k in page]
            assert bool(found["next_cursor"]) == has_more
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
        return in_order({key: data, earlier[0]: earlier[1]}, order)[1] == key
    pairs = ({"1": data, "2": earlier[1]}, {"2": data, "1": earlier[1]})
    is_later = [in_order(pair, order)[1] for pair in pairs] == ["1", "2"]
    return is_later and "$key" not in order
