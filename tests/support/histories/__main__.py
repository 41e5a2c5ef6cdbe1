"""Runs many seeds on all cores: `make simulate`."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from greenroom.cli.collector import tune_collector
from tests.support.histories.simulation import simulate
from tests.support.seams import code_cache

if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds, tally = range(first, first + count), Counter()
    code_cache()  # The workers share its settings, and would not remove a file of their own.
    tune_collector()
    with ProcessPoolExecutor() as pool:
        for seed, outcome in zip(seeds, pool.map(simulate, seeds), strict=True):
            tally += outcome.tally
            if count <= 20 or (seed + 1) % 250 == 0:
                print(f"seed {seed}: trace {outcome.trace}", flush=True)
    print(f"{count:,} seeds passed. Answers and faults:")
    for what, times in sorted(tally.items()):
        print(f"{times:>10,}  {what}")
