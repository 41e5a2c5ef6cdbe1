"""What timers cost a checkout, how fast they fire, and how late.

make timers                     everything, in about three minutes
make timers ONLY="checkout"     some of it
"""

import argparse
import itertools
import time
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial

import trio
from rig import Cluster, fresh_database, medians, show_ratio, sql

from greenroom.cli.collector import tune_collector
from greenroom.runtime.ids import DAY_MS, now_ms
from tests.support import guests
from tests.support.checkouts import register, until
from tests.support.seams import SetClock, open_in

CALLERS = 64
CART = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
READS = [
    {"kind": "record", "as": "cart", "datastore": "carts", "key": "arguments.cart"},
    {"kind": "record", "as": "stock", "datastore": "stock", "key": "reads.cart.data.lines[0].sku"},
]
TAKE_ONE = {"datastore": "stock", "key": "MUG", "read": "stock", "field": "left", "by": -1}
NUMBERED = [
    {"op": "counter", "datastore": "orders", "counter": "orders"},
    {"op": "put", "datastore": "orders", "key_from": {"operation": 0}, "data": CART},
]
RELEASE = [
    {"op": "counter", "datastore": "orders", "counter": "releases"},
    {"op": "put", "datastore": "orders", "key_from": {"operation": 0, "prefix": "R-"}, "data": {}},
]


class Shop:
    """Its checkout is a Rust module that is told its operations, so both kinds share their code."""

    def __init__(self, handle, url, metrics):
        self.handle, self.url, self._metrics = handle, url, metrics
        self._carts = itertools.count()

    def late(self, part, **labels):
        return self._metrics.get_sample_value(f"greenroom_timer_lateness_seconds_{part}", labels)

    async def furnish(self):
        for name in ("carts", "stock", "orders"):
            await self.handle.datastores.create(name)
        await self.handle.records.put("stock", "MUG", {"left": 10**9})
        fields = {"reads": READS, "writes": ["carts", "stock", "orders"], "runs_as": "backend"}
        await register(self.handle, "plain", guests.puppet(), **fields)
        await register(self.handle, "effects", guests.puppet(), **fields, schedules=["release"])
        module = guests.answering({"result": {}, "operations": RELEASE})
        self.release = await register(
            self.handle, "release", module, internal=True, writes=["orders"]
        )

    async def checkouts(self, count, after_ms=None):
        """A second. With a delay, each also emits an event and sets a timer."""
        carts = [f"cart-{next(self._carts)}" for _ in range(count)]
        puts = [{"op": "put", "datastore": "carts", "key": key, "data": CART} for key in carts]
        for start in range(0, count, 250):
            await self.handle.datastores.batch(puts[start : start + 250])
        queue, events = iter(carts), await self.count("events")

        async def buy():
            for cart in queue:
                operations = [*NUMBERED, {"op": "delete", "datastore": "carts", "key": cart}]
                if after_ms is not None:
                    about = {"cart": cart}
                    event = {"op": "emit", "datastore": "orders", "type": "placed", "data": about}
                    timer = {
                        "op": "schedule",
                        "datastore": "orders",
                        "key": cart,
                        "after_ms": after_ms,
                    }
                    operations += [event, timer | {"function": "release", "arguments": about}]
                tool = "function__plain" if after_ms is None else "function__effects"
                call = await self.handle.call(
                    tool, {"cart": cart, "operations": operations, "add": TAKE_ONE}
                )
                assert call.error_code is None, call.text

        began = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for _ in range(CALLERS):
                nursery.start_soon(buy)
        rate = count / (time.perf_counter() - began)
        assert await self.count("events") - events == (0 if after_ms is None else count)
        return rate

    async def ask(self, statement):
        return await trio.to_thread.run_sync(sql, self.url, statement)

    async def count(self, rows):
        return (await self.ask(f"SELECT count(*) FROM {rows}"))[0][0]

    async def store_schedules(self, prefix, count, at):
        await self.ask(
            f"WITH RECURSIVE up(n) AS (SELECT 10000001 UNION ALL SELECT n + 1 FROM up "
            f"WHERE n < {10_000_000 + count}) INSERT INTO schedules "
            f"SELECT w.id, 'orders', '{prefix}-' || n, 'sch_{prefix}' || n, 1, 'pending', NULL, "
            f"false, '{self.release.id}', {at}, 0, NULL, '{{}}' FROM up, workspaces w"
        )
        await self.ask(
            f"INSERT INTO schedule_counts SELECT id, 'orders', {count} FROM workspaces WHERE true "
            f"ON CONFLICT (workspace_id, datastore) "
            f"DO UPDATE SET pending = schedule_counts.pending + {count}"
        )

    async def releases(self):
        rows = await self.ask("SELECT value FROM counters WHERE name = 'releases'")
        return rows[0][0] if rows else 0

    async def until_fired(self, up_to):
        while (first := (await self.handle.schedules.list(limit=1)).data) and first[0].at <= up_to:  # noqa: ASYNC110
            await trio.sleep(0.02)


