"""Puts all that is unpredictable under one seed: the scheduler, threads, clocks and failures.

The actors, the sandbox and SQLite are the real ones. Work that they hand to a thread runs on the
loop instead, after a random virtual delay, since the virtual clock would jump past a real thread.
"""

import sqlite3
from collections import Counter
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import pytest
import trio

from greenroom.actors import core
from greenroom.actors.access import credentials
from greenroom.actors.transactions import committer as committing
from greenroom.runtime import ids
from greenroom.runtime.sandbox import Sandbox
from greenroom.runtime.transactions.waves import wave
from greenroom.storage.engine import sqlite, waiting

EPOCH_NS = 1_800_000_000 * 10**9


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
    }

    def __init__(self, random):
        self.random = random
        self.rates = {kind: rate * random.choice([0, 1, 1, 4]) for kind, rate in self.RATES.items()}
        self.struck = Counter()
        self.is_calm = True

    def strikes(self, kind):
        struck = not self.is_calm and self.random.random() < self.rates[kind]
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

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def execute(self, *arguments):
        self._faults.fail("statement fails", sqlite3.SQLITE_IOERR)
        return self._connection.execute(*arguments)

    def commit(self):
        self._faults.fail("disk is full", sqlite3.SQLITE_FULL)
        self._faults.fail("commit fails", sqlite3.SQLITE_IOERR_FSYNC)
        self._connection.commit()
        self._faults.fail("reply to commit is lost", sqlite3.SQLITE_IOERR_FSYNC)

    def rollback(self):
        self._faults.fail("rollback fails", sqlite3.SQLITE_IOERR)
        self._connection.rollback()


@cache
def _lasting_sandbox(**settings):
    """Compiling the modules anew would take most of a seed's time."""
    compile_once = cache(Sandbox(**settings).compile)
    return SimpleNamespace(compile=compile_once, close=lambda: None, interrupt=lambda: None)


@contextmanager
def simulated(faults):
    open_connection, processor_seconds = sqlite.SqliteDriver._open, 0

    async def on_the_loop(threads, work):
        await trio.sleep(1.5 if faults.strikes("thread stalls") else faults.random.expovariate(200))
        return work()

    def connect(driver):
        faults.fail("connect fails", sqlite3.SQLITE_CANTOPEN)
        return FailingConnection(open_connection(driver), faults)

    def thread_time():
        nonlocal processor_seconds
        processor_seconds += 0.03 if faults.strikes("module is slow") else 0
        return processor_seconds

    def crashing_after(step):
        async def crash_or_return(*arguments):
            result = await step(*arguments)
            if faults.strikes("actor crashes"):
                raise RuntimeError("a simulated bug")
            return result

        return crash_or_return

    clocks = SimpleNamespace(
        time_ns=lambda: EPOCH_NS + int(trio.current_time() * 1e9),
        # In whole steps, since what is left of an allowance becomes a real run's time limit.
        monotonic=lambda: trio.current_time() // 0.5 * 0.5,
        thread_time=thread_time,
    )
    with pytest.MonkeyPatch.context() as patch:
        # The hook with which Hypothesis seeds trio's scheduler.
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setattr(trio._core._run, "_r", faults.random)
        patch.setattr(waiting.Threads, "_on_a_thread", on_the_loop)
        patch.setattr(sqlite.SqliteDriver, "_open", connect)
        patch.setattr(sqlite, "_RETRY_SECONDS", 0.025)  # In scale with the simulated delays.
        patch.setattr(core, "Sandbox", _lasting_sandbox)
        for module in (ids, wave, committing, credentials):
            patch.setattr(module, "time", clocks)
        for owner, name in (
            (committing, "load_read_set"),
            (committing, "write_changes"),
            (committing.Committer, "play_unlocked"),
            (committing.Committer, "_attempt"),
        ):
            patch.setattr(owner, name, crashing_after(getattr(owner, name)))
        yield
