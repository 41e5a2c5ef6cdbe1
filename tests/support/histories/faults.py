"""Puts all that is unpredictable under one seed: the scheduler, threads, clocks and failures.

The actors, the sandbox and SQLite are the real ones. Work that they hand to a thread runs on the
loop instead, after a random virtual delay, since the virtual clock would jump past a real thread.
"""

import json
import math
import sqlite3
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import trio

from greenroom.actors.effects import handover
from greenroom.actors.effects.webhook_tuning import WebhookTuning
from greenroom.actors.housekeeping import SweepTuning
from greenroom.actors.transactions import checks
from greenroom.runtime.clock import Clock
from greenroom.runtime.effects.deliveries import Outcome
from greenroom.sandbox import Sandbox
from greenroom.storage.engine.sqlite import SqliteSettings
from greenroom.storage.engine.waiting import Threads
from tests.support.histories.locking import LockWatch
from tests.support.seams import code_cache, storage_that

EPOCH_NS = 1_800_000_000 * 10**9
# An erasure needs many commits in a row, which the worst mix of faults would hardly ever allow.
STORM_SECONDS = 30

_CLOSED = sqlite3.connect(":memory:")  # It raises what any closed connection does.
_CLOSED.close()


class Faults:
    """Each seed has its own mix: some kinds are off, some rare and some frequent."""

    RATES = {  # noqa: RUF012
        "connect fails": 0.1,
        "statement fails": 0.01,
        "disk is full": 0.05,
        "commit fails": 0.05,
        "reply to commit is lost": 0.05,
        "rollback fails": 0.2,
        "actor crashes": 0.01,
        "thread stalls": 0.002,
        "module is slow": 0.1,
        "caller gives up": 0.05,
        "receiver fails": 0.1,
    }

    def __init__(self, random, *, has_news=False):
        self.random = random
        self.rates = {kind: rate * random.choice([0, 1, 1, 4]) for kind, rate in self.RATES.items()}
        self.loop_seconds = random.choice([0, 60, 60])
        self.struck = Counter()
        self.is_calm = True
        self.spares_servers = False  # While it is set, no runtime is stopped.
        self.locks = LockWatch()
        self.has_news = has_news  # Deliveries take long, so most seeds go without.
        self.received = []
        self.services = None  # What answers the requests of workflows.
        self.on_commit = lambda connection: None
        self.spare_connections = []  # They are real and open, and no runtime has them.

    def close(self):
        while self.spare_connections:
            self.spare_connections.pop().close()

    def strikes(self, kind):
        is_calm = self.is_calm or trio.current_time() > STORM_SECONDS
        struck = not is_calm and self.random.random() < self.rates[kind]
        self.struck[kind] += struck
        return struck

    def fail(self, kind, code):
        if self.strikes(kind):
            error = sqlite3.OperationalError(kind)
            error.sqlite_errorcode = code
            raise error


class FailingConnection:
    """Fails below the driver, so that the driver's reading of each error is tested too."""

    def __init__(self, connection, faults):
        self._connection, self._faults = connection, faults
        connection.row_factory = sqlite3.Row

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def execute(self, *arguments):
        self._faults.fail("statement fails", sqlite3.SQLITE_IOERR)
        return self._connection.execute(*arguments)

    def commit(self):
        self._faults.fail("disk is full", sqlite3.SQLITE_FULL)
        self._faults.fail("commit fails", sqlite3.SQLITE_IOERR_FSYNC)
        self._connection.commit()
        self._faults.on_commit(self._connection)
        self._faults.fail("reply to commit is lost", sqlite3.SQLITE_IOERR_FSYNC)

    def rollback(self):
        self._faults.fail("rollback fails", sqlite3.SQLITE_IOERR)
        self._connection.rollback()

    def close(self):
        """Hands the real connection on to the next who connects. A new one would have to read the
        schema and prepare each statement again, which is a fifth of a seed's time."""
        if self._connection is not _CLOSED:
            self._connection.rollback()
            self._faults.spare_connections.append(self._connection)
            self._connection = _CLOSED


