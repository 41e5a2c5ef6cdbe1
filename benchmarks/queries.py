"""Queries and indexes on both databases, embedded, each figure against another of the same run.

make queries                       everything, in about ten minutes
make queries ONLY="reads writes"   some of it

Large datastores are filled by SQL, and so is the index of words. The other is built by Greenroom.
"""

import argparse
import itertools
import os
import time
from functools import partial
from statistics import median

import trio
from rig import Cluster, fresh_database, medians, resident_mb, show_ratio, sql
from workloads import per_second

import greenroom
from greenroom.cli.collector import tune_collector
from tests.support.checkouts import stock_shop
from tests.support.queries import booking, keys_of, register_booking, until_ready

BY_CUSTOMER = {"fields": ["customer", "placed_at"]}
CALLS = 3000


def fill(database, workspace_id, table, count, *selections):
    """Each selection may use `n`, which counts from 0."""
    numbers = (
        f"WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < {count - 1})"
    )
    if database.startswith("postgres"):
        numbers = f"WITH up(n) AS (SELECT generate_series(0, {count - 1}::bigint))"
    rows = " UNION ALL ".join(f"SELECT '{workspace_id}', {each} FROM up" for each in selections)
    order = "ORDER BY 5" if table == "index_entries" else ""
    sql(database, f"{numbers} INSERT INTO {table} {rows} {order}")


def settle(database):
    if database.startswith("postgres"):
        sql(database, "VACUUM ANALYZE")


def record(datastore, data):
    return f"'{datastore}', '', 'k' || (10000000 + n), 'dsr_' || n, 1, 0, 0, {data}"


def fill_orders(database, workspace_id, name, count):
    """Ten for each customer, far apart."""
    data = (
        f"""'{{"customer":"c' || (n % {count // 10}) || '","placed_at":' || n || """
        """',"lines":[{"sku":"MUG","quantity":1,"price_cents":850}],"total_cents":850}'"""
    )
    fill(database, workspace_id, "records", count, record(name, data))


def title_words(count):
    """Six words of the nth title, as SQL. The first is "ceramic" in a tenth of the titles, and the
    second "saffron" in a hundred, of which ten are ceramic. Each other word is in some hundreds."""

    def filler(place):
        letters = "'abcdefghijklmnopqrstuvwxyz'"
        number = f"((n * {7919 + 106 * place} + {place}) % 19997)"
        first, second = (
            f"substr({letters}, CAST({number} / {each} % 26 AS INTEGER) + 1, 1)" for each in (1, 26)
        )
        return f"{first} || {second} || 'q{place}' || {number}"

    apart = count // 100 - 1
    return [
        f"CASE WHEN n % 10 = 0 THEN 'ceramic' ELSE {filler(0)} END",
        f"CASE WHEN n % {apart} = 0 AND n / {apart} < 100 THEN 'saffron' ELSE {filler(1)} END",
        *map(filler, range(2, 6)),
    ]


async def fill_titles(shop, database, workspace_id, count):
    await shop.datastores.create("products", indexes=[{"words": "title"}])
    words, key = title_words(count), "'k' || (10000000 + n)"
    title = " || ' ' || ".join(words)
    data = f"""'{{"title":"' || {title} || '","price_cents":850}}'"""
    fill(database, workspace_id, "records", count, record("products", data))
    entries = (f"'products', 1, '', 'w' || {w} || '\x01' || {key}, length({w}) + 2" for w in words)
    fill(database, workspace_id, "index_entries", count, *entries)


async def milliseconds(entrants):
    """One request at a time, the entrants taking turns. Each is given the number of its turn."""
    times = {name: [] for name in entrants}
    for turn in range(300):
        for name, (request, every) in entrants.items():
            if turn % every == 0:
                began = time.perf_counter()
                await request(turn)
                times[name].append(1000 * (time.perf_counter() - began))
    for name, each in times.items():
        print(f"  {name:<44}{median(each):>8.2f} ms", flush=True)
    return [median(each) for each in times.values()]


def show_cost(meaning, ratio, most):
    print(f"  => {meaning}: {ratio:.2f}x (within {most}x: {'met' if ratio <= most else 'MISSED'})")


def check_out(shop):
    async def call(number):
        answer = await shop.call("function__checkout", {"cart": f"k-{number}"})
        assert answer.result["placed"], answer

    return call


async def build_beside_checkouts(shop, count):
    carts = itertools.count()

    async def rate():
        return await per_second(check_out(shop), [*itertools.islice(carts, CALLS)], 64)

    await rate()
    before, held = await rate(), resident_mb(os.getpid())
    began, peak = time.perf_counter(), held
    await shop.datastores.update("orders", indexes=[BY_CUSTOMER])
    meanwhile = [await rate() for _ in range(3)]
    loaded = time.perf_counter() - began
    while not (await shop.datastores.get("orders")).indexes_ready:
        peak = max(peak, resident_mb(os.getpid()))
        await trio.sleep(0.2)
    seconds = time.perf_counter() - began
    print(f"  Indexing {count:,} orders: {seconds:.0f} s, {peak - held:.0f} MB more memory")
    rates = f"{median(meanwhile):,.0f} /s, against {before:,.0f} /s before"
    print(f"  Checkouts into that datastore, for the first {loaded:.0f} s: {rates}", flush=True)


