"""One deadline for the whole of a blocking request.

httpx gives each read and each write its full timeout, so an answer that trickles never runs out of
time, and a blocked thread cannot be cancelled. But httpcore shows each new connection's stream to
a request's `trace`. There it is made to wait no longer than whichever request is using it has left.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpx

PASSED = "the deadline has passed"
_WRITE_BYTES = 65_536  # A write renews its timeout whenever a part of it is taken.
_OPENED = (".connect_tcp.complete", ".start_tls.complete")

_ends: ContextVar[float] = ContextVar("ends", default=math.inf)


@contextmanager
def ending_at(ends: float, request: httpx.Request) -> Iterator[None]:
    request.extensions["trace"] = _bound_new_stream
    token = _ends.set(ends)
    try:
        yield
    finally:
        _ends.reset(token)


def _bound_new_stream(event: str, info: Mapping[str, Any]) -> None:
    if not event.endswith(_OPENED):
        return
    stream = info["return_value"]
    read, write = stream.read, stream.write

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        return read(max_bytes, _shortened(timeout))

    def write_in_time(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            write(buffer[start : start + _WRITE_BYTES], _shortened(timeout))

    stream.read, stream.write = read_in_time, write_in_time


def _shortened(timeout: float | None) -> float | None:
    if (left := _ends.get() - time.monotonic()) <= 0:
        raise httpx.TimeoutException(PASSED)
    return timeout if left == math.inf else min(left, timeout or left)
