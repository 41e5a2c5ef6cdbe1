"""Search latency and the server's memory in a workspace of 100,000 memories, over HTTP.

python benchmarks/retrieval_speed.py locomo10.json [flags of `greenroom serve`]

The memories are 2,000 of LoCoMo's turns over and over, so that the server, which remembers the
vectors of recent texts, embeds each only once. No query is asked twice.
"""

import time
from itertools import cycle, islice
from statistics import quantiles

import trio
from retrieval import arguments, first_key, served_memories, sessions
from rig import fresh_database, resident_mb

USERS, SESSIONS, TURNS, DISTINCT, QUERIES = 100, 10, 100, 2000, 300


async def fill(memories, samples):
    said = [m for sample in samples for _, messages in sessions(sample) for m in messages.values()]
    turns, users = cycle(said[:DISTINCT]), iter(range(USERS))

    async def writer():
        for user in users:
            for session in range(SESSIONS):
                await memories.add(f"u{user}", f"s{session}", list(islice(turns, TURNS)))

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(writer)


async def milliseconds(memories, user, query):
    started = time.perf_counter()
    method, hits = await memories.search(user, query, 10)
    assert (method, len(hits)) == ("hybrid", 10)
    return (time.perf_counter() - started) * 1000


async def main(samples, flags):
    questions = iter(dict.fromkeys(qa["question"] for sample in samples for qa in sample["qa"]))
    with fresh_database(None) as database:
        key = await first_key(database)
        async with served_memories(database, key, flags) as (memories, pid):
            started = time.perf_counter()
            await fill(memories, samples)
            print(f"Stored {USERS * SESSIONS * TURNS:,} in {time.perf_counter() - started:.0f} s")
            first = await milliseconds(memories, None, next(questions))
            print(f"First search, which builds the index: {first / 1000:.1f} s")
            for label, user in (("One subject", "u42"), ("All subjects", None)):
                times = [await milliseconds(memories, user, q) for q in islice(questions, QUERIES)]
                cuts = quantiles(times, n=20)
                print(f"{label}: p50 {cuts[9]:.1f} ms, p95 {cuts[18]:.1f} ms, n = {len(times)}")
            print(f"Resident memory: {resident_mb(pid):.0f} MB")


if __name__ == "__main__":
    trio.run(main, *arguments(__doc__))
