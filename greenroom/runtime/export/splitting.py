"""Cutting an export into lines, as it arrives in pieces that may end anywhere."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import MODULE_BYTES, Limits


class LineSplitter:
    """Lines come without a byte-order mark or surrounding space, which editors may have added."""

    def __init__(self, limits: Limits) -> None:
        self.number = 0  # Of the line that was given out last.
        self._unfinished = bytearray()
        # Room for a module as base64, or for the largest text with every character escaped.
        texts = {
            "body_bytes": limits.body_bytes,
            "record_bytes": limits.record_bytes,
            "procedure_bytes": limits.procedure_bytes,
            "source_bytes": limits.source_bytes,
            "app_bytes": limits.app_bytes,
            "memory_text_bytes": 2 * limits.memory_text_bytes,
        }
        self._limit = max(texts, key=texts.__getitem__)
        self._line_bytes = 2 * MODULE_BYTES + 6 * texts[self._limit]

    def feed(self, piece: bytes) -> Iterator[bytes]:
        """The lines that this piece completes."""
        *endings, rest = piece.split(b"\n")
        for ending in endings:
            self._extend(ending)
            yield self.take_line()
        self._extend(rest)

    def take_line(self) -> bytes:
        """What has gathered since the last line break."""
        line = bytes(self._unfinished).removeprefix(BOM_UTF8).strip()
        self._unfinished.clear()
        self.number += 1
        return line

    def _extend(self, part: bytes) -> None:
        if len(self._unfinished) + len(part) > self._line_bytes:
            problem = (
                f"It is longer than {self._line_bytes} bytes (set by the limit {self._limit})."
            )
            raise GreenroomError("too_large", f"Line {self.number + 1}: {problem}")
        self._unfinished += part
