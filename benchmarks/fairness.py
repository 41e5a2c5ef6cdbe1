"""What a busy neighbour costs, today and in the release. Each figure is a median, in milliseconds.

make fairness                        everything
make fairness ONLY="tasks pages"     some of it
"""

import argparse
from collections import defaultdict
from contextlib import nullcontext
from statistics import median

import trio
from release import TODAY, released
from rig import Cluster, fresh_database

BENCHMARKS = {
    "tasks": "From adding a memory until it is stored, beside a backlog",
    "stalls": "The event loop's longest stall during a request of about 1 MB",
    "small": "A small call of a pure function, by a lone caller",
    "pages": "One page of tools, out of many",
}


async def compare(workload, trees, cluster, options):
    """Both trees run in each round, so that a noisy minute costs them alike."""
    figures = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for tree in trees:
            with fresh_database(cluster) as database:
                found = await tree.measure(
                    workload, "fairness_workloads.py", database=database, size=options.size
                )
            for case, seconds in found.items():
                figures[case][tree].append(1000 * seconds)
    print(f"  {'':<58}{'release':>10}{'today':>10}{'ratio':>8}")
    for case, by_tree in figures.items():
        before, after = (median(by_tree[tree]) for tree in trees)
        print(f"  {case:<58}{before:>10,.2f}{after:>10,.2f}{after / before:>8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, default=2000, help="tasks, small calls and tools")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    options = parser.parse_args()
    if unknown := set(options.only) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    with nullcontext() if options.sqlite else Cluster() as cluster, released() as release:
        for name in options.only or BENCHMARKS:
            print(f"\n{name}: {BENCHMARKS[name]}", flush=True)
            trio.run(compare, name, (release, TODAY), cluster, options)
