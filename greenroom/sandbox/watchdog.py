"""The wall-clock limit.

A new epoch makes every running guest look at its own deadline. That takes the GIL, so epochs do not
tick steadily: the thread sleeps until the earliest deadline, and acts only if a run is overdue.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A guest that was looking at its deadline just as the epoch changed misses the change.
_REPEAT_SECONDS = 0.005


class Watchdog:
    def __init__(self, new_epoch: Callable[[], None]) -> None:
        self.interrupted = False
        self._new_epoch = new_epoch
        self._changed = threading.Condition()
        self._deadlines: list[float] = []
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    @contextmanager
    def watching(self, deadline: float) -> Iterator[None]:
        with self._changed:
            if self._thread is None and not self.interrupted:
                thread = threading.Thread(
                    target=self._watch, name="greenroom-watchdog", daemon=True
                )
                thread.start()
                self._thread = thread
            self._deadlines.append(deadline)
            if deadline < self._wakes_at:
                self._wakes_at = deadline
                self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._deadlines.remove(deadline)

    def interrupt(self) -> None:
        """Makes every run overdue, for good. The thread ends with the last of them."""
        with self._changed:
            self.interrupted = True
            self._changed.notify()

    def close(self) -> None:
        self.interrupt()
        if self._thread is not None:
            self._thread.join()

    def _watch(self) -> None:
        with self._changed:
            while self._deadlines or not self.interrupted:
                now = time.monotonic()
                # An alarm stays set after its run has ended, so that later runs need not set one.
                if self._wakes_at <= now:
                    self._wakes_at = min(self._deadlines, default=math.inf)
                if self.interrupted or self._wakes_at <= now:
                    self._new_epoch()
                    self._wakes_at = now + _REPEAT_SECONDS
                self._changed.wait(min(self._wakes_at - now, threading.TIMEOUT_MAX))
