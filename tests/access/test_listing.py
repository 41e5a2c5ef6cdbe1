"""Listing under a policy: the same pages as a plain filter gives, for about what they return."""

from itertools import product
from random import Random

import pytest

from greenroom.runtime.access.policy import Policy
from greenroom.runtime.paging import position_of
from greenroom.storage.transactions.definitions import DATASTORES
from tests.support.access import Issuer, refusal, register
from tests.support.policies import put, rule
from tests.support.remembering import runs
from tests.support.seams import open_in, storage_that

LETTERS = "ab/*\ud7ff\U0010ffff"  # The last two have no next character that can be stored.
KEYS = sorted("".join(word) for size in (1, 2, 3) for word in product(LETTERS, repeat=size))


def some_rules(random):
    def pattern():
        start = random.choice(["ab/", "ab/", "ab/", "*/", "a*", "*b/", "*", "a", "b/"])
        middle = "".join(random.choices(LETTERS, k=random.randint(0, 3)))
        return start + middle + random.choice(["", "*", "*"])

    return [
        rule(
            random.choice(["allow", "deny"]),
            "record",
            pattern(),
            *random.choice([[], [], ["read"], ["write"]]),
        )
        for _ in range(random.randint(1, 5))
    ]


def test_the_ranges_hold_all_that_a_policy_allows():
    random, narrowed = Random(0), 0
    for _ in range(1500):
        policy = Policy(rules := some_rules(random))
        ranges = policy.readable_ranges("record", "ab/")
        inside = [k for first, end in ranges for k in KEYS if first <= k and (not end or k < end)]
        allowed = [key for key in KEYS if policy.allows_record("read", "ab", key)]
        assert inside == sorted(set(inside)) and set(allowed) <= set(inside), rules
        narrowed += 0 < len(inside) < len(KEYS)
    assert narrowed > 300


async def test_pages_are_those_of_a_plain_filter(runtime, keys, shop):
    random = Random(1)
    await shop.datastores.create("ab", open_to_persons=True)
    own, shared = random.sample(KEYS, 100), random.sample(KEYS, 150)
    await shop.for_person("ann").datastores.batch([put("ab", k, data={"of": "ann"}) for k in own])
    await shop.datastores.batch([put("ab", key, data={"of": "all"}) for key in shared])
    for _ in range(40):
        policy = Policy(rules := some_rules(random))
        caller = await Issuer(runtime, keys).handle(policy=rules)
        stored = dict.fromkeys(shared, "all")
        if random.random() < 0.5:
            caller, stored = caller.for_person("ann"), dict.fromkeys(own, "ann") | stored
        prefix, limit = random.choice(["", "", *LETTERS]), random.choice([3, 7, 40])
        expected = [
            (key, of)
            for key, of in sorted(stored.items())
            if key.startswith(prefix) and policy.allows_record("read", "ab", key)
        ]
        cursor = None
        for start in range(0, len(expected) or 1, limit):
            page = await caller.records.list("ab", prefix=prefix, limit=limit, cursor=cursor)
            assert [(r.key, r.data["of"]) for r in page.data] == expected[start : start + limit]
            is_last, cursor = start + limit >= len(expected), page.next_cursor
            assert position_of(cursor) == (None if is_last else page.data[-1].key)


class Counted:
    def __init__(self):
        self.rows, self.steps, self.before_keys = [], [], None

    def storage(self):
        async def before(step, *arguments):
            self.steps.append(step)
            if self.before_keys and runs(DATASTORES.list_keys, arguments):
                action, self.before_keys = self.before_keys, None
                await action()

        return storage_that(before, fetched=lambda _, rows: self.rows.extend(rows))

    async def cost(self, listing):
        self.rows.clear()
        self.steps.clear()
        return (await listing).data, len(self.rows)


@pytest.fixture
async def counted(database_url):
    """With the keys k0000 to k2999 in `big`."""
    counted = Counted()
    async with open_in(database_url, storage=counted.storage()) as runtime:
        counted.issuer = Issuer(runtime, await runtime.init())
        shop = counted.shop = await runtime.workspace()
        await shop.datastores.create("big")
        for start in range(0, 3000, 250):
            await shop.datastores.batch([put("big", f"k{n:04}") for n in range(start, start + 250)])
        yield counted


async def test_a_page_reads_about_what_it_returns(counted):
    for effect, patterns, expected in [
        ("allow", ["big/k299*"], range(2990, 2995)),
        ("allow", ["big/k0001", "big/k1500", "big/k2999", "other/*"], [1, 1500, 2999]),
        ("allow", ["other/*"], []),
        ("deny", ["big/k0*", "*/k1*"], range(2000, 2005)),
        ("deny", ["b*"], []),
    ]:
        caller = await counted.issuer.handle(policy=[rule(effect, "record", p) for p in patterns])
        records, rows = await counted.cost(caller.records.list("big", limit=5))
        assert [record.key for record in records] == [f"k{n:04}" for n in expected]
        assert rows < 25


async def test_so_do_pages_of_datastores_and_functions(counted):
    for n in range(30):
        await counted.shop.datastores.create(f"n{n:02}")
        await register(counted.shop, f"n{n:02}")
    rules = [rule("allow", "datastore", "n2*"), rule("allow", "tool", "function__n2*")]
    caller = await counted.issuer.handle(policy=rules)
    for listing in (caller.datastores.list, caller.functions.list, caller.functions.list_live):
        found, rows = await counted.cost(listing(limit=2))
        assert [each.name for each in found] == ["n20", "n21"] and rows < 8


async def test_a_scan_reads_keys_alone_and_moves_to_the_connections_of_reports(counted):
    caller = await counted.issuer.handle(policy=[rule("allow", "record", "*999")])
    records, _ = await counted.cost(caller.records.list("big", limit=5))
    assert [record.key for record in records] == ["k0999", "k1999", "k2999"]
    assert sum('{"by":"caller"}' in tuple(row) for row in counted.rows) == 6 + 3
    assert "fetch_within" in counted.steps

    counted.before_keys = lambda: counted.shop.datastores.delete("big")
    assert await refusal(caller.records.list("big")) == "not_found"
