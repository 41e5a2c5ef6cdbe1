"""JSON lines on standard error, written by a thread so that a slow pipe stalls nothing."""

import logging
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from greenroom.runtime import ids
from greenroom.runtime.documents import encode

BUFFERED_LINES = 50_000  # Past this, the oldest lines are dropped, and a line says how many.
FLUSH_SECONDS = 0.1


class _JsonLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque(maxlen=BUFFERED_LINES)
        self._dropped = 0
        self.stopping = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        line: dict[str, Any] = {
            "at": int(record.created * 1000),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "request_id": ids.request_id.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line["exception"] = _describe(record.exc_info[1])
        self._dropped += len(self._lines) == BUFFERED_LINES
        self._lines.append(encode(line))

    def write_until_stopped(self) -> None:
        while True:
            is_last = self.stopping.wait(FLUSH_SECONDS)
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            if dropped := self._dropped:
                self._dropped -= dropped
                lines.append(encode({"level": "warning", "message": f"{dropped} lines dropped"}))
            # Up to 4 KiB is written at once, so that workers' lines do not mix in a shared pipe.
            with suppress(OSError):
                for start in range(0, len(lines), 16):
                    sys.stderr.buffer.write(b"\n".join(lines[start : start + 16]) + b"\n")
                    sys.stderr.buffer.flush()
            if is_last:
                return


def _describe(error: BaseException) -> dict[str, Any]:
    """Where it happened, but not its text, which can quote what a user sent."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "type": type(error).__qualname__,
        "frames": [f"{f.f_code.co_filename}:{line} {f.f_code.co_name}" for f, line in frames],
    }


@contextmanager
def json_logs(level: str) -> Iterator[None]:
    handler = _JsonLines()
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # As the logging manual advises, where no line shows its source.
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("greenroom").setLevel(level.upper())
    writer = threading.Thread(target=handler.write_until_stopped, name="log", daemon=True)
    writer.start()
    try:
        yield
    finally:
        handler.stopping.set()
        writer.join(timeout=2)
