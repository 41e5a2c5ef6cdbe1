"""Compiled modules and loaded sources: made on first use, off the loop, and let go when idle."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache, TTLCache

from greenroom.actors.engine.interpreters import PATIENCE_SECONDS, InterpreterPreparer
from greenroom.runtime.engine.transaction import Programs
from greenroom.runtime.errors import CallFailed, GreenroomError
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import Program
from greenroom.runtime.transactions.programs import ModuleRef
from greenroom.sandbox import Sandbox
from greenroom.sandbox.stored import load_program
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.statements import Statements
from greenroom.storage.engine.waiting import SlotsByKey, Threads

log = logging.getLogger("greenroom.actors")

SQL = Statements("transactions/functions")

# A module that is pushed out, or unused for this long, is compiled again by its next call.
CACHE_BYTES = 256 * MIB
LEAST_BYTES = MIB // 2  # Each holds a file descriptor, so their number is bounded as well.
IDLE_SECONDS = 900
FAILURE_SECONDS = 10  # For which one that would not load is not tried again.
COMPILERS = 4  # One workspace can use half of them.


@dataclass(slots=True)
class _Kept:
    program: Program
    used_at: float


class ProgramCache:
    def __init__(
        self,
        database: Database,
        sandbox: Sandbox,
        compilers: Threads,
        interpreters: InterpreterPreparer,
    ) -> None:
        self.interpreters = interpreters
        self._database = database
        self._sandbox = sandbox
        self._compilers = compilers
        self._compiling = SlotsByKey(COMPILERS // 2, "the compiler")
        self._loading = SlotsByKey(1, "a function to load", patience=PATIENCE_SECONDS)
        self._failures: TTLCache[tuple[str, ModuleRef], CallFailed] = TTLCache(256, FAILURE_SECONDS)
        self._programs: LRUCache[ModuleRef, _Kept] = LRUCache(
            CACHE_BYTES, getsizeof=lambda kept: max(kept.program.size_bytes, LEAST_BYTES)
        )

    async def admit(self, workspace_id: str, ref: ModuleRef, code: bytes) -> Program:
        """Raises what saving this module or source is refused with."""
        if ref.language != "wasm":
            await self.interpreters.require(ref.language)
        async with self._compiling[workspace_id]:  # So that one workspace cannot use them all.
            program = self._find(ref) or await self._compilers.run(
                load_program, self._sandbox, ref, code
            )
        with suppress(ValueError):  # Larger than the whole cache.
            self._programs[ref] = _Kept(program, time.monotonic())
        return program

    async def load(self, workspace_id: str, refs: Iterable[ModuleRef]) -> Programs:
        return {ref: self._find(ref) or await self._load(workspace_id, ref) for ref in refs}

    def clear(self) -> None:
        self._programs.clear()

    def expire(self) -> None:
        long_ago = time.monotonic() - IDLE_SECONDS
        for ref in [ref for ref, kept in self._programs.items() if kept.used_at < long_ago]:
            del self._programs[ref]

    def _find(self, ref: ModuleRef) -> Program | None:
        if (kept := self._programs.get(ref)) is None:
            return None
        kept.used_at = time.monotonic()
        return kept.program

    async def _load(self, workspace_id: str, ref: ModuleRef) -> Program | CallFailed:
        if ref.language != "wasm":  # First, so that its bound on those who wait holds.
            await self.interpreters.wait_for([ref.language])
        async with self._loading[ref]:
            if loaded := self._find(ref) or self._failures.get((workspace_id, ref)):
                return loaded
            return await self._load_stored(workspace_id, ref)

    async def _load_stored(self, workspace_id: str, ref: ModuleRef) -> Program | CallFailed:
        code = await self._database.value(SQL.module(workspace_id=workspace_id, sha256=ref.sha256))
        if code is None:
            return CallFailed("executor_failed", "The function has been deleted.", "it was deleted")
        try:
            return await self.admit(workspace_id, ref, code)
        except GreenroomError as error:
            if error.code != "validation_error":
                raise
            failure = self._failures[workspace_id, ref] = _unloadable(workspace_id, ref, error)
            return failure


def _unloadable(workspace_id: str, ref: ModuleRef, error: GreenroomError) -> CallFailed:
    if ref.language == "wasm":
        text = f"This server cannot run the module. {error}"
        return CallFailed("executor_failed", text, "the server could not compile its module")
    # The reason may quote the source, which only admins may read.
    fields = {"workspace_id": workspace_id, "module_sha256": ref.sha256, "cause": str(error)}
    log.warning("A source could not be loaded", extra={"fields": fields})
    text = f"This server cannot load the function's {ref.language} source; see its log."
    return CallFailed("executor_failed", text, "the server could not load its source")
