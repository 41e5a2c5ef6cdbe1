"""Waiting for an interpreter, whose first use on a machine takes up to a minute.

Each is prepared by one task, on a thread of its own, and the work goes on if those who asked give
up. Requests wait here before they take anything that others need: a mailbox, a compiler, a lock.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

import trio

from greenroom.runtime.errors import GreenroomError, unavailable
from greenroom.runtime.source import Language
from greenroom.sandbox import Sandbox
from greenroom.storage.engine.waiting import Slots, Threads

log = logging.getLogger("greenroom.actors")

# Ten times the usual, for a slow or busy machine. A request then gets `unavailable`.
PATIENCE_SECONDS = 600


@dataclass
class _Preparation:
    ended: trio.Event = field(default_factory=trio.Event)
    failure: GreenroomError | None = None


class InterpreterPreparer:
    def __init__(
        self, sandbox: Sandbox, threads: Threads, nursery: trio.Nursery, *, most_waiting: int
    ) -> None:
        """To stop, cancel the nursery and interrupt the sandbox."""
        self._sandbox = sandbox
        self._threads = threads
        self._nursery = nursery
        self._waiting = Slots(most_waiting, "an interpreter", queue=0)
        self._preparations: dict[Language, _Preparation] = {}

    async def require(self, language: Language) -> None:
        """A failure is not remembered, so the next request tries again."""
        if self._sandbox.is_prepared(language):
            return
        async with self._waiting:
            preparation = self._preparations.get(language) or self._start(language)
            with trio.move_on_after(PATIENCE_SECONDS):
                await preparation.ended.wait()
        if not preparation.ended.is_set():
            raise unavailable(f"The interpreter for {language} is still being prepared.")
        if failure := preparation.failure:
            raise failure.on(failure.field)

    async def wait_for(self, languages: Iterable[Language]) -> None:
        """Ahead of loading. One that this platform lacks is left for the loading to report."""
        for language in languages:
            try:
                await self.require(language)
            except GreenroomError as error:
                if error.code != "validation_error":
                    raise

    def _start(self, language: Language) -> _Preparation:
        if self._nursery.cancel_scope.cancel_called:
            raise unavailable("The runtime has stopped.")
        preparation = self._preparations[language] = _Preparation()
        self._nursery.start_soon(self._prepare, language, preparation)
        return preparation

    async def _prepare(self, language: Language, preparation: _Preparation) -> None:
        try:
            await self._threads.run(self._sandbox.prepare, language)
        except GreenroomError as error:
            preparation.failure = error
        except Exception:
            log.exception("An interpreter failed", extra={"fields": {"language": language}})
            cause = f"The interpreter for {language} could not be prepared; see the log."
            preparation.failure = unavailable(cause)
        finally:
            if self._nursery.cancel_scope.cancel_called:
                preparation.failure = unavailable("The runtime has stopped.")
            del self._preparations[language]
            preparation.ended.set()
