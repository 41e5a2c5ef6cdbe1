"""Each function does one measurement, on a fresh database, and checks that the work was done."""

import itertools
import os
import re
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial

import trio
from release import TODAY
from rig import (
    HERE,
    behind_pgbouncer,
    fresh_database,
    medians,
    peer_server,
    processor_seconds,
    requests_per_second,
    resident_mb,
    server_process,
    slow_link,
    sql,
)
from workloads import key_with_policy

import greenroom
from greenroom import read_manifest
from greenroom.cli.client import connect
from greenroom.cli.loadtest.books import check_books
from greenroom.cli.loadtest.race import Race, run_race, stocked
from greenroom.cli.loadtest.shops import Shop, remote_shop
from greenroom.cli.loadtest.summary import summarise

TIER_PRICE = HERE.parent / "examples" / "tier-price"


async def checked_race(shop, checkouts, concurrency=64, skus=1, rate=None):
    race = Race(checkouts, concurrency, skus, stock=checkouts, rate=rate)
    async with stocked(shop, race):
        attempts = await run_race(shop, race, progress=lambda _: None)
        return await _checked(shop, race, attempts)


async def _checked(shop, race, attempts):
    summary = summarise(attempts, await check_books(shop, race, attempts))
    assert summary.books_balance and summary.placed == race.checkouts, summary
    return summary


async def embedded(cluster, *, other_records=0, **shape):
    with fresh_database(cluster) as database:
        async with greenroom.open_runtime(database) as runtime:
            workspace_id, key = await key_with_policy(runtime)
            if other_records:
                sql(
                    database,
                    f"""INSERT INTO records SELECT '{workspace_id}', 'archive', '', md5(n::text),
                        'dsr_' || n, 1, 0, 0, '{{"total_cents": 850}}'
                        FROM generate_series(1, {other_records}) AS n""",
                )
                sql(database, "VACUUM ANALYZE records")
                sql(database, "CHECKPOINT")
            return await checked_race(Shop(await runtime.authenticate(key)), **shape)


async def in_own_process(
    cluster,
    tree=TODAY,
    *,
    workload="checkouts",
    example="checkout",
    round_trip_seconds=0,
    pool_mode=None,
    **shape,
):
    """The same for a release as for today's code. The delay is that of the link to PostgreSQL."""
    with fresh_database(cluster) as database, ExitStack() as stack:
        if round_trip_seconds:
            port = stack.enter_context(slow_link(cluster.port, round_trip_seconds))
            database = database.replace(f":{cluster.port}/", f":{port}/")
        if pool_mode:
            database = stack.enter_context(behind_pgbouncer(database, pool_mode))
            database += "?pgbouncer=" + ("session" if pool_mode == "session" else "true")
        manifest = tree.root / "examples" / example
        return await tree.measure(workload, database=database, manifest=manifest, **shape)


class _SeveralServers(Shop):
    """Deals the connections out evenly, so that the servers really do fight."""

    def __init__(self, shops):
        super().__init__(shops[0].handle)
        self._shops = itertools.cycle(shops)

    def caller(self, tool):
        return next(self._shops).caller(tool)


@asynccontextmanager
async def _served(cluster, *, servers=1, workers=1, tree=TODAY):
    with fresh_database(cluster) as database:
        key = await tree.measure("first_key", database=database)
        start = partial(server_process, database, f"--workers={workers}", **tree.process_settings)
        async with AsyncExitStack() as stack:
            processes = [await stack.enter_async_context(start()) for _ in range(servers)]
            shops = [await stack.enter_async_context(remote_shop(p.url, key)) for p in processes]
            yield _SeveralServers(shops), processes[0], key


async def over_http(cluster, *, servers=1, workers=1, tree=TODAY, **shape):
    async with _served(cluster, servers=servers, workers=workers, tree=tree) as (shop, _, _):
        await checked_race(shop, 128)  # Each process compiles the module on its first call.
        return await checked_race(shop, **shape)


@asynccontextmanager
async def processor_meter(cluster, checkouts, *, fast_path):
    """Yields a measurement to repeat: checkouts for each second of the server's processor time."""
    with fresh_database(cluster) as database:
        async with greenroom.open_runtime(database) as runtime:
            _, key = await key_with_policy(runtime)
        settings = os.environ | {"SHOP_DATABASE": database, "SHOP_FAST_PATH": str(fast_path)}
        async with (
            peer_server("greenroom_server {port}", env=settings) as server,
            remote_shop(server.url, key) as shop,
        ):

            async def measure():
                race = Race(checkouts, 64, 1, stock=checkouts, rate=None)
                async with stocked(shop, race):
                    before = processor_seconds(server.pid)
                    attempts = await run_race(shop, race, progress=lambda _: None)
                    used = processor_seconds(server.pid) - before
                    await _checked(shop, race, attempts)
                return checkouts / used

            await checked_race(shop, checkouts=128)  # The first call compiles the module.
            yield measure


