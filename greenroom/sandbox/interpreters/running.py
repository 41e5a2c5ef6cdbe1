"""Runs source that has been loaded.

Making a machine takes milliseconds and resetting one a tenth of that, so a program's machines are
kept between runs. None ever serves another program. Brief runs sprint, as `modules` explains.
"""

import math
import threading
import time
from collections.abc import Callable, Mapping

from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import EMPTY, Budget, Run, World
from greenroom.runtime.source import Source
from greenroom.sandbox import outcome
from greenroom.sandbox.interpreters import replies
from greenroom.sandbox.interpreters.interpreter import Interpreter
from greenroom.sandbox.interpreters.javascript import JavaScriptGuest
from greenroom.sandbox.interpreters.python import PythonGuest
from greenroom.sandbox.interpreters.snapshots import Resettable, Snapshot
from greenroom.sandbox.native import Machine
from greenroom.sandbox.wasi import STDERR_BYTES
from greenroom.sandbox.watchdog import Watchdog

_SPRINT_FUEL = 8_000_000  # About two milliseconds.
_SPRINT_SECONDS = 0.005
# A sprint that is cut short costs its machine, so it takes several brief runs to earn one.
_BRIEF_RUNS_BEFORE_SPRINT = 3

# A program that runs again within this time is busy. Most others will not be called again soon, so
# their machines get far less room, and never push out a busy one's.
_BUSY_SECONDS = 60
_BUSY_BYTES, _OTHER_BYTES = 256 * MIB, 32 * MIB
_MACHINES = 64  # Of either kind.

NewGuest = Callable[[Machine, Budget, float, Watchdog, World], PythonGuest | JavaScriptGuest]


class IdleMachines:
    """Of all programs. Those that have waited longest make room."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy: list[Resettable] = []
        self._others: list[Resettable] = []

    def has(self, snapshot: Snapshot) -> bool:
        with self._lock:
            return any(kept.snapshot is snapshot for kept in (*self._busy, *self._others))

    def take(self, snapshot: Snapshot) -> Resettable | None:
        with self._lock:
            for machines in (self._busy, self._others):
                for index in reversed(range(len(machines))):
                    if machines[index].snapshot is snapshot:
                        return machines.pop(index)
        return None

    def keep(self, machine: Resettable, *, is_busy: bool) -> None:
        machines, room = (self._busy, _BUSY_BYTES) if is_busy else (self._others, _OTHER_BYTES)
        with self._lock:
            machines.append(machine)
            while len(machines) > _MACHINES or (
                len(machines) > 1 and sum(kept.size_bytes for kept in machines) > room
            ):
                del machines[0]

    def clear(self) -> None:
        with self._lock:
            self._busy.clear()
            self._others.clear()


class SourceProgram:
    def __init__(
        self,
        source: Source,
        scripts: Mapping[str, str],
        snapshot: Snapshot,
        interpreter: Interpreter,
        new_guest: NewGuest,
        idle: IdleMachines,
        watchdog: Watchdog,
    ) -> None:
        texts = (*source.files.values(), *scripts.values())
        self.size_bytes = len(snapshot.compressed) + sum(map(len, texts))
        self._source = source
        self._scripts = scripts
        self._snapshot = snapshot
        self._interpreter = interpreter
        self._new_guest = new_guest
        self._idle = idle
        self._watchdog = watchdog
        # Hints only, so threads may race to set them.
        self._brief_runs = 0
        self._ran_at = -math.inf

    @property
    def is_warm(self) -> bool:
        return self._idle.has(self._snapshot)

    def run(self, stdin: bytes, budget: Budget, world: World = EMPTY) -> Run:
        if self._snapshot.memory_bytes > budget.memory_bytes:
            return Run(b"", b"", 0, 0, outcome.out_of_memory(budget))
        deadline = time.monotonic() + budget.seconds
        if self._brief_runs >= _BRIEF_RUNS_BEFORE_SPRINT:
            run = self._attempt(stdin, budget, world, deadline, sprint=True)
            if run.fuel_used < _SPRINT_FUEL or budget.fuel <= _SPRINT_FUEL:
                return run
        with self._watchdog.watching(deadline):
            return self._attempt(stdin, budget, world, deadline, sprint=False)

    def _attempt(
        self, stdin: bytes, budget: Budget, world: World, deadline: float, *, sprint: bool
    ) -> Run:
        resettable = self._idle.take(self._snapshot) or Resettable(
            self._interpreter.new_machine(), self._snapshot
        )
        machine = resettable.machine
        guest = self._new_guest(machine, budget, deadline, self._watchdog, world)
        fuel = min(budget.fuel, _SPRINT_FUEL) if sprint else budget.fuel
        started = time.thread_time()
        reply, failure = b"", None
        try:
            with guest.entered(fuel, sprint=sprint):
                reply = guest.run(stdin)
        except CallFailed as stop:
            failure = stop.fresh()
        fuel_used, peak_bytes = fuel - machine.fuel, machine.memory_bytes
        was_brief = fuel_used < _SPRINT_FUEL and time.thread_time() - started < _SPRINT_SECONDS
        self._brief_runs = self._brief_runs + 1 if was_brief else 0
        ran_before, self._ran_at = self._ran_at, time.monotonic()
        # After a trap the stack pointer, which is not in the memory, is wherever the guest was.
        if failure is None and resettable.reset():
            self._idle.keep(resettable, is_busy=self._ran_at - ran_before < _BUSY_SECONDS)
        else:
            machine.close(release_gil=True)
        logs = bytes(guest.process.stderr)
        if failure:
            return Run(b"", logs, fuel_used, peak_bytes, failure, guest.used_world)
        output, logs, failure = self._read(reply, logs, budget)
        return Run(output, logs, fuel_used, peak_bytes, failure, guest.used_world)

    def _read(
        self, reply: bytes, logs: bytes, budget: Budget
    ) -> tuple[bytes, bytes, CallFailed | None]:
        if reply.startswith(b"R"):
            if len(reply) - 1 > budget.output_bytes:
                return b"", logs, outcome.too_much_output(budget)
            return reply[1:], logs, None
        if not reply.startswith(b"E"):
            return b"", logs, replies.failure(reply, budget)
        report = replies.read_report(reply, self._source, self._scripts)
        logs += report.traceback.encode()[-STDERR_BYTES // 2 :]
        if len(logs) > STDERR_BYTES:  # The middle of a flood matters least.
            logs = logs[: STDERR_BYTES // 4] + logs[-STDERR_BYTES * 3 // 4 :]
        return b"", logs, replies.raised(report)
