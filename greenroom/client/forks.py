"""State that a forked process must not share with its parent.

A child inherits its parent's sockets. If both used one, either could read the other's answer. It
also inherits each lock as it was, and a thread that held one does not exist there to release it.
"""

import os
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_count_fork)


def _this_process() -> tuple[int, int]:
    """A server written in C may fork without telling Python, and a process id may come again."""
    return os.getpid(), _forks


class PerProcess(Generic[T]):
    """Holds one value, and makes another for each process that inherits it.

    An ancestor's value is kept, and never used or closed. Closing its connections could end their
    TLS sessions, or take them off the event loop that the ancestor still waits on.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values = {_this_process(): make()}

    def get(self) -> T:
        if (process := _this_process()) not in self._values:
            self._values.setdefault(process, self._make())  # Of two threads, the first one wins.
        return self._values[process]
