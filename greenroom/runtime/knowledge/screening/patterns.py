"""Patterns are compiled at first use, which spares every start of the command line the wait."""

from functools import cache

import regex


@cache
def any_of(*patterns: str, ignore_case: bool = False) -> regex.Pattern[str]:
    return regex.compile("|".join(patterns), regex.IGNORECASE if ignore_case else 0)