class FailingReceiver:
    """Stands in for HTTP and what is behind it."""

    def __init__(self, faults):
        self._faults = faults

    async def open(self):
        return self

    async def post(self, url, headers, body):
        await trio.sleep(self._faults.random.expovariate(5))
        if self._faults.strikes("receiver fails"):
            return Outcome("It failed.")
        self._faults.received.append(json.loads(body))
        return Outcome()

    async def aclose(self):
        pass


class SteadyProgram:
    """A source's program adapts to its earlier runs and to the real time that they took. That
    would carry over between seeds, so this one is always warm and never expects a brief run."""

    is_warm = True

    def __init__(self, real):
        self._real, self.size_bytes = real, real.size_bytes

    def run(self, *arguments):
        self._real._brief_runs = 0
        return self._real.run(*arguments)


@cache
def _lasting_sandbox(**settings):
    """Compiling the modules and loading the app anew would take most of a seed's time."""
    sandbox, loaded = Sandbox(**settings, code_cache=code_cache()), {}

    def load_once(source, *arguments, **named):
        if (key := repr((source, arguments, named))) not in loaded:
            loaded[key] = SteadyProgram(sandbox.load(source, *arguments, **named))
        return loaded[key]

    return SimpleNamespace(
        compile=cache(sandbox.compile),
        load=load_once,
        is_prepared=lambda language: True,  # The first load prepares it, and takes no virtual time.
        close=lambda: None,
        interrupt=lambda: None,
    )


class VirtualClock(Clock):
    def __init__(self, faults):
        self._faults, self._processor_seconds = faults, 0

    def monotonic(self):
        # In whole steps, since what is left of an allowance becomes a real run's time limit.
        return trio.current_time() // 0.5 * 0.5

    def thread_time(self):
        self._processor_seconds += 0.06 if self._faults.strikes("module is slow") else 0
        return self._processor_seconds


def environment_of(faults):
    """The parts of a runtime's `Environment`."""

    class OnTheLoop(Threads):
        async def hand_over(self, work):
            is_stalled = faults.strikes("thread stalls")
            await trio.sleep(1.5 if is_stalled else faults.random.expovariate(200))
            return work()

    def connect(*arguments, **named):
        faults.fail("connect fails", sqlite3.SQLITE_CANTOPEN)
        spare = faults.spare_connections
        real = spare.pop() if spare else sqlite3.connect(*arguments, **named)
        return FailingConnection(real, faults)

    async def crash_an_actor(step, *_):
        is_actor = trio.lowlevel.current_task().name.startswith(("Address", "live results"))
        if is_actor and step not in ("rollback", "close") and faults.strikes("actor crashes"):
            raise RuntimeError("a simulated bug")

    async def before(step, *arguments):
        faults.locks.note(step, *arguments)
        await crash_an_actor(step)

    # The retries are in scale with the simulated delays. No simulated fault is a power cut.
    sqlite = SqliteSettings(connect, retry_seconds=0.025, synchronous="OFF")
    return {
        "clock": VirtualClock(faults),
        "threads": OnTheLoop,
        # No real time limit may decide anything. A third of the seeds keep all runs on threads.
        "loop_seconds": faults.loop_seconds,
        "sweep": SweepTuning(rows=1),  # So that an erasure takes several steps.
        "webhooks": WebhookTuning(
            poll_seconds=0.25 if faults.has_news else math.inf,
            survey_seconds=60,
            lease_ms=1500,  # So short that a stalled thread can lose it.
            sender=FailingReceiver(faults).open,
        ),
        "services": faults.services,
        "sandbox": _lasting_sandbox,
        "storage": replace(storage_that(before, after=crash_an_actor), sqlite=sqlite),
    }


@contextmanager
def seeded(random):
    """What no runtime is handed: trio's choice among ready tasks, the time in ids, and the real
    time after which a check gives its thread back."""
    with pytest.MonkeyPatch.context() as patch:
        # The hook with which Hypothesis seeds trio's scheduler.
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setattr(trio._core._run, "_r", random)
        patch.setattr(time, "time_ns", lambda: EPOCH_NS + int(trio.current_time() * 1e9))
        for module in checks, handover:
            patch.setattr(module, "SLICE_SECONDS", math.inf)
        yield
