"""Time and identifiers."""

import secrets
import threading
import time
from contextvars import ContextVar

_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

# Set by whichever door a request came through.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def now_us() -> int:
    return time.time_ns() // 1000


def now_ms() -> int:
    return now_us() // 1000


def new_request_id() -> str:
    """Time comes first, so that the audit trail's index on it grows at one end."""
    return f"{now_ms():012x}{secrets.token_hex(10)}"


def current_request_id() -> str:
    return request_id.get() or new_request_id()


def earliest_id(prefix: str, at_ms: int) -> str:
    """Sorts before every id made at `at_ms` or later, and after all earlier ones."""
    return prefix + "_" + "".join(_CROCKFORD[at_ms >> shift & 31] for shift in range(45, -1, -5))


class _Sequence:
    """ULIDs that rise within a process. They end in hex digits, which are quicker to make."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._millisecond = 0
        self._time = ""
        self._serial = 0

    def dated_id(self, prefix: str) -> tuple[str, int]:
        """A new id, and the millisecond with which it begins."""
        with self._lock:
            if (now := now_ms()) != self._millisecond:
                self._millisecond, self._time = now, earliest_id("", now)
                self._serial = secrets.randbits(63)
            self._serial += 1
            return f"{prefix}{self._time}{self._serial:016X}", now


dated_id = _Sequence().dated_id


def new_id(prefix: str) -> str:
    return dated_id(prefix)[0]
