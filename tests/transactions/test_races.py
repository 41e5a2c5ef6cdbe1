"""Many callers, one record."""

import json
from collections import Counter

import trio

from greenroom import GreenroomError, open_runtime
from tests.support import guests
from tests.support.checkouts import (
    embedded,
    keys_in,
    register,
    register_tally,
    remote,
    stock_shop,
    together,
)
from tests.support.servers import client, server_process, serving

CARTS, MUGS, CALLERS = 2000, 1500, 64


async def sell_out(shop, callers):
    carts, numbers, refused = iter(range(CARTS)), [], []

    async def buy(call):
        for cart in carts:
            error_code, text = await call({"cart": f"k-{cart}"})
            assert error_code is None, text
            answer = json.loads(text)
            if answer["result"]["placed"]:
                numbers.append(answer["operations"][0]["value"])
            else:
                assert answer["result"]["reason"] == "sold_out"
                refused.append(f"k-{cart}")

    assert await together(*map(buy, callers)) == [None] * CALLERS
    assert sorted(numbers) == list(range(1, MUGS + 1))
    assert await keys_in(shop, "orders") == sorted(f"O-{n}" for n in numbers)
    assert await keys_in(shop, "carts") == sorted(refused)
    assert len(refused) == CARTS - MUGS
    assert (await shop.records.get("stock", "MUG")).data["left"] == 0


async def sell_out_among_rivals(shop, callers, rivals):
    """The rivals count their writes in the stock record itself, where a lost update would show."""
    read = {"kind": "record", "as": "mug", "datastore": "stock", "key": "'MUG'"}
    await register(shop, "rival", guests.puppet(), reads=[read], writes=["stock"])
    add = {"datastore": "stock", "key": "MUG", "read": "mug", "field": "calls", "by": 1}
    counts, over = Counter(), trio.Event()

    async def call_rival(call):
        while not over.is_set():
            error_code, text = await call({"add": add})
            assert error_code is None, text
            counts["calls"] += 1

    async def write_directly():
        while not (over.is_set() and counts["puts"]):
            mug = await shop.records.get("stock", "MUG")
            data = mug.data | {"puts": mug.data.get("puts", 0) + 1}
            try:
                await shop.records.put("stock", "MUG", data, if_match=mug.etag)
                counts["puts"] += 1
            except GreenroomError as error:
                assert error.code == "precondition_failed"

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_directly)
        for rival in rivals:
            nursery.start_soon(call_rival, rival)
        await sell_out(shop, callers)
        over.set()
    assert counts["calls"] > len(rivals)
    assert (await shop.records.get("stock", "MUG")).data == {"left": 0, **counts}


async def register_pair(shop):
    """Each of `left` and `right` writes its own datastore, and reads the other's."""
    for own, other in (("left", "right"), ("right", "left")):
        await shop.datastores.create(own)
        read = {"kind": "record", "as": "other", "datastore": other, "key": "arguments.key"}
        await register(shop, own, guests.puppet(), reads=[read], writes=[own])


async def assert_no_write_skew(shop, left, right):
    def marking(own, key):
        put = {"op": "put", "datastore": own, "key": key, "data": {"marked": True}}
        return {"key": key, "operations": [put]}

    for turn in range(40):
        key, exists = f"r-{turn}", turn % 2
        for name in ("left", "right") if exists else ():
            await shop.records.put(name, key, {"marked": False})
        answers = await together(left(marking("left", key)), right(marking("right", key)))
        assert [error_code for error_code, _ in answers] == [None, None]
        seen = [json.loads(text)["result"]["reads"]["other"] for _, text in answers]
        # In either serial order, the second sees the first's mark and the first sees none.
        assert sorted(bool(other and other["data"]["marked"]) for other in seen) == [False, True]


async def test_the_last_mug_is_sold_once(shop):
    await stock_shop(shop, carts=CARTS, mugs=MUGS)
    await sell_out(shop, [embedded(shop, "checkout")] * CALLERS)


