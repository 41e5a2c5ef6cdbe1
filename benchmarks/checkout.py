"""Greenroom against hand-written peers, in turn, on one private PostgreSQL with fsync on.

make bench                      everything, in about twenty minutes
make bench ONLY="sql http"      some of it
"""

import argparse
import shutil
from functools import partial

import contenders as run
import trio
from release import TODAY, released
from rig import Cluster, medians, show_ratio

from greenroom.cli.collector import tune_collector


async def sql(cluster, rounds):
    """Embedded, 64 callers, one SKU, against the release and a PL/pgSQL procedure"""
    with released() as release:
        entrants = {
            "Greenroom": partial(run.in_own_process, cluster),
            "The release": partial(run.in_own_process, cluster, release),
        } | {f"pgbench, clients: {n}": partial(run.pgbench, cluster, n) for n in (64, 4, 2, 1)}
        ours, before, at_64, *at_fewer = await medians(rounds, entrants)
    show_ratio("against the release", ours / before, 1.4)
    show_ratio("against 64 clients", ours / at_64, 2)
    show_ratio("against its best client count", ours / max(at_64, *at_fewer), 1)


async def _against_the_release(rounds, measure):
    with released() as release:
        trees = {"Greenroom": TODAY, "The release": release}
        entrants = {name: partial(measure, tree=tree) for name, tree in trees.items()}
        ours, before = await medians(rounds, entrants)
    return ours / before


async def sqlite(cluster, rounds):
    """Embedded, 64 callers, one SKU, on SQLite"""
    ratio = await _against_the_release(rounds, partial(run.in_own_process, None))
    show_ratio("against the release", ratio, 1)


async def crowds(cluster, rounds):
    """Embedded, one SKU, more and more callers, and four functions in place of one"""
    counts = (64, 256, 1024, 4000)
    entrants = {f"Callers: {n:,}": partial(run.in_own_process, cluster, callers=n) for n in counts}
    entrants["Callers: 64, functions: 4"] = partial(run.in_own_process, cluster, functions=4)
    few, *many, four = await medians(rounds, entrants)
    for count, rate in zip(counts[1:], many, strict=True):
        show_ratio(f"{count:,} callers against 64", rate / few, 1)
    show_ratio("four functions against one", four / few, 0.8)


async def lone(cluster, rounds):
    """Embedded, one caller, with 10 ms of round trip to PostgreSQL"""
    shape = {"round_trip_seconds": 0.01, "callers": 1, "count": 60, "warm_up": 10}
    share = 1 / await _against_the_release(rounds, partial(run.in_own_process, cluster, **shape))
    verdict = "met" if share <= 0.6 else "MISSED"
    print(f"  => its time against the release's: {share:.2f}x (target at most 0.6x: {verdict})")


async def pooler(cluster, rounds):
    """Embedded, one SKU, through PgBouncer against a direct connection"""
    for shape in ({"callers": 64}, {"callers": 1, "count": 1000}):
        entrants = {
            f"Callers: {shape['callers']}, {mode or 'direct'}": partial(
                run.in_own_process, cluster, pool_mode=mode, **shape
            )
            for mode in (None, "session", "transaction")
        }
        direct, session, transaction = await medians(rounds, entrants)
        print(f"  => session {session / direct:.2f}x; transaction {transaction / direct:.2f}x")


async def http(cluster, rounds):
    """HTTP, 64 connections, one SKU, against FastAPI"""
    for workers in (1, 2):
        entrants = {
            f"Greenroom, workers: {workers}": partial(run.over_http, cluster, workers=workers)
        }
        for pool in (2, 4, 10):
            peer = partial(run.fastapi, cluster, workers=workers, pool=pool)
            entrants[f"FastAPI, workers: {workers}, pool: {pool}"] = peer
        ours, *theirs = await medians(rounds, entrants)
        show_ratio("against its best pool size", ours / max(theirs), 1.5)


