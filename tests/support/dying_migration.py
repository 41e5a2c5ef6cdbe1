"""A server that is killed at a stage of a migration: python -m … DATABASE STAGE

It prints its URL. A stage is known by its statements, and the kill follows one of those.
"""

import os
import signal
import sys
from collections import Counter

import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.http import create_app
from greenroom.http.server import listen, serve, url_of
from greenroom.storage.rows import records
from greenroom.storage.transactions.record_sets import SQL as SETS
from tests.support.databases import sql
from tests.support.seams import open_in, storage_that

STEP_ROWS = 100  # The most that one step of the clearing removes.
# The statement, and which of its runs is the last. The earlier ones have committed by then.
STAGES = {
    "copying": (SETS.add_records, 2),
    "catching up": (SETS.remove_records, 1),
    "switching": (SETS.show_history, 1),
    "clearing": (records.SQL.clear, 2),
}


async def main(url, stage):
    runs, (fatal, last) = Counter(), STAGES[stage]

    async def interfere(step, given=(), *_):
        queries = {"execute": given, "fetch": [given], "fetch_within": [given]}.get(step, ())
        for query in queries:
            runs[query.statement] += 1
            if query.statement is SETS.count:  # The copying waits, so that it will be behind.
                while not await trio.to_thread.run_sync(sql, url, "SELECT 1 FROM watched_writes"):
                    await trio.sleep(0.01)
        if runs[fatal] >= last:
            os.kill(os.getpid(), signal.SIGKILL)

    parts = {"storage": storage_that(after=interfere), "sweep": SweepTuning(rows=STEP_ROWS)}
    with listen("127.0.0.1:0") as listening:
        async with open_in(url, **parts) as runtime:
            print(url_of(listening), flush=True)
            await serve(create_app(runtime), listening, trio.Event())


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