async def reads(database, count):
    """Building an index, and a customer's last five orders"""
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        workspace_id, shop = (await runtime.init()).workspace_id, await runtime.workspace()
        await stock_shop(shop, carts=5 * CALLS, mugs=10**9)
        await shop.datastores.create("few")
        fill_orders(database, workspace_id, "few", 10_000)
        await shop.datastores.update("few", indexes=[BY_CUSTOMER])
        await until_ready(shop, "few")
        fill_orders(database, workspace_id, "orders", count)
        settle(database)
        await build_beside_checkouts(shop, count)
        settle(database)

        async def last_five(name, size, turn):
            customer = turn * 7919 % (size // 10)
            where = {"customer": {"eq": f"c{customer}"}}
            page = await shop.records.query(name, where=where, order="-placed_at", limit=5)
            placed = [order.data["placed_at"] for order in page.data]
            assert placed == [customer + size // 10 * n for n in (9, 8, 7, 6, 5)], placed

        one, small, large = await milliseconds(
            {
                "A record by key": (partial(by_key, shop, "orders", count), 1),
                "Five orders among 10,000": (partial(last_five, "few", 10_000), 1),
                f"Five orders among {count:,}": (partial(last_five, "orders", count), 1),
            }
        )
        show_cost("among many against among few", large / small, 1.5)
        show_cost("against a record by key", large / one, 2)


async def by_key(shop, datastore, count, turn):
    assert await shop.records.get(datastore, f"k{10_000_000 + turn * 104_729 % count}")


async def words(database, count):
    """Searching titles of six words"""
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        workspace_id, shop = (await runtime.init()).workspace_id, await runtime.workspace()
        await fill_titles(shop, database, workspace_id, count)
        settle(database)

        async def search(text, found, _):
            page = await shop.records.query("products", where={"title": {"words": text}})
            assert len(page.data) == found and keys_of(page) == sorted(keys_of(page)), page

        one, both, common, short = await milliseconds(
            {
                "A record by key": (partial(by_key, shop, "products", count), 1),
                "A rare and a common word": (partial(search, "Ceramic saffron", 10), 1),
                "The common word alone": (partial(search, "ceramic", 50), 10),
                "A prefix of two letters": (partial(search, "mu", 50), 10),
            }
        )
        show_cost("two words against a record by key", both / one, 5)
        print(f"  => the common word {common / one:.0f}x, two letters {short / one:.0f}x")


async def writes(database, _):
    """64 callers: checkouts of one SKU, and bookings of 100 rooms"""
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        plain, indexed = await runtime.workspace("plain"), await runtime.workspace("indexed")
        for shop in (plain, indexed):
            await stock_shop(shop, carts=4 * CALLS, mugs=10**9)
        both = [{"fields": ["total_cents"]}, {"fields": ["customer", "total_cents"]}]
        assert (await indexed.datastores.update("orders", indexes=both)).indexes_ready
        await plain.datastores.create("bookings", indexes=[{"fields": ["room", "until"]}])
        await register_booking(plain)

        async def book(number):
            night = number // 100
            stay = booking(f"b-{number}", number % 100, night, night + 1)
            assert (await plain.call("function__book", stay)).result["wrote"]

        def entrant(work):
            numbers = itertools.count()
            return lambda: per_second(work, [*itertools.islice(numbers, CALLS)], 64)

        entrants = {
            "Checkouts": entrant(check_out(plain)),
            "Checkouts, with two indexes on orders": entrant(check_out(indexed)),
            "Bookings that query first": entrant(book),
        }
        for warm_up in entrants.values():
            await warm_up()
        without, with_indexes, bookings = await medians(3, entrants)
        show_ratio("two indexes against none", with_indexes / without, 0.8)
        show_ratio("bookings against checkouts", bookings / without, 0.5)


BENCHMARKS = {each.__name__: each for each in (reads, words, writes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--database", choices=["SQLite", "PostgreSQL"])
    options = parser.parse_args()
    tune_collector()  # As `greenroom serve` does.
    with Cluster() as postgres:
        for name in options.only or BENCHMARKS:
            for label, cluster in (("SQLite", None), ("PostgreSQL", postgres)):
                if options.database not in (None, label):
                    continue
                print(f"\n{name} on {label}: {BENCHMARKS[name].__doc__}", flush=True)
                with fresh_database(cluster) as url:
                    trio.run(BENCHMARKS[name], url, options.records)
