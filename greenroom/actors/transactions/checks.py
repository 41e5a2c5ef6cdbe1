"""Checking stored records or timers against a changed definition, while others go on writing.

The change must commit only if everything fits at that instant, but it may hold its lock only
briefly. A little data is simply checked under the lock. For more, there are four steps:

1. Begin a watch, so that every commit from then on notes the keys that it writes.
2. Check all that is stored, a page at a time and without a lock.
3. Check what was written meanwhile, in rounds, until a round has little in it.
4. Under the change's lock, check the last round. If that has grown too large, give the lock back
   and return to step 3.
"""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import trio

from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError, overloaded
from greenroom.runtime.transactions.demands import Demand, Misfits, Watched
from greenroom.storage.cleanups import find_cleanups
from greenroom.storage.engine.database import Database, Reader, Row, Transaction
from greenroom.storage.engine.statements import Query
from greenroom.storage.engine.waiting import Threads, background
from greenroom.storage.transactions.watches import LEASE_MS, Pages, Watch, stored_pages

T = TypeVar("T")

FEW_ROWS = 200  # So many are checked under a lock without a watch.
LOCKED_SECONDS = 0.25  # A check under a lock starts no more work after this long.
SLICE_SECONDS = 0.02  # After this long a check gives its thread to whoever is waiting.
FIRST_PAGE_ROWS, PAGE_ROWS = 32, 500
ROUNDS = 8  # Before each try for the lock.
TRIES = 12  # After so many the answer is `overloaded`, since writers are faster than the check.


class CheckResources(Protocol):
    """The parts of a runtime that checks use."""

    database: Database
    checkers: Threads

    @property
    def clock(self) -> Clock: ...


class _Pass(NamedTuple):
    found: Misfits
    rows: int
    is_complete: bool


@dataclass
class _Progress:
    watch: Watch
    found: Misfits


class Behind(Exception):
    """More is unchecked than can be checked under a lock. It rolls the transaction back."""

    def __init__(self, whose: str, catch_up: Callable[[], Awaitable[object]]) -> None:
        self.whose = whose
        self.catch_up = catch_up  # To be awaited without the lock, before the next try.


class Checks:
    """The checks of one change. If it is `only_planned`, they write nothing."""

    def __init__(self, resources: CheckResources, workspace_id: str, *, only_planned: bool) -> None:
        self._resources = resources
        self._database = resources.database
        self._reports = resources.database.reports(workspace_id)
        self._workspace_id = workspace_id
        self._only_planned = only_planned
        self._progress: dict[tuple[Watched, bytes], _Progress] = {}

    async def run(self, change: Callable[[], Awaitable[T]]) -> T:
        """Runs a change whose transaction can fall `Behind`, again and again until it keeps up."""
        for _ in range(TRIES):
            try:
                return await change()
            except Behind as behind:
                whose, catch_up = behind.whose, behind.catch_up
            await catch_up()
        raise overloaded(f"The data of {whose} is written faster than it is checked.")

    async def misfits(self, reader: Reader, demand: Demand) -> Misfits:
        """In a transaction that has the definition's lock, finding none holds until the commit.

        With any other reader it is a forecast, which also saves that transaction most of its work.
        """
        is_locked = isinstance(reader, Transaction)
        deadline = trio.current_time() + LOCKED_SECONDS
        stored = stored_pages(self._workspace_id, demand.watched)
        if self._only_planned:
            return (await self._judge(self._reports, stored, demand)).found
        if (progress := self._progress.get((demand.watched, demand.rules))) is None:
            glance = await self._judge(reader, stored, demand, deadline, FEW_ROWS)
            if glance.is_complete:
                return glance.found
        elif progress.found:
            return progress.found
        elif is_locked:
            last = await self._judge(reader, progress.watch.written_pages(), demand, deadline)
            await progress.watch.require_unbroken(reader)
            if last.is_complete:
                return last.found
        if is_locked:
            kind, name, _ = demand.watched
            raise Behind(f"the {kind} {name!r}", partial(self._catch_up, demand))
        return await self._catch_up(demand)

    async def keep_watching(self) -> None:
        while True:
            await trio.sleep(LEASE_MS / 1000 / 5)
            now = self._resources.clock.now_ms()
            await self._write([each.watch.renewal_query(now) for each in self._progress.values()])

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            await self._write([each.watch.end_query() for each in self._progress.values()])

    async def _write(self, queries: Sequence[Query]) -> None:
        """A failure is harmless: the watch expires, and a change that still needs it notices."""
        if queries:
            with suppress(GreenroomError):
                async with self._database.transaction() as transaction:
                    await transaction.execute(*queries)

    async def _catch_up(self, demand: Demand) -> Misfits:
        if (progress := self._progress.get((demand.watched, demand.rules))) is None:
            progress = _Progress(Watch(self._workspace_id, demand.watched), Misfits())
            self._progress[demand.watched, demand.rules] = progress
            await progress.watch.begin(self._database, self._resources.clock.now_ms())
            stored = stored_pages(self._workspace_id, demand.watched)
            progress.found = (await self._judge(self._reports, stored, demand)).found
        for _ in range(ROUNDS):
            if progress.found:
                break
            written = await progress.watch.end_round(self._database)
            progress.found, rows, _ = await self._judge(self._reports, written, demand)
            if rows <= FEW_ROWS:
                break
        return progress.found

    async def _judge(
        self,
        reader: Reader,
        pages: Pages,
        demand: Demand,
        deadline: float = math.inf,
        most_rows: float = math.inf,
    ) -> _Pass:
        erased: set[str] = set()  # Persons whose erasure is under way. Their records count as gone.
        if demand.watched.kind == "datastore":
            erased = {c.name for c in await find_cleanups(reader, self._workspace_id, "person")}
        found, count, query = Misfits(), 0, pages(limit=FIRST_PAGE_ROWS)
        while rows := await reader.rows(query):
            done = 0
            if count + len(rows) <= most_rows:
                with trio.move_on_at(deadline):
                    threads = self._resources.checkers
                    done = await threads.run(_judge_some, demand, rows, erased, found)
            if not done:
                return _Pass(found, count, is_complete=False)
            count, last = count + done, rows[done - 1]
            query = pages(first=last[0], second=last[1], limit=min(2 * done, PAGE_ROWS))
        return _Pass(found, count, is_complete=True)


def _judge_some(demand: Demand, rows: Sequence[Row], erased: Container[str], found: Misfits) -> int:
    """Returns how many of the rows it got through, which is at least one."""
    deadline = time.monotonic() + SLICE_SECONDS
    for done, (_, _, scope, key, text) in enumerate(rows, 1):
        if text and scope not in erased:
            demand.judge(scope, key, text, found)
        if time.monotonic() > deadline:
            return done
    return len(rows)


@asynccontextmanager
async def open_checks(
    resources: CheckResources, workspace_id: str, *, only_planned: bool = False
) -> AsyncIterator[Checks]:
    checks = Checks(resources, workspace_id, only_planned=only_planned)
    try:
        async with background() as nursery:
            nursery.start_soon(checks.keep_watching)
            yield checks
    finally:
        await checks.close()
