"""Bounded waiting: for a slot, for a thread, and for background tasks."""

from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import trio

from greenroom.runtime.errors import overloaded, unavailable

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# For a slot whose owner names no other time: several times the longest that one is ever held.
LONGEST_WAIT_SECONDS = 60


class Slots:
    """A fair semaphore whose queue is bounded in length and time. Past either, `overloaded`."""

    def __init__(
        self, count: int, what: str, *, queue: int = 4096, patience: float = LONGEST_WAIT_SECONDS
    ) -> None:
        self._semaphore = trio.Semaphore(count, max_value=count)
        self._what = what
        self._queue = queue
        self._patience = patience

    async def __aenter__(self) -> None:
        # A free slot is taken without yielding: on a busy loop each yield costs milliseconds.
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._semaphore.value:
            return self._semaphore.acquire_nowait()
        if self._semaphore.statistics().tasks_waiting < self._queue:
            with trio.move_on_after(self._patience):
                return await self._semaphore.acquire()
        raise overloaded(f"Too many requests are waiting for {self._what}.")

    async def __aexit__(self, *_: object) -> None:
        self._semaphore.release()


class SlotsByKey:
    """Separate `Slots` for each key, which exist only while someone holds or awaits them."""

    def __init__(
        self, count: int, what: str, *, queue: int = 4096, patience: float = LONGEST_WAIT_SECONDS
    ) -> None:
        self._make = partial(Slots, count, what, queue=queue, patience=patience)
        self._slots: WeakValueDictionary[Hashable, Slots] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> Slots:
        if (slots := self._slots.get(key)) is None:
            slots = self._slots[key] = self._make()
        return slots


class Turns:
    """Slots that keys take in turn. One key can use them all while no other wants any.

    Only the first waiter of each key stands in the common queue, and the rest wait behind it.
    """

    def __init__(
        self, count: int, what: str, *, queue: int = 4096, patience: float = LONGEST_WAIT_SECONDS
    ) -> None:
        self._slots = Slots(count, what, queue=queue, patience=patience)
        self._first_places = SlotsByKey(1, what, queue=queue, patience=patience)
        self._what = what
        self._patience = patience

    @asynccontextmanager
    async def of(self, key: Hashable) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            with trio.move_on_after(self._patience) as waiting:
                async with self._first_places[key]:
                    await held.enter_async_context(self._slots)
            if waiting.cancelled_caught:
                raise overloaded(f"Too many requests are waiting for {self._what}.")
            yield


class Threads:
    """Worker threads that end with their owner, which those of trio's shared cache do not."""

    def __init__(self, purpose: str, count: int, *, queue: int = 4096) -> None:
        self._executor = ThreadPoolExecutor(count, f"greenroom {purpose}")
        self._slots = Slots(count, purpose, queue=queue)
        self._busy: set[trio.Event] = set()
        self._closed = False

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Once the work has started, cancellation waits for it."""
        async with self._slots:
            if self._closed:
                raise unavailable("The runtime has stopped.")
            self._busy.add(done := trio.Event())
            try:
                with trio.CancelScope(shield=True):
                    result = await self.hand_over(lambda: work(*arguments))
            finally:
                self._busy.remove(done)
                done.set()
            return result

    async def hand_over(self, work: Callable[[], T]) -> T:
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        future = self._executor.submit(work)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        await done.wait()
        try:
            return future.result()
        finally:
            del future  # Or an exception, and the request's body with it, is held in a cycle.

    async def aclose(self) -> None:
        self._closed = True
        with trio.CancelScope(shield=True):
            for done in list(self._busy):
                await done.wait()
        self._executor.shutdown()


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks serve the block until its very end, even if it is cancelled.

    An exception from the block comes out as it is, not wrapped in a group.
    """

    async def hold(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        async with trio.open_nursery() as sheltered:
            sheltered.cancel_scope.shield = True
            task_status.started(sheltered)
            await trio.sleep_forever()

    raised: BaseException | None = None
    async with trio.open_nursery() as outer:
        with trio.CancelScope(shield=True):
            sheltered = await outer.start(hold)
        assert isinstance(sheltered, trio.Nursery)
        try:
            yield sheltered
        except BaseException as error:
            raised = error
        finally:
            sheltered.cancel_scope.cancel()
    if raised is not None:
        raise raised
