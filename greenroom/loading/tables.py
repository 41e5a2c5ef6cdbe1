"""CSV and TSV, as far as their header and the text of their cells.

The header is the row that names the key's column. That one fact finds the delimiter too, and passes
over a title, so neither is guessed from how the file looks.
"""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from greenroom.loading.faults import Unreadable
from greenroom.loading.fields import folded
from greenroom.loading.text import Text
from greenroom.runtime.documents import printable

_HEAD_LINES = 50
_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    row: int
    end_line: int

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


class Table:
    def __init__(self, text: Text, key: str | None, *, tabs: bool, longest_row: int) -> None:
        # The limit is the process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), longest_row))
        lines = text.lines()
        head = list(islice(lines, _HEAD_LINES))
        self.header = _find_header(head, key, "\t" * tabs + _DELIMITERS)
        self._lines = chain(head[self.header.end_line :], lines)
        self._longest_row = longest_row
        self._raw = ""

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold anything. Spaces around a cell are dropped, unless they are quoted."""
        for number, cells, raw in self._rows(skips_spaces=True):
            bare = [cell.strip() for cell in cells]
            if bare != cells and '"' in raw:
                bare = [
                    cell if short and '"' + cell.replace('"', '""') + '"' in raw else short
                    for cell, short in zip(cells, bare, strict=True)
                ]
            yield number, bare

    def verbatim(self) -> Iterator[tuple[int, list[str]]]:
        """The same rows, with all their spaces."""
        return ((number, cells) for number, cells, _ in self._rows(skips_spaces=False))

    def _rows(self, *, skips_spaces: bool) -> Iterator[tuple[int, list[str], str]]:
        number = self.header.row
        try:
            for cells in csv.reader(
                self._remembered(),
                delimiter=self.header.delimiter,
                skipinitialspace=skips_spaces,
                strict=True,
            ):
                number += 1
                raw, self._raw = self._raw, ""
                if any(map(str.strip, cells)):
                    yield number, cells, raw
        except csv.Error:
            raise Unreadable(
                number + 1,
                "A cell begins with a quote, and does not end with one. "
                'Close it, and write any quote inside it twice: "12"" pan".',
            ) from None

    def _remembered(self) -> Iterator[str]:
        for line in self._lines:
            self._raw += line
            if len(self._raw) > self._longest_row:
                raise csv.Error
            yield line


def _rows(head: list[str], delimiter: str) -> Iterator[Header]:
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        for row, cells in enumerate(reader, 1):
            yield Header([" ".join(c.split()) for c in cells], delimiter, row, reader.line_num)


def _find_header(head: list[str], key: str | None, delimiters: str) -> Header:
    rows = [row for delimiter in delimiters for row in _rows(head, delimiter) if row.width]
    if not rows:
        raise Unreadable(None, "It is empty. A table begins with a row that names its columns.")
    named = [row for row in rows if folded(key or "$key") in map(folded, row.names)]
    if not named:
        columns = ", ".join(map(printable, max(rows, key=lambda row: row.width).names[:30]))
        lack = f'No header names a column "{printable(key)}". ' if key else ""
        raise Unreadable(None, f"{lack}Choose the key's column with --key, from: {columns}.")
    first = min(named, key=lambda row: (row.row, -row.width))
    widest = max(named, key=lambda row: row.width)
    # A title can name the column too, as in "Sorted by,SKU".
    return widest if first.width <= 2 and widest.width > first.width else first
