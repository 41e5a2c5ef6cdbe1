"""What the journal costs a checkout, and how its pages hold up as it grows.

make journal                   everything
make journal ONLY=pages        some of it
"""

import argparse
import time
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

import trio
from release import TODAY
from rig import Cluster, fresh_database, medians, show_ratio, sql

import greenroom

CHECKOUT = TODAY.root / "examples" / "checkout"
RARE = 60  # The calls that a filter finds. They are the oldest, and as many in either journal.

# Of every call but the rare ones, the function is `busy` and the subject one of a thousand.
FILL = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
INSERT INTO journal (workspace_id, id, function_id, version, at, status, error_code, subject,
                     person, request_id, duration_ms, fuel_used, arguments, logs, text)
SELECT '{workspace_id}', 'call_' || (100000000 + n),
       CASE WHEN n <= {rare} THEN '{seldom}' ELSE '{busy}' END, 1, {start} + n,
       CASE WHEN n <= 2 * {rare} THEN 'failed' ELSE 'succeeded' END,
       CASE WHEN n <= 2 * {rare} THEN 'trapped' END, who, who, 'request', 1, 1, '{{}}', '', '{{}}'
FROM (SELECT n, CASE WHEN n <= {rare} THEN 'ann' WHEN n % 4 = 0 THEN 'p' || n / 1000 END AS who
      FROM numbers) AS calls
"""


async def checkout(cluster, options):
    """Embedded, on PostgreSQL, 64 callers, one SKU"""
    sizes = []

    async def measure(**journal):
        with fresh_database(cluster) as database:
            work = {"database": database, "manifest": CHECKOUT, "count": options.checkouts}
            rate = await TODAY.measure("checkouts", **work, **journal)
            if journal:
                texts = "octet_length(concat(arguments, input, output, logs, text))"
                totals = f"count(*), avg({texts}), pg_total_relation_size('journal') / count(*)"
                ((count, *size),) = sql(database, f"SELECT {totals} FROM journal")
                assert count > options.checkouts
                sizes.append(size)
            return rate

    entrants = {"Journal off": measure, "Journal on": partial(measure, journal_days=7)}
    off, on = await medians(options.rounds, entrants)
    show_ratio("on against off", on / off, 0.75)
    print("  A checkout keeps {:,.0f} bytes of text; {:,} on disk, with indexes".format(*sizes[0]))


async def pages(cluster, options):
    """A page of 50 calls, among many against among 10,000"""
    start = int(time.time() * 1000) - 3_600_000
    filters = {
        "no filter": {},
        "function": {"function": "seldom"},
        "status": {"status": "failed"},
        "function and status": {"function": "busy", "status": "failed"},
        "subject": {"subject": "ann"},
        "subject and function": {"subject": "ann", "function": "seldom"},
        "period": {"since": start, "until": start + RARE},
    }
    for title, server in (("SQLite", None), ("PostgreSQL", cluster)):
        async with AsyncExitStack() as stack:
            shops = [
                await _filled(stack, server, count, start, filters.values())
                for count in (10_000, options.calls)
            ]
            for name, wanted in filters.items():
                rounds = [[await _page_ms(shop, wanted) for shop in shops] for _ in range(25)]
                few, many = map(median, zip(*rounds, strict=True))
                verdict = "met" if many <= 2 * few else "MISSED"
                figures = f"{few:5.2f} ms {many:5.2f} ms  {many / few:.2f}x"
                print(f"  {title:<12}{name:<22}{figures} (target within 2x: {verdict})", flush=True)


async def _filled(stack, server, count, start, filters):
    database = stack.enter_context(fresh_database(server))
    opening = greenroom.open_runtime(database, embedding_model="none")
    runtime = await stack.enter_async_context(opening)
    workspace_id, shop = (await runtime.init()).workspace_id, await runtime.workspace()
    fields = greenroom.read_manifest(CHECKOUT) | {"journal_days": 7}
    ids = {
        name: (await shop.functions.create(**fields | {"name": name})).id
        for name in ("busy", "seldom")
    }
    for wanted in filters:  # As on a new server, PostgreSQL makes its plans for an empty table.
        await shop.calls.list(**wanted)
    fill = FILL.format(count=count, workspace_id=workspace_id, rare=RARE, start=start, **ids)
    await trio.to_thread.run_sync(sql, database, fill)
    return shop


async def _page_ms(shop, wanted):
    started = time.perf_counter()
    page = await shop.calls.list(**wanted)
    assert len(page.data) == 50 and page.next_cursor
    return (time.perf_counter() - started) * 1000


BENCHMARKS = {each.__name__: each for each in (checkout, pages)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--checkouts", type=int, default=4800, help="in each round of `checkout`")
    parser.add_argument("--calls", type=int, default=1_000_000, help="in the journal of `pages`")
    options = parser.parse_args()
    if unknown := set(options.only) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    with Cluster() as postgres:
        for name in options.only or BENCHMARKS:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
            trio.run(BENCHMARKS[name], postgres, options)