async def pure_function(cluster, count):
    async with _served(cluster) as (shop, server, key):
        fields = read_manifest(TIER_PRICE)
        await shop.handle.functions.create(**fields)
        return await requests_per_second(
            f"{server.url}/tools/function__{fields['name']}/call",
            [{"arguments": {"quantity": quantity + 1}} for quantity in range(count)],
            key=key,
            check=lambda answer: answer["status"] == "succeeded" and not answer["cached"],
        )


async def cached_function(cluster, count, *, use_wrk):
    """The cheapest call there is, where a slow generator would show most."""
    async with _served(cluster) as (shop, server, key):
        fields = read_manifest(TIER_PRICE)
        await shop.handle.functions.create(**fields)
        url = f"{server.url}/tools/function__{fields['name']}/call"
        rate = await requests_per_second(url, [{"arguments": {"quantity": 1}}] * count, key=key)
        if not use_wrk:
            return rate
        flags = ["-t1", "-c64", "-d4s", "-H", f"authorization: Bearer {key}"]
        script = HERE / "peers" / "tier_price.lua"
        done = await trio.run_process(["wrk", *flags, "-s", script, url], capture_stdout=True)
    assert b"Non-2xx" not in done.stdout, done.stdout
    return float(re.search(rb"Requests/sec: +([\d.]+)", done.stdout)[1])


async def memory_after(cluster, races, checkouts, tree):
    """A server's resident megabytes after so many races."""
    async with _served(cluster, tree=tree) as (shop, server, _):
        for _ in range(races):
            await checked_race(shop, checkouts)
        return resident_mb(server.process.pid)


async def idle_start(cluster, functions):
    """Seconds until a server with this many functions has listed one, and its megabytes then."""
    fields = read_manifest(TIER_PRICE)
    with fresh_database(cluster) as database:
        async with greenroom.open_runtime(database) as runtime:
            _, key = await key_with_policy(runtime)
            admin = await runtime.authenticate(key)
            for number in range(functions):
                await admin.functions.create(**fields | {"name": f"f{number}"})
        started = time.perf_counter()
        async with server_process(database) as server, connect(server.url, key) as client:
            assert (await client.tools.list()).data
            return time.perf_counter() - started, resident_mb(server.process.pid)


@asynccontextmanager
async def _hand_written_shop(cluster, count):
    with fresh_database(cluster) as database:
        await trio.run_process(
            [cluster.binaries / "psql", "-qv", "ON_ERROR_STOP=1", database],
            stdin=(HERE / "peers" / "shop.sql").read_bytes()
            + f"""INSERT INTO stock VALUES ('MUG', {count});
                  INSERT INTO carts SELECT n, '[{{"sku":"MUG","quantity":1,"price_cents":850}}]'
                  FROM generate_series(0, {count - 1}) AS n;
                  ANALYZE carts;""".encode(),
        )
        yield database
        books = sql(database, "SELECT count(*), max(number), max(remaining) FROM orders, stock")
        assert books == [(count, count, 0)], books


async def pgbench(cluster, clients, count):
    async with _hand_written_shop(cluster, count) as database:
        flags = f"-n -M prepared -c {clients} -j 2 -t {count // clients} -D turn=0"
        script = ["-D", f"clients={clients}", "-f", HERE / "peers" / "checkout.pgbench"]
        done = await trio.run_process(
            [cluster.binaries / "pgbench", *flags.split(), *script, database], capture_stdout=True
        )
    return float(re.search(rb"tps = ([\d.]+)", done.stdout)[1])


async def fastapi(cluster, count, *, workers, pool):
    command = f"uvicorn fastapi_shop:app --port {{port}} --workers {workers} --no-access-log"
    async with _hand_written_shop(cluster, count) as database:
        settings = os.environ | {"SHOP_DATABASE": database, "SHOP_POOL": str(pool)}
        async with peer_server(command, env=settings) as peer:
            carts = [{"cart": number} for number in range(count)]
            return await requests_per_second(f"{peer.url}/checkout", carts)


async def against_fastapi(cluster, rounds, count, *, workers):
    """Greenroom's rate over HTTP, and that of FastAPI with its best size of pool."""
    entrants = {"Greenroom": partial(over_http, cluster, workers=workers, checkouts=count)}
    for pool in (2, 4, 10):
        peer = partial(fastapi, cluster, count, workers=workers, pool=pool)
        entrants[f"FastAPI, pool: {pool}"] = peer
    ours, *theirs = await medians(rounds, entrants)
    return ours, max(theirs)


async def quart_echo(count):
    command = "hypercorn quart_echo:app --worker-class trio --bind 127.0.0.1:{port}"
    async with peer_server(command) as peer:
        bodies = [{"arguments": {"quantity": quantity}} for quantity in range(count)]
        return await requests_per_second(f"{peer.url}/echo", bodies)
