"""From the bytes of an export to checked items to store.

Each line passes four steps, and an error in any of them is given the line's number:

1. `splitting.py` cuts it from the pieces that have arrived.
2. It is parsed here, and checked against the fields that `lines.py` gives its type.
3. `ordering.py` sees that versions follow their function, memory or procedure.
4. `items.py` checks what it means, and builds the value to store.

This module also watches the frame: one header first, and last an end line whose counts agree with
what was read. Items are handed out before that is known, so store them in one transaction and
commit only after `finish`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import get_args

from pydantic import TypeAdapter

from greenroom.runtime.documents import JsonObject, cleaned, parse, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.export.items import Item, ValueBuilder
from greenroom.runtime.export.lines import FORMAT, LINES, VERSION
from greenroom.runtime.export.ordering import VersionOrder
from greenroom.runtime.export.splitting import LineSplitter
from greenroom.runtime.fields import strict
from greenroom.runtime.limits import Limits
from greenroom.runtime.signatures import validated
from greenroom.runtime.source import Language

_CUT_OFF = "The file is cut off: it stops before its end line."
_NOT_AN_EXPORT = "This is not a Greenroom export, which is UTF-8 and begins with a header line."


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except GreenroomError as error:
        if error.code not in ("validation_error", "malformed_json", "too_large"):
            raise
        raise GreenroomError(error.code, f"Line {number}: {error}", field=error.field) from None


@cache
def _adapter(type: str) -> TypeAdapter[JsonObject]:
    return TypeAdapter(strict(LINES[type]))


class ExportReader:
    """It screens text and checks schemas, so it belongs on a thread."""

    def __init__(self, workspace_id: str, limits: Limits, *, keep_approvals: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.left_out: dict[str, int] = {}
        self.not_brought: Counter[str] = Counter()
        self._keep_approvals = keep_approvals
        self._last_approved: str | None = None
        self._limits = limits
        self._splitter = LineSplitter(limits)
        self._order = VersionOrder()
        self._values = ValueBuilder(workspace_id, limits, keep_approvals=keep_approvals)
        self._has_header = False
        self._has_end = False

    def feed(self, piece: bytes) -> list[Item]:
        """The items of the lines that this piece completes. A piece may end anywhere."""
        return [item for text in self._splitter.feed(piece) if (item := self._read(text))]

    def finish(self) -> None:
        try:
            self._read(self._splitter.take_line())  # The end line needs no line break.
        except GreenroomError as error:
            if error.code != "malformed_json":  # Half a line is reported below, as a cut.
                raise
        if not self._has_header:
            raise invalid(None, "The file is empty.")
        if not self._has_end:
            raise invalid(None, f"Line {self._splitter.number}: {_CUT_OFF}")

    def _read(self, text: bytes) -> Item | None:
        if not text:
            return None
        with at_line(self._splitter.number):
            if self._has_end:
                raise invalid(None, "Nothing may follow the end line.")
            type, line = self._parse(text)
            self._order.check(type, line)
            if type == "end":
                self._end(line)
                return None
            self._count(type)
            self._count_lost_approval(type, line)
            value = self._values.build(type, line, self._order.parent)
        return None if value is None else Item(self._splitter.number, type, value)

    def _parse(self, text: bytes) -> tuple[str, JsonObject]:
        document = parse(text, "It") if self._has_header else _header_in(text)
        type = document.pop("type", None) if isinstance(document, dict) else None
        if not (isinstance(type, str) and type in LINES):
            raise invalid("type", f"It must be an object with a type: {', '.join(LINES)}.")
        document = cleaned(document, self._limits.json_depth)
        return type, validated(_adapter(type), document, self._limits)

    def _count(self, type: str) -> None:
        if type != "header":
            self.counts[type] += 1
        elif self._has_header:
            raise invalid(None, "The file has a second header.")
        else:
            self._has_header = True

    def _count_lost_approval(self, type: str, line: JsonObject) -> None:
        """A procedure counts once, however many of its versions were approved."""
        if self._keep_approvals or type not in ("memory", "procedure_version"):
            return
        if line["verification"] == "verified" and line["id"] != self._last_approved:
            self._last_approved = line["id"]
            self.not_brought[f"approval_of_{type.removesuffix('_version')}"] += 1

    def _end(self, line: JsonObject) -> None:
        for type in sorted({*line["counts"], *self.counts}):
            if (stated := line["counts"].get(type, 0)) != self.counts[type]:
                found = f"{stated} of the type {printable(type)}, but the file has"
                raise invalid("counts", f"The end line counts {found} {self.counts[type]}.")
        self.left_out = line["left_out"]
        self.not_brought.update(line.get("not_brought", {}))
        self._has_end = True


def languages_in(header: bytes) -> set[Language]:
    """Those that a header announces. What is wrong with one is left for `ExportReader` to say."""
    try:
        announced = _header_in(header).get("languages")
    except GreenroomError:
        return set()
    return {
        each for each in get_args(Language) if isinstance(announced, list) and each in announced
    }


def _header_in(text: bytes) -> JsonObject:
    """The version is looked at first, since a newer header may differ in any other way."""
    try:
        header = parse(text, "It")
    except GreenroomError:
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise invalid(None, _NOT_AN_EXPORT)
    if isinstance(version := header.get("version"), int) and version > VERSION:
        raise invalid(
            "version",
            f"The file has format version {version}, from a newer Greenroom; this one knows up "
            f"to {VERSION}. Upgrade Greenroom.",
        )
    if header.get("type") != "header":
        raise invalid(None, _NOT_AN_EXPORT)
    return header
