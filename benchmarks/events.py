"""What events and webhooks cost, and how soon they arrive.

make events                   everything, in about three minutes
make events ONLY="dead idle"  some of it
"""

import argparse
import random
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import partial
from statistics import median, quantiles

import trio
from contenders import checked_race
from rig import Cluster, fresh_database, medians, server_process, show_ratio, sql

from greenroom.cli.collector import tune_collector
from greenroom.cli.loadtest.shops import Shop
from greenroom.storage.engine.statements import SCHEMA_VERSION
from tests.support.checkouts import until
from tests.support.events import emit, furnish
from tests.support.functions import apply
from tests.support.receivers import accept, dead_url, hang, receiving
from tests.support.seams import open_in, storage_that
from tests.support.servers import client


@asynccontextmanager
async def new_shop(place, **environment):
    with fresh_database(place) as url:
        async with open_in(
            url, settings={"webhook_allow": ["127.0.0.1"]}, **environment
        ) as runtime:
            key = (await runtime.init()).api_key
            await furnish(shop := await runtime.workspace())
            yield shop, url, key


def store_events(url, count):
    """As if they had been emitted on `orders`."""
    data = '{"order": "O-1", "total_cents": 850}'
    sql(
        url,
        f"WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count}) "
        f"INSERT INTO events SELECT w.id, 'orders', n, 'evt_' || n, 'order.placed', "
        f"{int(time.time() * 1000)}, 'relay', 'call_1', '{data}' FROM up, workspaces w",
    )
    counter = f"id, 'orders', '', {count}, {SCHEMA_VERSION}"
    sql(url, f"INSERT INTO counters SELECT {counter} FROM workspaces")


async def add_webhook_from_the_start(shop, url, receiver_url):
    await shop.webhooks.create("hook", receiver_url, "orders")
    await trio.to_thread.run_sync(sql, url, "UPDATE webhooks SET position = 0")


async def dead(place, scale):
    """Checkouts of one SKU by 64 callers, beside a receiver with a backlog of 100,000 events"""
    async with new_shop(place) as (shop, url, _), dead_url() as refusing, receiving(hang) as silent:
        store_events(url, int(100_000 * scale))
        race = partial(checked_race, Shop(shop), int(1920 * scale))

        async def beside(receiver_url, was_tried):
            await add_webhook_from_the_start(shop, url, receiver_url)
            summary = await race()
            assert was_tried((await shop.webhooks.deliveries("hook", limit=1)).data[0])
            await shop.webhooks.delete("hook")
            await until(lambda: not silent.at_once)
            return summary

        await race()
        entrants = {
            "No webhook": race,
            "It refuses connections": partial(beside, refusing, lambda first: first.attempts),
            "It never answers": partial(beside, silent.url, lambda _: silent.at_once),
        }
        alone, *others = await medians(3, entrants)
    for kind, rate in zip(("refusing", "silent"), others, strict=True):
        show_ratio(f"beside a {kind} receiver, against none", rate / alone, 0.9)


async def idle(place, scale):
    """Statements of an idle runtime in 4 s, its own housekeeping included"""
    statements = []
    storage = storage_that(fetched=lambda query, _: statements.append(query))
    async with new_shop(place, storage=storage) as (shop, _, _):
        for readers in (1, 100):
            async with trio.open_nursery() as nursery:
                for _ in range(readers):
                    nursery.start_soon(partial(shop.events.list, "orders", wait=30))
                await trio.sleep(0.5)
                statements.clear()
                await trio.sleep(4)
                print(f"  Waiting readers: {readers:<26}{len(statements):>8}")
                nursery.cancel_scope.cancel()


async def quick(place, scale):
    """Deliveries a second to a receiver in another process, which answers at once"""
    count = int(5000 * scale)
    command = [sys.executable, __file__, "--receive"]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    try:
        receiver_url = (await process.stdout.receive_some()).decode().strip()
        async with new_shop(place) as (shop, url, _):
            store_events(url, count)
            await add_webhook_from_the_start(shop, url, receiver_url)
            began = time.perf_counter()
            while (await shop.webhooks.deliveries("hook", status="pending", limit=1)).data:  # noqa: ASYNC110
                await trio.sleep(0.05)
            rate = count / (time.perf_counter() - began)
            done = "SELECT count(*) FROM deliveries WHERE status = 'delivered' AND attempts = 1"
            assert sql(url, done) == [(count,)]
    finally:
        process.terminate()
        await process.wait()
    print(f"  {'One webhook':<44}{rate:>8,.0f} /s")


async def delay(place, scale):
    """Milliseconds from a call's answer, which follows its commit, to the arrival of its event"""
    arrivals = {
        "A reader in the same process": {},
        "A reader at another server": {},
        "A webhook": {},
    }
    near, far, posted = arrivals.values()
    count, answered, chance = max(int(60 * scale), 5), {}, random.Random(0)

    async def note(post, stream):
        posted[post.event["sequence"]] = time.perf_counter()
        await accept(post, stream)

    async def follow(times, sequences_after):
        while len(times) < count:
            times |= dict.fromkeys(await sequences_after(len(times)), time.perf_counter())

    async with (
        new_shop(place) as (shop, url, key),
        receiving(note) as receiver,
        server_process(url, "--embedding-model=none", "--webhook-allow=127.0.0.1") as server,
        client(server.url, key) as http,
        trio.open_nursery() as nursery,
    ):

        async def here(after):
            return [
                e.sequence for e in (await shop.events.list("orders", after=after, wait=30)).data
            ]

        async def there(after):
            page = (await http.get(f"/datastores/orders/events?after={after}&wait=30")).json()
            return [event["sequence"] for event in page["data"]]

        await shop.webhooks.create("hook", receiver.url, "orders")
        await http.get("/datastores/orders/events")
        nursery.start_soon(follow, near, here)
        nursery.start_soon(follow, far, there)
        for sequence in range(1, count + 1):
            await trio.sleep(chance.uniform(0.1, 0.3))
            await apply(shop, emit())
            answered[sequence] = time.perf_counter()
        await until(lambda: len(posted) == count)
    for name, times in arrivals.items():
        delays = [1000 * (times[sequence] - answered[sequence]) for sequence in answered]
        print(f"  {name:<44}p50 {median(delays):6.1f}   p95 {quantiles(delays, n=20)[-1]:6.1f}")


MEASUREMENTS = {each.__name__: each for each in (dead, idle, quick, delay)}


async def receive():
    async with receiving() as receiver:
        print(receiver.url, flush=True)
        await trio.sleep_forever()


async def main(options):
    tune_collector()
    with Cluster() as cluster:
        for name in options.only or MEASUREMENTS:
            for kind, place in (("PostgreSQL", cluster), ("SQLite", None)):
                print(f"{MEASUREMENTS[name].__doc__}: {kind}", flush=True)
                await MEASUREMENTS[name](place, options.scale)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", help=f"of {', '.join(MEASUREMENTS)}")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes, for a quick try")
    parser.add_argument("--receive", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.only) - MEASUREMENTS.keys():
        parser.error(f"there is no measurement {min(unknown)!r}")
    trio.run(receive if options.receive else partial(main, options))
