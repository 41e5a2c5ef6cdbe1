"""Loads source: runs its top level once, within limits, and keeps the memory that results."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from greenroom.runtime.errors import CallFailed, GreenroomError, invalid
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import EMPTY, FROZEN, Budget, World
from greenroom.runtime.source import Declarations, Language, Source
from greenroom.sandbox import outcome
from greenroom.sandbox.interpreters import replies, typescript
from greenroom.sandbox.interpreters.interpreter import Interpreter, open_interpreter
from greenroom.sandbox.interpreters.javascript import JavaScriptGuest
from greenroom.sandbox.interpreters.pages import FindWritten
from greenroom.sandbox.interpreters.python import PythonGuest
from greenroom.sandbox.interpreters.running import IdleMachines, NewGuest, SourceProgram
from greenroom.sandbox.interpreters.snapshots import Snapshot
from greenroom.sandbox.wasi import WasiMode
from greenroom.sandbox.watchdog import Watchdog

# A load compiles every file, so its fuel grows with them. The version's own limit is for its runs.
_FUEL = 5_000_000_000
_FUEL_PER_CHARACTER = 10_000
_SECONDS = 30
_STRIPPER_MEMORY_BYTES = 256 * MIB
_SCRIPT_BYTES = 16 * MIB
_KEPT_LOADS = 64  # A usual app's takes under 1 MiB. Past it, the least recently used is dropped.

# TypeScript's interpreter only makes JavaScript of it.
_NEEDED: dict[Language, tuple[Language, ...]] = {
    "python": ("python",),
    "javascript": ("javascript",),
    "typescript": ("typescript", "javascript"),
}


class _Loaded(NamedTuple):
    source: Source
    scripts: Mapping[str, str]
    snapshot: Snapshot
    interpreter: Interpreter
    new_guest: NewGuest


class KeptLoads:
    """Loaded sources and their idle machines, for sandboxes that follow each other in a process.

    A load always leaves the same memory, and no run changes it. A server has none of this, so that
    code which is deleted does not linger.
    """

    def __init__(self) -> None:
        self.idle = IdleMachines()
        self._lock = threading.Lock()
        self._by_digest: LRUCache[bytes, _Loaded] = LRUCache(_KEPT_LOADS)

    def get(self, request: object, load: Callable[[], _Loaded]) -> _Loaded:
        digest = hashlib.sha256(msgspec.json.encode(request)).digest()
        with self._lock:
            kept = self._by_digest.get(digest)
        if kept is None:
            kept = load()
            with self._lock:
                self._by_digest[digest] = kept
        return kept


class Interpreters:
    def __init__(
        self, watchdog: Watchdog, find_written: FindWritten, portable: bool, kept: KeptLoads | None
    ) -> None:
        self._kept = kept
        self._portable = portable
        self._watchdog = watchdog
        self._find_written = find_written
        self._ready: dict[Language, Interpreter] = {}
        self._opening = {language: threading.Lock() for language in _NEEDED}
        self._idle = kept.idle if kept else IdleMachines()

    def is_prepared(self, language: Language) -> bool:
        return all(needed in self._ready for needed in _NEEDED[language])

    def prepare(self, language: Language) -> None:
        for needed in _NEEDED[language]:
            with self._opening[needed]:
                if needed not in self._ready:
                    self._ready[needed] = open_interpreter(
                        needed, self._watchdog, portable=self._portable
                    )

    def close(self) -> None:
        if not self._kept:
            self._idle.clear()

    def load(
        self, source: Source, declarations: Declarations, wasi: WasiMode, memory_bytes: int
    ) -> SourceProgram:
        self.prepare(source.language)
        fuel = _FUEL + _FUEL_PER_CHARACTER * sum(map(len, source.files.values()))
        budget = Budget(fuel, memory_bytes, _SCRIPT_BYTES, _SECONDS)
        settings: dict[str, object] = {
            "entry": source.entry,
            "transactional": declarations.transactional,
            "counters": dict(declarations.counters),
            "is_app": declarations.is_app,
        }
        # One order, whichever the files were sent in, for one layout of the memory.
        files = {path: text.removeprefix("\ufeff") for path, text in sorted(source.files.items())}
        deadline = time.monotonic() + _SECONDS
        # The top level belongs to no call, and must leave the same memory on every server.
        world = FROZEN if wasi == "frozen" else EMPTY
        source = replace(source, files=files)

        def load() -> _Loaded:
            with self._watchdog.watching(deadline):
                return self._load(source, settings, budget, world, deadline)

        request = source, declarations, wasi, memory_bytes
        loaded = self._kept.get(request, load) if self._kept else load()
        return SourceProgram(*loaded, self._idle, self._watchdog)

    def _load(
        self,
        source: Source,
        settings: dict[str, object],
        budget: Budget,
        world: World,
        deadline: float,
    ) -> _Loaded:
        is_python = source.language == "python"
        interpreter = self._ready["python" if is_python else "javascript"]
        if (least := interpreter.pristine.memory_bytes) > budget.memory_bytes:
            raise invalid(
                "memory_limit_bytes",
                f"The interpreter needs {outcome.size(least)} of memory to start, and the limit is "
                f"{outcome.size(budget.memory_bytes)}. Raise memory_limit_bytes.",
            )
        scripts = {} if is_python else self._scripts(source, budget, deadline)
        machine = interpreter.new_machine()
        try:
            kind = PythonGuest if is_python else JavaScriptGuest
            guest = kind(machine, budget, deadline, self._watchdog, world)
            with guest.entered(budget.fuel):
                reply = guest.load(source.files if is_python else scripts, settings)
            if reply.startswith(b"E"):
                report = replies.read_report(reply, source, scripts)
                importer = guest.failed_importer if isinstance(guest, JavaScriptGuest) else None
                place = report.place or importer or source.entry
                is_app = bool(settings["is_app"])
                raise _refusal(place, replies.load_problem(report, is_app=is_app))
            if reply != b"R":
                raise replies.failure(reply, budget)
            snapshot = Snapshot(machine, interpreter.pristine, self._find_written)
        except CallFailed as stop:
            raise _stopped(source.entry, stop) from None
        finally:
            machine.close(release_gil=True)
        new_guest: NewGuest = PythonGuest
        if isinstance(guest, JavaScriptGuest):
            new_guest = partial(
                JavaScriptGuest, scripts=scripts, slots=guest.slots, rejected=tuple(guest.rejected)
            )
        return _Loaded(source, scripts, snapshot, interpreter, new_guest)

    def _scripts(self, source: Source, budget: Budget, deadline: float) -> Mapping[str, str]:
        """The files as JavaScript."""
        scripts = dict(source.files)
        if source.language != "typescript":
            return scripts
        budget = Budget(budget.fuel, _STRIPPER_MEMORY_BYTES, budget.output_bytes, budget.seconds)
        machine = self._ready["typescript"].new_machine()
        stripper = typescript.Stripper(machine, budget, deadline, self._watchdog)
        path = source.entry
        try:
            with stripper.entered(budget.fuel):
                for path in source.files:
                    if path.endswith(typescript.SUFFIXES):
                        scripts[path] = stripper.strip(path, source.files[path])
        except typescript.NotTypeScript as error:
            raise _refusal(path, f"SyntaxError: {error}") from None
        except CallFailed as stop:
            raise _stopped(path, stop) from None
        finally:
            machine.close(release_gil=True)
        return scripts


_STOPS = {
    "out_of_fuel": "it ran out of fuel while loading. Look for an endless loop at the top level",
    "out_of_memory": "it ran out of memory while loading. Raise memory_limit_bytes, or use less",
}


def _stopped(path: str, stop: CallFailed) -> GreenroomError:
    if stop.code == "timeout":  # The machine's doing, not the source's: fuel would end a loop.
        return GreenroomError("unavailable", f"{path} was not loaded in time. Try again.")
    cause = stop.text.partition(". ")[0].rstrip(".")
    return _refusal(path, _STOPS.get(stop.code) or f"it could not be loaded. {cause}")


def _refusal(place: str, problem: str) -> GreenroomError:
    problem = replies.one_line(problem[:1000]).rstrip(". ")
    return invalid("source", f"{place}: {problem}{'' if problem.endswith('?') else '.'}")
