"""Runs many seeds on all cores: `make simulate`."""

import gc
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.histories.simulation import simulate

if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds, tally = range(first, first + count), Counter()
    gc.freeze()  # Garbage is collected less often, and not among the modules that are loaded.
    gc.set_threshold(50_000)
    with ProcessPoolExecutor() as pool:
        for seed, outcome in zip(seeds, pool.map(simulate, seeds), strict=True):
            tally += outcome.tally
            if count <= 20 or (seed + 1) % 250 == 0:
                print(f"seed {seed}: trace {outcome.trace}", flush=True)
    print(f"{count:,} seeds passed. Answers and faults:")
    for what, times in sorted(tally.items()):
        print(f"{times:>10,}  {what}")
