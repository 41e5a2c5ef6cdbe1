"""`greenroom load` as its file grows, and against a script that sends batches of 200 puts.

Each is a process, timed from its start to its end, with a new server and database to itself.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import trio
from rig import HERE, Cluster, fresh_database, run_command, server_process, show_ratio
from transfer import LAUNCHER

import greenroom

SCHEMA = {
    "type": "object",
    "required": ["sku", "name", "price"],
    "properties": {
        "sku": {"type": "string"},
        "name": {"type": "string"},
        "price": {"type": "number", "minimum": 0},
        "left": {"type": "integer", "minimum": 0},
        "active": {"type": "boolean"},
    },
}
LOAD = ["-m", "greenroom", "load", "--key", "sku", "products"]
BY_HAND = [HERE / "peers" / "load_by_hand.py"]


def sku(number):
    return f"{number * 2654435761 % 2**32:010}"  # Each once, and in no order.


def write_products(path, rows):
    with path.open("w") as file:
        file.write("sku,name,price,left,active\n")
        for n in range(rows):
            file.write(f'{sku(n)},"Mug, number {n}",{n % 5000 / 100:.2f},{n % 90},true\n')
    return path


async def measure(cluster, program, file, rows):
    """Seconds, and the loading process's peak memory in MiB."""
    with fresh_database(cluster) as database:
        made = await run_command("init", "--json", "--database", database)
        key = json.loads(made.stdout)["api_key"]
        async with (
            server_process(database, "--embedding-model", "none") as server,
            greenroom.connect_async(server.url, key) as shop,
        ):
            await shop.datastores.create("products", schema=SCHEMA)
            command = [sys.executable, "-c", LAUNCHER, sys.executable, *program, file]
            variables = os.environ | {"GREENROOM_URL": server.url, "GREENROOM_KEY": key}
            started = time.perf_counter()
            ran = await trio.run_process(command, capture_stdout=True, env=variables)
            seconds = time.perf_counter() - started
            for n in (0, rows // 2, rows - 1):
                assert (await shop.records.get("products", sku(n))).data["left"] == n % 90
    return seconds, int(ran.stdout.split()[-2]) / 1024


def show_bound(meaning, ratio, most):
    print(
        f"  => {meaning}: {ratio:.2f}x (within {most:g}x: {'met' if ratio <= most else 'MISSED'})"
    )


async def compare(cluster, files, rounds):
    (few, small), (many, large) = files
    entrants = {"load": (LOAD, small, few), "by hand": (BY_HAND, small, few)}
    runs = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, entrant in entrants.items():
            runs[name].append(await measure(cluster, *entrant))
    runs["load, large"] = [await measure(cluster, LOAD, large, many)]
    results = [tuple(map(median, zip(*each, strict=True))) for each in runs.values()]
    for name, rows, (seconds, mib) in zip(runs, (few, few, many), results, strict=True):
        print(f"  {name:<12}{rows:>10,} rows{seconds:>8.1f} s{mib:>6.0f} MiB", flush=True)
    load, by_hand, grown = results
    show_bound(f"time for {many / few:g} times the rows", grown[0] / load[0], 1.2 * many / few)
    show_bound("memory for them", grown[1] / load[1], 1.5)
    show_ratio("speed against batches of 200 sent by hand", by_hand[0] / load[0], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=(100_000, 1_000_000))
    parser.add_argument("--rounds", type=int, default=3, help="for the smaller file")
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [(rows, write_products(Path(folder, f"{rows}.csv"), rows)) for rows in given.rows]
        for name, server in (("SQLite", nullcontext), ("PostgreSQL", Cluster)):
            if given.only in (None, name):
                print(f"{name}, {os.cpu_count()} cores", flush=True)
                with server() as cluster:
                    trio.run(compare, cluster, files, given.rounds)


if __name__ == "__main__":
    main()
