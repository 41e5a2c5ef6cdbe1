"""The checkout's targets, against hand-written peers and a release. For Linux.

make bench                         all of them, in about eight minutes
make bench ONLY="postgres http"    some of them

The entrants take turns on one private PostgreSQL with fsync on, so each target is a ratio within
one run. Unless a benchmark says otherwise, 64 callers buy one SKU.
"""

import argparse
import compileall
import sys
from functools import partial

import contenders as run
import trio
from release import TODAY, released
from rig import Cluster, medians, show_ratio

from greenroom.cli.collector import tune_collector

RELEASE = "0.2.0"  # The targets are multiples of its figures.
TREES = ("Greenroom", f"Release {RELEASE}")


class Bench:
    def __init__(self, cluster, release, options):
        self.cluster = cluster
        self.release = release
        self.rounds = options.rounds
        self.count = options.checkouts
        self.embedded = partial(run.in_own_process, cluster, count=self.count)

    def on_both_trees(self, measure):
        trees = zip(TREES, (TODAY, self.release), strict=True)
        return {name: partial(measure, tree=tree) for name, tree in trees}

    async def against_the_release(self, measure, unit="/s"):
        ours, theirs = await medians(self.rounds, self.on_both_trees(measure), unit)
        return ours / theirs


async def postgres(bench):
    """Embedded, on PostgreSQL, against the release and a PL/pgSQL procedure"""
    entrants = bench.on_both_trees(bench.embedded)
    entrants["Greenroom, callers: 256"] = partial(bench.embedded, callers=256)
    for clients in (64, 4, 2, 1):
        peer = partial(run.pgbench, bench.cluster, clients, bench.count)
        entrants[f"pgbench, clients: {clients}"] = peer
    ours, release, ours_at_256, *pgbench = await medians(bench.rounds, entrants)
    show_ratio("against the release", ours / release, 1.8)
    show_ratio("against pgbench at 64 clients", ours / pgbench[0], 2.5)
    show_ratio("256 callers against pgbench at its best", ours_at_256 / max(pgbench), 1)


async def sqlite(bench):
    """Embedded, on SQLite"""
    measure = partial(run.in_own_process, None, count=bench.count)
    show_ratio("against the release", await bench.against_the_release(measure), 1.5)


async def http(bench):
    """HTTP, with one worker, against a FastAPI handler"""
    ours, fastapi = await run.against_fastapi(bench.cluster, bench.rounds, bench.count, workers=1)
    show_ratio("against its best pool size", ours / fastapi, 1.5)


async def python(bench):
    """The checkout in Python, embedded, on PostgreSQL"""
    for tree in (TODAY, bench.release):
        command = [sys.executable, "-m", "greenroom", "prepare", "python"]
        await trio.run_process(command, capture_stdout=True, **tree.process_settings)
    measure = partial(bench.embedded, example="checkout-python", count=bench.count // 2)
    show_ratio("against the release", await bench.against_the_release(measure), 2)


async def lone(bench):
    """Embedded, one caller, on PostgreSQL"""
    measure = partial(bench.embedded, callers=1, count=bench.count // 8)
    show_ratio("against the release", await bench.against_the_release(measure), 1)


async def servers(bench):
    """HTTP, two servers on one PostgreSQL; no call may fail"""
    measure = partial(run.over_http, bench.cluster, servers=2, checkouts=bench.count)
    show_ratio("against the release", await bench.against_the_release(measure), 1)


async def stall(bench):
    """The event loop's longest stall during embedded checkouts on PostgreSQL"""
    measure = partial(bench.embedded, workload="stall_ms", count=bench.count // 2)
    ratio = await bench.against_the_release(measure, "ms")
    show_ratio("against the release", ratio, 1, at_most=True)


async def memory(bench):
    """A server's resident memory after three races over HTTP, read once"""
    measure = partial(run.memory_after, bench.cluster, races=3, checkouts=bench.count)
    ours, release = await medians(1, bench.on_both_trees(measure), "MB")
    show_ratio("against the release", ours / release, 1, at_most=True)


BENCHMARKS = {
    each.__name__: each for each in (postgres, sqlite, http, python, lone, servers, stall, memory)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--checkouts", type=int, default=6400, help="a multiple of 64")
    options = parser.parse_args()
    if unknown := set(options.only) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    if options.checkouts <= 0 or options.checkouts % 64:
        parser.error("--checkouts must be a multiple of 64, to be shared among pgbench's clients")
    tune_collector()  # As `greenroom serve` does.
    with Cluster() as cluster, released(RELEASE) as release:
        for tree in (TODAY, release):  # A server that had to compile would hold more memory.
            compileall.compile_dir(tree.root / "greenroom", quiet=2)
        for name in options.only or BENCHMARKS:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            trio.run(BENCHMARKS[name], Bench(cluster, release, options))