async def test_rival_writers_cause_no_conflict_and_lose_no_update(shop):
    await stock_shop(shop, carts=CARTS, mugs=MUGS)
    callers, rivals = [embedded(shop, "checkout")] * CALLERS, [embedded(shop, "rival")] * 4
    await sell_out_among_rivals(shop, callers, rivals)


async def test_two_functions_never_both_commit_on_stale_reads(shop):
    await register_pair(shop)
    await assert_no_write_skew(shop, embedded(shop, "left"), embedded(shop, "right"))


async def test_the_promises_hold_across_processes(runtime, database_url):
    async def new_shop(email):
        key = (await runtime.init(email)).api_key
        shop = await runtime.authenticate(key)
        await stock_shop(shop, carts=CARTS, mugs=MUGS)
        return shop, key

    async with server_process(database_url) as one, server_process(database_url) as two:
        checkouts = [(one.url, "checkout"), (two.url, "checkout")] * (CALLERS // 2)
        shop, key = await new_shop("calm@example.com")
        async with remote(key, *checkouts) as callers:
            await sell_out(shop, callers)

        shop, key = await new_shop("contested@example.com")
        async with remote(key, (one.url, "rival"), (two.url, "rival"), *checkouts) as callers:
            await sell_out_among_rivals(shop, callers[2:], callers[:2])

        await register_pair(shop)
        async with remote(key, (one.url, "left"), (two.url, "right")) as (left, right):
            await assert_no_write_skew(shop, left, right)


async def test_a_failing_call_leaves_its_wave_unharmed(shop):
    await shop.datastores.create("log")
    await register(shop, "moody", guests.puppet(), writes=["log"], fuel_limit=5_000_000)
    operations = [
        {"op": "counter", "datastore": "log", "counter": "n"},
        {"op": "put", "datastore": "log", "key_from": {"operation": 0, "prefix": "N-"}, "data": {}},
    ]
    moods = [
        ({}, None),
        ({"spin": 10**12}, "out_of_fuel"),
        ({}, None),
        ({"allocate_mib": 100}, "out_of_memory"),
        ({}, None),
        ({"panic": True}, "trapped"),
    ] * 5
    call = embedded(shop, "moody")
    answers = await together(*(call(mood | {"operations": operations}) for mood, _ in moods))
    assert [code for code, _ in answers] == [code for _, code in moods]
    assert await keys_in(shop, "log") == sorted(f"N-{n}" for n in range(1, 16))


async def test_a_misbehaving_module_harms_no_other_function(shop, api):
    await register_tally(shop)
    vandals = {
        "out_of_fuel": guests.spinner(),
        "invalid_output": guests.flooder(),
        "trapped": guests.recurser(),
        "out_of_memory": guests.memory_eater(),
    }
    for code, module in vandals.items():
        await register(shop, code, module, writes=["tally"])
    names = [*vandals, "tally"] * 4
    *calls, health = await together(
        *(api.post(f"/tools/function__{name}/call") for name in names), api.get("/healthz")
    )
    assert [call.json()["error_code"] for call in calls] == [*vandals, None] * 4
    assert health.status_code == 200
    assert await keys_in(shop, "tally") == ["N-1", "N-2", "N-3", "N-4"]


async def test_a_long_run_holds_up_nobody_else(database_url):
    with trio.CancelScope() as scope:
        async with open_runtime(database_url) as runtime, trio.open_nursery() as nursery:
            shop = await runtime.workspace()
            await register_tally(shop)
            await register(shop, "long", guests.spinner(), writes=["tally"], fuel_limit=5 * 10**9)
            nursery.start_soon(shop.call, "function__long")
            await trio.sleep(0.05)
            async with serving(runtime) as url, client(url) as api:
                assert (await api.get("/healthz")).status_code == 200
            assert (await shop.call("function__tally")).error_code is None
            assert nursery.child_tasks
            scope.cancel()
