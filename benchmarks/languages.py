"""Functions from source against modules. For Linux.

make languages                       everything
make languages ONLY="checkout run"   some of it
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import trio
from contenders import in_own_process
from release import TODAY
from rig import Cluster, fresh_database, held_mb, medians, run_command, server_process, show_ratio

import greenroom
from greenroom.cli.client import connect

EXAMPLES = TODAY.root / "examples"
CHECKOUTS = {"Rust": "checkout", "Python": "checkout-python", "TypeScript": "checkout-typescript"}


def verdict(is_met):
    return "met" if is_met else "MISSED"


async def checkout(options):
    """Embedded, on PostgreSQL, 64 callers, one SKU, in each language"""
    with Cluster() as cluster:
        race = partial(in_own_process, cluster, count=options.checkouts)
        entrants = {name: partial(race, example=example) for name, example in CHECKOUTS.items()}
        rust, python, typescript = await medians(options.rounds, entrants)
    print(f"  => against Rust: Python {python / rust:.2f}x; TypeScript {typescript / rust:.2f}x")


async def cores(options):
    """Embedded, a pure Python loop of 100,000 turns, on two cores against one"""

    async def measure(cores):
        with fresh_database(None) as database:
            work = {"database": database, "cores": cores, "count": options.loops}
            return await TODAY.measure("computing", **work)

    entrants = {f"Cores: {n}": partial(measure, n) for n in (1, 2)}
    one, two = await medians(options.rounds, entrants)
    show_ratio("two against one", two / one, 1.6)


async def memory(options):
    """A server's memory with 200 Python checkouts that differ, each called once, against one"""
    manifest = greenroom.read_manifest(EXAMPLES / "checkout-python")
    code = manifest["source"]["files"]["main.py"]
    cart = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
    with fresh_database(None) as database:
        async with greenroom.open_runtime(database, embedding_model="none") as runtime:
            key = (await runtime.init()).api_key
            shop = await runtime.workspace()
            for name in manifest["writes"]:
                await shop.datastores.create(name)
            await shop.records.put("stock", "MUG", {"left": 200})
            for number in range(200):
                await shop.records.put("carts", str(number), cart)
        async with (
            server_process(database, **TODAY.process_settings) as server,
            connect(server.url, key) as client,
        ):
            readings = {"no function": held_mb(server.process.pid)}
            for number in range(200):
                source = manifest["source"] | {"files": {"main.py": f"{code}\nSHOP = {number}\n"}}
                fields = manifest | {"name": f"f{number}", "source": source}
                await client.functions.create(**fields)
                call = await client.call(f"function__f{number}", arguments={"cart": str(number)})
                assert json.loads(call.text)["result"]["placed"], call
                if number in (0, 199):
                    readings[f"functions: {number + 1}"] = held_mb(server.process.pid)
    for name, megabytes in readings.items():
        print(f"  {name.capitalize():<44}{megabytes:>8,.0f} MB")
    _, one, many = readings.values()
    print(f"  => {many - one:.0f} MB more (target under 100 MB: {verdict(many - one < 100)})")


async def run(options):
    """`greenroom run` on the checkout with a warm cache, from launch to exit"""
    seconds = {name: [] for name in CHECKOUTS}
    for _ in range(options.rounds):
        for name, example in CHECKOUTS.items():
            started = time.perf_counter()
            done = await run_command("run", "--json", EXAMPLES / example, **TODAY.process_settings)
            seconds[name].append(time.perf_counter() - started)
            assert json.loads(done.stdout)["output"]["placed"] and not done.stderr, done
    for name, each in seconds.items():
        print(f"  {name:<44}{median(each):>8.2f} s    ({min(each):.2f} to {max(each):.2f})")
    ratio = median(seconds["Python"]) / median(seconds["Rust"])
    print(f"  => Python against the module: {ratio:.2f}x (target within 2x: {verdict(ratio <= 2)})")


async def first_use(options):
    """`greenroom prepare` on an empty cache, once: time, the largest process, and what is kept"""
    for language in ("python", "typescript", "javascript"):
        seconds, peak_mb, kept_mb = await trio.to_thread.run_sync(_prepare_from_nothing, language)
        print(
            f"  {language:<12}{seconds:>6.1f} s, {peak_mb:>5,.0f} MB at most, {kept_mb:.0f} MB kept"
        )


def _prepare_from_nothing(language):
    command = [sys.executable, "-m", "greenroom", "prepare", language]
    with tempfile.TemporaryDirectory() as cache:
        settings = TODAY.process_settings
        settings["env"]["XDG_CACHE_HOME"] = cache
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, **settings) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        kept = sum(file.stat().st_size for file in Path(cache).rglob("*") if file.is_file())
    assert status == 0 and kept, (status, kept)
    return seconds, usage.ru_maxrss * 1024 / 1e6, kept / 1e6


BENCHMARKS = {each.__name__: each for each in (checkout, cores, memory, run, first_use)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--checkouts", type=int, default=6400, help="in each round of `checkout`")
    parser.add_argument("--loops", type=int, default=160, help="calls in each round of `cores`")
    options = parser.parse_args()
    if unknown := set(options.only) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    warm_cache = [sys.executable, "-m", "greenroom", "prepare"]
    subprocess.run(warm_cache, check=True, stdout=subprocess.DEVNULL, **TODAY.process_settings)
    for name in options.only or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        trio.run(BENCHMARKS[name], options)
