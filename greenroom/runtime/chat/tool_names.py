"""Which names of tools a caller's patterns and policy leave, and where to seek the next one."""

from collections.abc import Container, Sequence
from functools import cached_property

from greenroom.runtime.access.policy import Policy, matches
from greenroom.runtime.ranges import Range, union, within
from greenroom.runtime.transactions.functions import TOOL_PREFIX


class WantedNames:
    def __init__(self, patterns: Sequence[str], policy: Policy, taken: Container[str]) -> None:
        self._patterns = patterns
        self._policy = policy
        self._taken = taken

    def __contains__(self, name: str) -> bool:
        return (
            name not in self._taken
            and any(matches(pattern, name) for pattern in self._patterns)
            and self._policy.allows("read", "tool", name)
        )

    def next_function(self, start: str) -> str | None:
        """No wanted function sorts from `start` up to this. None if there is none left at all."""
        ahead = within(self._functions, Range(start, None))
        return ahead[0].first if ahead else None

    @cached_property
    def _functions(self) -> list[Range]:
        readable = within(self._policy.readable_ranges("tool"), Range.with_prefix(TOOL_PREFIX))
        matching = union(Range.with_prefix(each.partition("*")[0]) for each in self._patterns)
        return [part for bounds in matching for part in within(readable, bounds)]
