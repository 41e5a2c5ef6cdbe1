"""Peak memory and time of `greenroom export` and `greenroom import`, as the records grow."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio
from rig import Cluster, fresh_database

import greenroom

SIZES = (10_000, 100_000)
LINES = [{"sku": f"SKU-{n}", "quantity": n, "price_cents": 850} for n in range(1, 5)]


async def fill(database, count):
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("orders")
        put = {"op": "put", "datastore": "orders", "data": {"lines": LINES}}
        for start in range(0, count, 250):
            await shop.datastores.batch([put | {"key": f"O-{start + n}"} for n in range(250)])


# A child's peak starts from that of its parent, so a bare interpreter stands between them.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, sys.argv[1:]), 0)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(label, *arguments):
    started = time.perf_counter()
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "greenroom", *arguments]
    kib, cpu = subprocess.check_output(command).split()
    seconds = time.perf_counter() - started
    print(f"{label}: {int(kib) / 1024:.0f} MiB, {seconds:.1f} s, {float(cpu):.1f} s of CPU")


def main():
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "first.jsonl"), Path(folder, "second.jsonl")
        for count in SIZES:
            with fresh_database(None) as source:
                trio.run(fill, source, count)
                measure(f"{count} export SQLite", "export", "--database", source, first)
            for name, server in (("SQLite", None), ("PostgreSQL", cluster)):
                with fresh_database(server) as target:
                    measure(f"{count} import {name}", "import", "--database", target, first)
                    measure(f"{count} export {name}", "export", "--database", target, second)
                assert first.read_bytes().splitlines()[1:] == second.read_bytes().splitlines()[1:]
            print(f"{count} records: {first.stat().st_size / 1e6:.1f} MB, {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
