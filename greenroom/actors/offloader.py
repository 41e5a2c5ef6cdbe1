"""Where a document is parsed and checked: on the loop if it is light, and else on a thread."""

from collections.abc import Callable, Hashable
from typing import TypeVar, TypeVarTuple

from greenroom.runtime.weights import HEAVY, LIGHT
from greenroom.storage.engine.waiting import Threads, Turns

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Offloader:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        # One at a time. The work needs the interpreter's lock, so more threads would finish no
        # sooner, and the loop would wait for that lock behind each of them.
        self._heavy = Turns(1, "large documents to be checked")

    async def run(
        self, weight: int, owner: Hashable, work: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        """Heavy work is done in turns among its owners, and lighter work never waits for it."""
        if weight <= LIGHT:
            return work(*arguments)
        if weight <= HEAVY:
            return await self._threads.run(work, *arguments)
        async with self._heavy.of(owner):
            return await self._threads.run(work, *arguments)
