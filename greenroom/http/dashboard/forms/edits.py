"""Telling what a person changed in a form from what the browser or someone else did.

A form carries a fingerprint of each value that it showed. A field that comes back with the same
fingerprint was left alone, so it is not saved, and cannot undo a change that was made elsewhere.
"""

import re
from collections.abc import Iterable, Mapping

from greenroom.runtime.access.accounts import hash_of

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_ONE_LINE = ("name",)  # Shown in an <input>, from which a browser drops line ends.


def with_line_feeds(text: str) -> str:
    """A browser sends every line end as CRLF, whichever it was given."""
    return _LINE_END.sub("\n", text)


def with_line_ends_of(original: str, edited: str) -> str:
    """Lines that were kept end as they did, and new ones as the original's first line does."""
    if edited == with_line_feeds(original):
        return original
    pieces = _LINE_END.split(original)
    ends = dict(zip(pieces[::2], pieces[1::2], strict=False))
    usual = pieces[1] if ends else "\n"
    *lines, last = edited.split("\n")
    return "".join(line + ends.get(line, usual) for line in lines) + last


def fingerprints(fields: Mapping[str, object]) -> list[str]:
    return [fingerprint(name, _as_sent(name, value)) for name, value in fields.items()]


def fingerprint(name: str, values: Iterable[str]) -> str:
    return hash_of(repr((name, sorted(with_line_feeds(value) for value in values if value))))


def _as_sent(name: str, value: object) -> list[str]:
    match value:
        case list():
            return value
        case None | False:
            return []
        case True:
            return ["on"]  # A box that is ticked.
        case str() if name in _ONE_LINE:
            return [_LINE_END.sub("", value)]
        case _:
            return [str(value)]
