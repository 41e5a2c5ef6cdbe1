"""Work that `release.Tree.measure` runs in a process of its own, and that checks its own results.

It keeps to Greenroom's public names, so that it runs unchanged on a release.
"""

import gc
import itertools
import json
import os
import sys
import threading
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

import greenroom

WARM_UP = 256

# So that every call is checked against rules, as it would be in production.
POLICY = [
    {"effect": "allow", "resource": "tool", "pattern": "function__*"},
    {"effect": "deny", "resource": "record", "pattern": "payroll/*"},
]

COMPUTING = """
def run(call):
    total = 0
    for number in range(call.arguments["turns"]):
        total = (total + number * call.arguments["step"]) % 1_000_003
    return {"total": total}
"""


async def per_second(work, items, callers):
    queue = iter(items)

    async def caller():
        for item in queue:
            await work(item)

    started = time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(caller)
    return len(items) / (time.perf_counter() - started)


async def longest_stall(work):
    """The most seconds that a task which sleeps for 1 ms at a time had to wait during the work."""
    gaps = []

    async def tick():
        while True:
            started = time.perf_counter()
            await trio.sleep(0.001)
            gaps.append(time.perf_counter() - started)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        await trio.sleep(0.005)
        await work()
        await trio.sleep(0.005)
        nursery.cancel_scope.cancel()
    return max(gaps)


async def _keys(shop, datastore):
    keys, cursor = set(), ""
    while cursor is not None:
        page = await shop.records.list(datastore, limit=200, cursor=cursor)
        keys |= {record.key for record in page.data}
        cursor = page.next_cursor
    return keys


async def key_with_policy(runtime):
    first = await runtime.init()
    master = await runtime.authenticate(first.master_key)
    made = await master.keys.create(first.workspace_id, "bench", role="admin", policy=POLICY)
    return first.workspace_id, made.secret


async def first_key(database):
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        return (await key_with_policy(runtime))[1]


@asynccontextmanager
async def _warm_shop(database, manifest, count, callers, functions=1, warm_up=WARM_UP, **settings):
    """Yields a way to check out a cart, and the carts. Afterwards the books are checked.

    All buy one SKU, and the calls are dealt out among so many copies of the function.
    """
    carts = [f"cart-{number}" for number in range(warm_up + count)]
    names = itertools.cycle([f"function__checkout-{number}" for number in range(functions)])
    cart = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        shop = await runtime.authenticate((await key_with_policy(runtime))[1])
        for number in range(functions):
            fields = greenroom.read_manifest(manifest) | {"name": f"checkout-{number}"}
            function = await shop.functions.create(**fields)
            if settings:  # Such as `journal_days`, which a key with a policy may not set.
                await (await runtime.workspace()).functions.update(function.id, **settings)
        for name in ("carts", "stock", "orders"):
            await shop.datastores.create(name)
        await shop.records.put("stock", "MUG", {"left": len(carts)})
        puts = [{"op": "put", "datastore": "carts", "key": key, "data": cart} for key in carts]
        for start in range(0, len(puts), 250):
            await shop.datastores.batch(puts[start : start + 250])

        async def check_out(key):
            call = await shop.call(next(names), {"cart": key})
            assert call.result == {"placed": True, "total_cents": 850}, call

        await per_second(check_out, carts[:warm_up], callers)
        yield check_out, carts[warm_up:]

        assert (await shop.records.get("stock", "MUG")).data == {"left": 0}
        assert await _keys(shop, "orders") == {f"O-{n + 1}" for n in range(len(carts))}
        assert not await _keys(shop, "carts")


async def checkouts(callers=64, **shape):
    """Checkouts a second."""
    async with _warm_shop(callers=callers, **shape) as (check_out, carts):
        return await per_second(check_out, carts, callers)


async def stall_ms(callers=64, **shape):
    async with _warm_shop(callers=callers, **shape) as (check_out, carts):
        return 1000 * await longest_stall(partial(per_second, check_out, carts, callers))


async def files_entered(**shape):
    """Greenroom's files in which code runs, on any thread, during a lone checkout.

    A file counts if every checkout enters it, which leaves out background work.
    """
    entered, by_checkout = set(), []

    def note(frame, event, argument):
        entered.add(frame.f_code.co_filename)

    threading.setprofile(note)  # It reaches only the threads that start later.
    async with _warm_shop(callers=1, warm_up=5, **shape) as (check_out, carts):
        for cart in carts:
            entered.clear()
            sys.setprofile(note)
            await check_out(cart)
            sys.setprofile(None)
            by_checkout.append(entered.copy())
    package = f"{Path(greenroom.__file__).parent}/"
    always = set.intersection(*by_checkout)
    return sorted(name.removeprefix(package) for name in always if name.startswith(package))


async def computing(database, cores, count, turns=100_000):
    """Calls a second of a pure Python loop, by 8 callers, on so many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    assert len(allowed) == cores, f"This needs {cores} cores."
    os.sched_setaffinity(0, allowed)  # The runtime's threads, which come later, inherit it.
    source = {"language": "python", "entry": "main.py", "files": {"main.py": COMPUTING}}
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        shop = await runtime.workspace("default")
        await shop.functions.create(
            name="sum", description="Adds up.", parameters={"type": "object"}, source=source
        )

        async def compute(step):
            call = await shop.call("function__sum", {"turns": turns, "step": step})
            total = step * turns * (turns - 1) // 2 % 1_000_003
            assert call.result == {"total": total} and not call.cached, call

        await per_second(compute, range(count, count + 8), 8)
        return await per_second(compute, range(count), 8)


if __name__ == "__main__":
    # As `greenroom serve` does.
    gc.freeze()
    gc.set_threshold(50_000)
    workloads = (first_key, checkouts, stall_ms, files_entered, computing)
    workload = {each.__name__: each for each in workloads}[sys.argv[1]]
    result = trio.run(lambda: workload(**json.loads(sys.argv[2])))
    print(json.dumps({"package": str(Path(greenroom.__file__).parent), "result": result}))
