"""Waking those who wait for events.

A commit in this process wakes them directly. For other processes' commits there is one poll, of
all awaited datastores in one statement, and none while nobody waits.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from greenroom.runtime.effects.events import SEQUENCE_COUNTER
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.errors import GreenroomError, overloaded
from greenroom.runtime.records import CounterKey
from greenroom.storage.effects.events import Stream, newest_sequences
from greenroom.storage.engine.database import Database

POLL_SECONDS = 0.1


class Waiter:
    def __init__(self) -> None:
        self.newest: int | None = None  # The sequence that it has seen, once it has looked.
        self.woken = trio.Event()


class EventWatch:
    def __init__(self, database: Database, most_waiting: int) -> None:
        self.is_open = True
        self._database = database
        self._most_waiting = most_waiting
        self._waiters: dict[Stream, dict[Waiter, None]] = {}  # Ordered sets.
        self._is_needed = trio.Event()

    @contextmanager
    def watching(self, stream: Stream) -> Iterator[Waiter]:
        """Enter before reading, so that no commit falls between the read and the wait."""
        waiters = self._waiters.setdefault(stream, {})
        waiters[waiter := Waiter()] = None
        try:
            yield waiter
        finally:
            del waiters[waiter]
            if not waiters:
                del self._waiters[stream]

    async def wait(self, stream: Stream, waiter: Waiter, newest: int) -> None:
        """Until the newest sequence may be another, or the watch is closed."""
        if len(self._waiters[stream]) > self._most_waiting:
            raise overloaded("Too many readers are waiting for events (the limit waiting_calls).")
        waiter.newest = newest
        self._is_needed.set()
        await waiter.woken.wait()

    def committed(self, workspace_id: str, commit: Commit) -> None:
        for datastore in sorted(commit.written) if self._waiters else ():
            if CounterKey(datastore, SEQUENCE_COUNTER) in commit.writes:
                for waiter in self._waiters.get(Stream(workspace_id, datastore), ()):
                    waiter.woken.set()

    def close(self) -> None:
        """Readers are answered now, so that they do not hold up a stop."""
        self.is_open = False
        for waiters in self._waiters.values():
            for waiter in waiters:
                waiter.woken.set()

    async def run(self) -> None:
        while True:
            await self._is_needed.wait()
            await trio.sleep(POLL_SECONDS)
            if self._waiters:
                with suppress(GreenroomError):  # Each reader meets it when its time is up.
                    await self._poll()
            else:
                self._is_needed = trio.Event()

    async def _poll(self) -> None:
        streams = [*self._waiters]
        newest = await newest_sequences(self._database, streams)
        for stream in streams:
            for waiter in self._waiters.get(stream, ()):
                if waiter.newest is not None and waiter.newest != newest.get(stream):
                    waiter.woken.set()
