"""Ranges of keys or names, in code point order. A list of them is sorted, and none overlap."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Range(NamedTuple):
    first: str
    end: str | None  # The first text beyond it. None if there is none.

    @staticmethod
    def with_prefix(prefix: str) -> "Range":
        if not (stem := prefix.rstrip(chr(sys.maxunicode))):
            return Range(prefix, None)
        following = ord(stem[-1]) + 1  # And past the surrogates, which no database takes.
        return Range(prefix, stem[:-1] + chr(0xE000 if following == 0xD800 else following))

    @staticmethod
    def only(key: str) -> "Range":
        return Range(key, _following(key))

    @staticmethod
    def after(key: str | None) -> "Range":
        return EVERYTHING if key is None else Range(_following(key), None)


EVERYTHING = Range("", None)


def _following(key: str) -> str:
    """Keys hold no control characters, so none lies between `key` and this."""
    return key + "\x01"


def union(ranges: Iterable[Range]) -> list[Range]:
    merged: list[Range] = []
    for first, end in sorted(ranges, key=lambda each: each.first):
        if not merged or (merged[-1].end is not None and merged[-1].end < first):
            merged.append(Range(first, end))
        elif merged[-1].end is not None and (end is None or end > merged[-1].end):
            merged[-1] = Range(merged[-1].first, end)
    return merged


def within(ranges: Sequence[Range], bounds: Range) -> list[Range]:
    cut = (Range(max(first, bounds.first), _earlier(end, bounds.end)) for first, end in ranges)
    return [each for each in cut if each.end is None or each.first < each.end]


def without(ranges: Sequence[Range], hole: Range) -> list[Range]:
    before = within(ranges, Range("", hole.first))
    return before if hole.end is None else before + within(ranges, Range(hole.end, None))


def _earlier(one: str | None, other: str | None) -> str | None:
    return other if one is None else one if other is None else min(one, other)
