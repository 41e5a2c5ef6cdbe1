"""The checkout under other conditions than those of its targets, which are in checkout.py.

make variations                        everything
make variations ONLY="pooler skus"     some of it
"""

import argparse
import shutil
from functools import partial

import contenders as run
import trio
from rig import Cluster, medians, show_ratio

from greenroom.cli.collector import tune_collector


async def callers(cluster, rounds, count):
    """Embedded, one SKU, more and more callers, and four functions in place of one"""
    race, counts = partial(run.in_own_process, cluster, count=count), (64, 256, 1024, 4000)
    entrants = {f"Callers: {n:,}": partial(race, callers=n) for n in counts}
    entrants["Callers: 64, functions: 4"] = partial(race, functions=4)
    few, *many, four = await medians(rounds, entrants)
    for callers, rate in zip(counts[1:], many, strict=True):
        show_ratio(f"{callers:,} callers against 64", rate / few, 1)
    show_ratio("four functions against one", four / few, 0.8)


async def distance(cluster, rounds, count):
    """Embedded, one caller, with 10 ms of round trip to PostgreSQL"""
    shape = {"round_trip_seconds": 0.01, "callers": 1, "count": 60, "warm_up": 10}
    (rate,) = await medians(rounds, {"Greenroom": partial(run.in_own_process, cluster, **shape)})
    print(f"  => a checkout takes as long as {100 / rate:.1f} round trips")


async def pooler(cluster, rounds, count):
    """Embedded, one SKU, through PgBouncer against a direct connection"""
    for shape in ({"callers": 64, "count": count}, {"callers": 1, "count": count // 12}):
        entrants = {
            f"Callers: {shape['callers']}, {mode or 'direct'}": partial(
                run.in_own_process, cluster, pool_mode=mode, **shape
            )
            for mode in (None, "session", "transaction")
        }
        direct, session, transaction = await medians(rounds, entrants)
        print(f"  => session {session / direct:.2f}x; transaction {transaction / direct:.2f}x")


async def workers(cluster, rounds, count):
    """HTTP, 64 connections, one SKU, with two workers, against FastAPI with two"""
    ours, fastapi = await run.against_fastapi(cluster, rounds, count, workers=2)
    show_ratio("against its best pool size", ours / fastapi, 1.5)


async def fast_path(cluster, rounds, count):
    """HTTP, checkouts for each second of processor time, with the fast path and without"""
    meter = partial(run.processor_meter, cluster, count)
    async with meter(fast_path=True) as fast, meter(fast_path=False) as plain:
        ours, without = await medians(rounds, {"The fast path": fast, "Hypercorn alone": plain})
    print(f"  => with against without: {ours / without:.2f}x")


async def skus(cluster, rounds, count):
    """Embedded, one SKU against 1,000"""
    race = partial(run.embedded, cluster, checkouts=count)
    hot, spread = await medians(rounds, {f"SKUs: {n:,}": partial(race, skus=n) for n in (1, 1000)})
    show_ratio("one against 1,000", hot / spread, 0.9)


async def pure(cluster, rounds, count):
    """HTTP, a pure function with the cache missed, against an echo"""
    entrants = {
        "Greenroom": partial(run.pure_function, cluster, count),
        "Quart-Trio echo": partial(run.quart_echo, count),
    }
    ours, echo = await medians(rounds, entrants)
    show_ratio("against the echo", ours / echo, 0.6)


async def generator(cluster, rounds, count):
    """HTTP, a cached call: the load test's client against wrk"""
    entrants = {
        name: partial(run.cached_function, cluster, count, use_wrk=name == "wrk")
        for name in ("Greenroom's client", "wrk")
    }
    ours, wrk = await medians(rounds, entrants)
    print(f"  => against wrk: {ours / wrk:.2f}x")


async def size(cluster, rounds, count):
    """Embedded, 1,000 SKUs, beside many other records against a tenth as many"""
    race = partial(run.embedded, cluster, checkouts=count, skus=1000)
    entrants = {f"Records: {n:,}": partial(race, other_records=n) for n in (8 * count, 80 * count)}
    small, large = await medians(rounds, entrants)
    show_ratio("large against small", large / small, 0.85)


async def latency(cluster, rounds, count):
    """One SKU: the rate, a lone call, and calls sent at half that rate"""
    for database, where in (("PostgreSQL", cluster), ("SQLite", None)):
        for way, measure in (("embedded", run.embedded), ("HTTP", run.over_http)):
            race = partial(measure, where, checkouts=count)
            (full,) = await medians(rounds, {f"{database}, {way}": race})
            lone = (await race(checkouts=count // 12, concurrency=1)).latency_ms
            half = (await race(checkouts=count // 2, rate=full / 2)).latency_ms
            print(
                f"    lone p50 {lone['p50']} ms; half load p50 {half['p50']}, p99 {half['p99']} ms"
            )


async def start(cluster, rounds, count):
    """A server with 1,000 idle functions"""
    seconds, megabytes = await run.idle_start(cluster, 1000)
    print(f"  The first answer came after {seconds:.2f} s, with {megabytes:.0f} MB")


BENCHMARKS = {
    each.__name__: each
    for each in (
        *(callers, distance, pooler, workers, fast_path),
        *(skus, pure, generator, size, latency, start),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--checkouts", type=int, default=12_800, help="in each round")
    options = parser.parse_args()
    if unknown := set(options.only) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    chosen = options.only or BENCHMARKS
    if "generator" in chosen and not shutil.which("wrk"):
        parser.error("the benchmark `generator` needs wrk: apt-get install wrk")
    tune_collector()  # As `greenroom serve` does.
    with Cluster() as postgres:
        for name in chosen:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            trio.run(BENCHMARKS[name], postgres, options.rounds, options.checkouts)
