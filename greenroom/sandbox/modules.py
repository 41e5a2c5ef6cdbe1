"""Runs a user's compiled module.

A typical guest is done in tens of microseconds, while a thread that gives up the GIL beside a busy
event loop can wait 5 ms to get it back, and would do so at every WASI call. So if a program's last
run was brief, the next is first tried on little fuel, and keeps the GIL. If that fuel is not enough
it starts over with its whole budget and without the GIL. Guests are deterministic and have no
effects, so nobody can tell.
"""

import queue
import time

from wasmtime import TrapCode

from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import EMPTY, Budget, Run, World
from greenroom.sandbox import native, outcome
from greenroom.sandbox.admission import Admitted
from greenroom.sandbox.wasi import Exit, Process
from greenroom.sandbox.watchdog import Watchdog

# Well under a millisecond of ordinary code, and several checkouts.
_BRIEF_FUEL = 1_000_000
# Some instructions are slow for their fuel.
_BRIEF_SECONDS = 0.005
# Touching a new page costs much time and little fuel, so a program that has once had more memory
# than this always gives up the GIL.
_BRIEF_MEMORY_BYTES = 8 * MIB


class ModuleProgram:
    """A compiled module. It keeps nothing of one run that could change the result of another."""

    def __init__(
        self, module: Admitted, watchdog: Watchdog, slots: queue.SimpleQueue[None]
    ) -> None:
        self.size_bytes = module.size_bytes
        self._module = module
        self._watchdog = watchdog
        self._slots = slots
        # Hints only, so threads may race to set them.
        self._was_brief = False
        self._always_small = module.initial_memory_bytes <= _BRIEF_MEMORY_BYTES

    @property
    def is_warm(self) -> bool:
        return self._always_small and not self._slots.empty()

    def run(self, stdin: bytes, budget: Budget, world: World = EMPTY) -> Run:
        """Whatever the guest does is a result, never an exception."""
        if self._module.initial_memory_bytes > budget.memory_bytes:
            return Run(b"", b"", 0, 0, outcome.out_of_memory(budget))
        deadline = time.monotonic() + budget.seconds
        if self._was_brief and self._always_small:
            run = self._attempt(stdin, budget, world, deadline, is_brief=True)
            if run.fuel_used < _BRIEF_FUEL or budget.fuel <= _BRIEF_FUEL:
                return run
        with self._watchdog.watching(deadline):
            return self._attempt(stdin, budget, world, deadline, is_brief=False)

    def _attempt(
        self, stdin: bytes, budget: Budget, world: World, deadline: float, *, is_brief: bool
    ) -> Run:
        process = Process(stdin, world, budget, deadline, self._watchdog)
        fuel = min(budget.fuel, _BRIEF_FUEL) if is_brief else budget.fuel
        # Processor time costs a system call. If load makes a brief run look long, the next is
        # measured by it.
        timer = time.perf_counter if is_brief else time.thread_time
        started = timer()
        self._slots.get()
        try:
            instance = native.Instance(
                self._module.engine, self._module.linked, budget.memory_bytes
            )
            try:
                instance.fuel = fuel
                failure = self._execute(instance, process, budget, is_brief=is_brief)
                fuel_used, peak_bytes = fuel - instance.fuel, instance.memory_bytes
                if peak_bytes > _BRIEF_MEMORY_BYTES:
                    self._always_small = False
            finally:
                instance.close(release_gil=not self._always_small)
        finally:
            self._slots.put(None)
        seconds = timer() - started
        self._was_brief = fuel_used < _BRIEF_FUEL and seconds < _BRIEF_SECONDS
        return Run(bytes(process.stdout), bytes(process.stderr), fuel_used, peak_bytes, failure)

    def _execute(
        self, instance: native.Instance, process: Process, budget: Budget, *, is_brief: bool
    ) -> CallFailed | None:
        try:
            if not is_brief:
                instance.heed_epochs()
            process.check_deadline()
            for entry_point in self._module.entry_points:
                instance.call(entry_point, process, release_gil=not is_brief)
            return None
        except CallFailed as stop:
            return stop.fresh()
        except Exit as stop:
            if stop.status == 0:
                return None
            failure = outcome.exited(stop.status)
        except native.Trapped as trap:
            if trap.code is TrapCode.OUT_OF_FUEL:
                instance.fuel = 0
                return outcome.out_of_fuel(budget)
            failure = outcome.crashed(trap.code)
        starved = outcome.starved(
            bytes(process.stderr),
            initial_bytes=self._module.initial_memory_bytes,
            peak_bytes=instance.memory_bytes,
            budget=budget,
        )
        return outcome.out_of_memory(budget) if starved else failure
