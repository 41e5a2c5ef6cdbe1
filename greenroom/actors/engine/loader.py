"""The one loop that gives waves and queries the rows that they lack, and the sources of those rows.

The server loads from its database, `greenroom run` from sample records, and a replay from what a
kept call was given. The work is the same in all three, and never knows which it is.
"""

import threading
from collections.abc import Awaitable, Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

import trio

from greenroom.runtime.calls.replay import NotRecorded
from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.cache import RecordCache
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Terms
from greenroom.runtime.engine.wave import BlockingLoad, Needs, Wave
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.keys import DatastoreKey, Values
from greenroom.runtime.limits import Limits
from greenroom.runtime.queries.scans import Fetch, Loaded, Scanned, ScannedRow, SearchKey, Tally
from greenroom.runtime.records import RecordKey
from greenroom.storage.engine.database import Reader
from greenroom.storage.rows.scans import load_with_searches

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

OnThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class Work(Protocol[T_co]):
    is_brief: bool  # Whether its next `advance` may run on the event loop.

    def advance(self, load: BlockingLoad | None = None, /) -> Needs | T_co: ...

    def learn(self, loaded: Values, scanned: Loaded) -> None: ...


class Source(Protocol):
    async def load(self, needs: Needs) -> tuple[Values, Loaded]:
        """All of one instant."""


async def complete(
    work: Work[T], source: Source, on_thread: OnThread, *, may_wait: bool = False
) -> T:
    while True:
        step: Needs | T
        if work.is_brief:
            step = work.advance()
        elif may_wait:
            step = await _advance_with_loads(work, source, on_thread)
        else:
            step = await on_thread(work.advance)
        if not isinstance(step, Needs):
            return step
        if step.keys or step.scans:
            work.learn(*await source.load(step))
        else:
            await trio.lowlevel.checkpoint()


async def _advance_with_loads(work: Work[T], source: Source, on_thread: OnThread) -> Needs | T:
    """The work's thread can have rows loaded and wait for them. This task's child does the load."""
    token, loop_thread = trio.lowlevel.current_trio_token(), threading.get_ident()
    failure: GreenroomError | None = None

    async def load(needs: Needs, answer: SimpleQueue[tuple[Values, Loaded] | None]) -> None:
        nonlocal failure
        loaded = None
        try:
            loaded = await source.load(needs)
        except GreenroomError as error:
            failure = error
        finally:  # Also when cancelled, since the thread must be let go.
            answer.put(loaded)

    def load_and_wait(needs: Needs) -> tuple[Values, Loaded] | None:
        if failure or threading.get_ident() == loop_thread:
            return None
        answer: SimpleQueue[tuple[Values, Loaded] | None] = SimpleQueue()
        token.run_sync_soon(nursery.start_soon, load, needs, answer)
        return answer.get()

    async with trio.open_nursery() as nursery:
        try:
            step: Needs | T = await on_thread(partial(work.advance, load_and_wait))
        except GreenroomError as error:  # Or it would leave the nursery wrapped in a group.
            failure = error
    if failure:
        raise failure
    return step


async def execute_alone(
    job: Job[Any],
    source: "SampleSource | JournalSource",
    limits: Limits,
    on_thread: OnThread,
) -> Commit:
    """In a wave that is never committed. Raises the job's error."""
    while True:
        cache = RecordCache()
        cache.values = dict(source.rows)  # No commit will check a guess, so it must not need any.
        cache.revisions = dict.fromkeys(job.plan.datastores)
        commit = await complete(Wave([job], cache, Terms(limits, Clock())), source, on_thread)
        if isinstance(outcome := commit.outcomes[job], GreenroomError):
            raise outcome
        if not isinstance(outcome, NotYet):
            return commit
        job.setbacks += (outcome,)


class DatabaseSource(NamedTuple):
    reader: Reader
    workspace_id: str

    async def load(self, needs: Needs) -> tuple[Values, Loaded]:
        return await load_with_searches(self.reader, self.workspace_id, needs.keys, needs.scans)


class SampleSource(NamedTuple):
    """These records and nothing else. They have no indexes."""

    rows: Values

    async def load(self, needs: Needs) -> tuple[Values, Loaded]:
        loaded = {key: self.rows.get(key) for key in needs.keys}
        return loaded, {scan: self._scanned(scan) for scan in needs.scans}

    def _scanned(self, scan: SearchKey) -> Scanned | int:
        assert not isinstance(scan, Fetch)  # Each record comes with its scan, however large.
        rows = [
            ScannedRow(place.key, place.key, record, len(record.data), False)
            for place, record in self.rows.items()
            if isinstance(place, RecordKey)
            and (place.datastore, place.owner) == (scan.datastore, scan.owner)
            and scan.low <= place.key < scan.high
        ]
        if isinstance(scan, Tally):
            return len(rows)
        return Scanned(sorted(rows, key=lambda row: row.key, reverse=scan.is_backwards), True)


class JournalSource(NamedTuple):
    """What a kept call read. Of any other row it cannot even tell that it was absent."""

    rows: Values

    async def load(self, needs: Needs) -> tuple[Values, Loaded]:
        wanted = (key for key in needs.keys if isinstance(key, DatastoreKey))
        if needs.scans or not all(key in self.rows for key in wanted):
            raise NotRecorded
        return {key: self.rows.get(key) for key in needs.keys}, {}