@asynccontextmanager
async def new_shop(place, **environment):
    with fresh_database(place) as url:
        async with open_in(url, **environment) as runtime:
            await (shop := Shop(await runtime.workspace(), url, runtime.metrics)).furnish()
            yield shop


async def checkout(place, scale):
    """Checkouts of one SKU by 64 callers, with an event and a timer each, and without"""
    async with new_shop(place) as shop:
        plain = partial(shop.checkouts, count := int(2560 * scale))
        await shop.checkouts(256, DAY_MS)
        entrants = {"Without": plain, "With an event and a timer": partial(plain, DAY_MS)}
        without, with_effects = await medians(5, entrants)
        assert await shop.count("schedules") == 256 + 5 * count
    show_ratio("with against without", with_effects / without, 0.75)


async def backlog(place, scale):
    """Timers fired a second, each with a counter and a record, among few pending and many"""
    count, rounds = int(3000 * scale), itertools.count()

    async def fire(shop, clock):
        before, due = await shop.releases(), clock.at_ms + 1
        await shop.store_schedules(f"due{next(rounds)}", count, due)
        clock.at_ms = due
        while not (await shop.handle.records.get("orders", f"R-{before + 1}")):  # noqa: ASYNC110
            await trio.sleep(0.005)  # The wait for the next look is not firing.
        began, early = time.perf_counter(), await shop.releases()
        await shop.until_fired(due)
        seconds = time.perf_counter() - began
        assert await shop.releases() == before + count
        return (before + count - early) / seconds

    async with AsyncExitStack() as stack:
        entrants = {}
        for pending in (1000, int(1_000_000 * scale)):
            clock = SetClock()
            clock.at_ms = now_ms()
            shop = await stack.enter_async_context(new_shop(place, clock=clock))
            await shop.store_schedules("later", pending, clock.at_ms + DAY_MS)
            entrants[f"Pending: {pending:,}"] = partial(fire, shop, clock)
        few, many = await medians(3, entrants)
    show_ratio("many against few", many / few, 0.8)


async def lateness(place, scale):
    """From due to commit, while 64 callers check out as fast as they can and each sets a timer"""
    async with new_shop(place) as shop:
        rate = await shop.checkouts(count := int(5120 * scale), after_ms := 500)
        await shop.until_fired(now_ms() + after_ms)
        assert await shop.releases() == count
        await until(lambda: shop.late("count") == count)
        mean_ms = 1000 * shop.late("sum") / count
        print(f"  At {rate:,.0f} checkouts a second, the mean is {mean_ms:,.0f} ms")
        for bound in ("0.25", "0.5", "1.0", "2.5"):
            print(f"  Within {bound} s: {shop.late('bucket', le=bound) / count:.1%}")


BENCHMARKS = {each.__name__: each for each in (checkout, backlog, lateness)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual sizes")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    options = parser.parse_args()
    tune_collector()  # As `greenroom serve` does.
    with nullcontext() if options.sqlite else Cluster() as postgres:
        for name in options.only or BENCHMARKS:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            trio.run(BENCHMARKS[name], postgres, options.scale)