async def express(cluster, rounds):
    """HTTP, checkouts for each second of the server's processor time, with the lane and without"""
    async with (
        run.processor_meter(cluster, lane="express") as with_lane,
        run.processor_meter(cluster, lane="hypercorn") as without,
    ):
        entrants = {"The express lane": with_lane, "Hypercorn alone": without}
        ours, plain = await medians(rounds, entrants)
    print(f"  => with against without: {ours / plain:.2f}x")


async def skus(cluster, rounds):
    """Embedded, one SKU against 1,000"""
    entrants = {f"SKUs: {n:,}": partial(run.embedded, cluster, skus=n) for n in (1, 1000)}
    hot, spread = await medians(rounds, entrants)
    show_ratio("one against 1,000", hot / spread, 0.9)


async def fight(cluster, rounds):
    """HTTP, two servers on one SKU; no call may fail"""
    measure = partial(run.over_http, cluster, servers=2, checkouts=6400)
    show_ratio("against the release", await _against_the_release(rounds, measure), 1)


async def pure(cluster, rounds):
    """HTTP, a pure function with the cache missed, against an echo"""
    entrants = {"Greenroom": partial(run.pure_function, cluster), "Quart-Trio echo": run.quart_echo}
    ours, echo = await medians(rounds, entrants)
    show_ratio("against the echo", ours / echo, 0.6)


async def generator(cluster, rounds):
    """HTTP, a cached call: the load test's client against wrk"""
    entrants = {
        name: partial(run.cached_function, cluster, use_wrk=name == "wrk")
        for name in ("Greenroom's client", "wrk")
    }
    ours, wrk = await medians(rounds, entrants)
    print(f"  => against wrk: {ours / wrk:.2f}x")


async def size(cluster, rounds):
    """Embedded, 1,000 SKUs, beside 1,000,000 records against 100,000"""
    entrants = {
        f"Records: {n:,}": partial(run.embedded, cluster, skus=1000, other_records=n)
        for n in (100_000, 1_000_000)
    }
    small, large = await medians(rounds, entrants)
    show_ratio("large against small", large / small, 0.85)


async def latency(cluster, rounds):
    """One SKU: the rate, a lone call, and calls sent at half that rate"""
    for database, where in (("PostgreSQL", cluster), ("SQLite", None)):
        for door, race in (("embedded", run.embedded), ("HTTP", run.over_http)):
            (full,) = await medians(rounds, {f"{database}, {door}": partial(race, where)})
            lone = (await race(where, checkouts=1000, concurrency=1)).latency_ms
            half = (await race(where, checkouts=int(full * 4), rate=full / 2)).latency_ms
            print(
                f"    lone p50 {lone['p50']} ms; half load p50 {half['p50']}, p99 {half['p99']} ms"
            )


async def memory(cluster, rounds):
    """A server's resident memory, and its start"""
    early, late = await run.memory_after(cluster, (20_000, 100_000))
    print(f"  After 20,000 checkouts {early:.0f} MB; after 100,000 {late:.0f} MB")
    with released() as release:
        (before,) = await run.memory_after(cluster, (20_000,), release)
    verdict = "met" if early <= 1.3 * before else "MISSED"
    print(f"  => against the release's {before:.0f} MB: {early / before:.2f}x (1.3x: {verdict})")
    seconds, megabytes = await run.idle_start(cluster, 1000)
    print(f"  With 1,000 idle functions: first answer after {seconds:.2f} s, {megabytes:.0f} MB")


BENCHMARKS = {
    each.__name__: each
    for each in (
        *(sql, sqlite, crowds, lone, http, fight, memory),
        *(pooler, express, skus, pure, generator, size, latency),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = options.only or BENCHMARKS
    if "generator" in chosen and not shutil.which("wrk"):
        parser.error("the benchmark `generator` needs wrk: apt-get install wrk")
    tune_collector()  # As `greenroom serve` does.
    with Cluster() as postgres:
        for name in chosen:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            trio.run(BENCHMARKS[name], postgres, options.rounds)
