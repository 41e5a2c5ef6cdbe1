"""Turns modules and source into programs."""

import queue

from greenroom.runtime.runs import Program
from greenroom.runtime.source import Declarations, Language, Source
from greenroom.sandbox import native
from greenroom.sandbox.admission import admit
from greenroom.sandbox.interpreters.interpreter import shared_engine
from greenroom.sandbox.interpreters.loading import Interpreters, KeptLoads
from greenroom.sandbox.interpreters.pages import FindWritten, written_pages
from greenroom.sandbox.modules import ModuleProgram
from greenroom.sandbox.wasi import WasiMode
from greenroom.sandbox.watchdog import Watchdog


class Sandbox:
    def __init__(
        self,
        *,
        max_memory_bytes: int,
        concurrent_runs: int,
        find_written: FindWritten = written_pages,
        code_cache: str | None = None,
        kept_loads: KeptLoads | None = None,
        portable: bool = False,
    ) -> None:
        """`code_cache` names Wasmtime's cache settings. It and `kept_loads` are for tests, which
        open many runtimes for the same code.

        With `portable`, its interpreters are those that run on every processor of this kind.
        """
        self._max_memory_bytes = max_memory_bytes
        self._engine = engine = native.new_engine(
            slots=concurrent_runs, memory_bytes=max_memory_bytes, code_cache=code_cache
        )
        interpreter_engine = shared_engine()

        def new_epoch() -> None:
            engine.increment_epoch()
            interpreter_engine.increment_epoch()

        self._watchdog = Watchdog(new_epoch)
        self._interpreters = Interpreters(self._watchdog, find_written, portable, kept_loads)
        # A semaphore, at a tenth of the cost of `threading`'s. A full pool would fail, not wait.
        self._slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(concurrent_runs):
            self._slots.put(None)

    def compile(self, module: bytes, *, wasi: WasiMode, memory_bytes: int) -> Program:
        """Takes up to seconds, mostly without the GIL. A refusal is a `GreenroomError`."""
        self._slots.get()
        try:
            admitted = admit(self._engine, module, wasi, min(memory_bytes, self._max_memory_bytes))
        finally:
            self._slots.put(None)
        return ModuleProgram(admitted, self._watchdog, self._slots)

    def is_prepared(self, language: Language) -> bool:
        return self._interpreters.is_prepared(language)

    def prepare(self, language: Language) -> None:
        """Takes up to minutes the first time on a machine, in another process."""
        self._interpreters.prepare(language)

    def load(
        self, source: Source, declarations: Declarations, *, wasi: WasiMode, memory_bytes: int
    ) -> Program:
        """Runs the source's top level. A refusal is a `GreenroomError`."""
        memory_bytes = min(memory_bytes, self._max_memory_bytes)
        return self._interpreters.load(source, declarations, wasi, memory_bytes)

    def interrupt(self) -> None:
        """Ends the runs in progress, and all later ones, as `timeout`."""
        self._watchdog.interrupt()

    def close(self) -> None:
        """Interrupts, and joins the watchdog. An engine goes with the last of its programs."""
        self._watchdog.close()
        self._interpreters.close()
