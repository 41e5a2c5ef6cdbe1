"""A key's rules on tools, datastores and records."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal, NotRequired, get_args

from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.fields import strict
from greenroom.runtime.ranges import EVERYTHING, Range, union, without

MOST_RULES = 100  # Of one key.

Resource = Literal["tool", "datastore", "record"]
Action = Literal["read", "write"]


@strict
class Rule(TypedDict):
    effect: Literal["allow", "deny"]
    resource: Resource
    pattern: Annotated[str, Field(min_length=1, max_length=512)]
    actions: NotRequired[Annotated[list[Action], Field(min_length=1)]]


def matches(pattern: str, text: str) -> bool:
    """`*` matches any text. Taking each piece at its first place needs no backtracking."""
    first, star, rest = pattern.partition("*")
    if not star or not text.startswith(first):
        return pattern == text
    *middle, last = rest.split("*")
    start, end = len(first), len(text) - len(last)
    if start > end or not text.endswith(last):
        return False
    for piece in middle:
        if (found := text.find(piece, start, end)) < 0:
            return False
        start = found + len(piece)
    return True


def _could_match(pattern: str, stem: str) -> Range | None:
    """Holds every text that the pattern matches when it follows `stem`, and perhaps others."""
    first, star, _ = pattern.partition("*")
    if first.startswith(stem):
        return (Range.with_prefix if star else Range.only)(first.removeprefix(stem))
    return EVERYTHING if star and stem.startswith(first) else None


def _must_match(pattern: str, stem: str) -> Range | None:
    """Holds only such texts. If a pattern ends in `*`, it matches all that follows a match."""
    if not pattern.endswith("*"):
        return None
    last = pattern.rstrip("*").rpartition("*")[2]
    if matches(pattern, stem):
        return EVERYTHING
    for overlap in range(min(len(last), len(stem)), -1, -1):
        if stem.endswith(last[:overlap]) and matches(pattern, stem + last[overlap:]):
            return Range.with_prefix(last[overlap:])
    return None


class Policy:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = rules
        # Every call asks about the same few tools and datastores, several times.
        self.allows = lru_cache(maxsize=128)(self._allows)
        self._allows_every_key = lru_cache(maxsize=128)(self._no_rule_names_keys)
        self._closed = {rule["resource"] for rule in rules if rule["effect"] == "allow"}
        self._denied: dict[tuple[Action, Resource], list[str]] = {}
        self._allowed: dict[tuple[Action, Resource], list[str]] = {}
        for rule in rules:
            patterns = self._denied if rule["effect"] == "deny" else self._allowed
            for action in rule.get("actions", get_args(Action)):
                patterns.setdefault((action, rule["resource"]), []).append(rule["pattern"])

    def allows_record(self, action: Action, datastore: str, key: str) -> bool:
        return self._allows_every_key(action, datastore) or (
            self.allows(action, "datastore", datastore)
            and self._allows(action, "record", f"{datastore}/{key}")
        )

    def _no_rule_names_keys(self, action: Action, datastore: str) -> bool:
        """Whether the datastore is allowed, and no rule on records could apply to one of its."""
        denied = self._denied.get((action, "record"), ())
        return (
            self.allows(action, "datastore", datastore)
            and "record" not in self._closed
            and not any(_could_match(pattern, f"{datastore}/") for pattern in denied)
        )

    def readable_ranges(self, resource: Resource, stem: str = "") -> list[Range]:
        """Where a listing need look, for names that follow `stem`. Each must still be checked."""
        return self._ranges("read", resource, stem)

    def may_write_some_record(self, datastore: str) -> bool:
        return self._allows_every_key("write", datastore) or (
            self.allows("write", "datastore", datastore)
            and bool(self._ranges("write", "record", f"{datastore}/"))
        )

    def _ranges(self, action: Action, resource: Resource, stem: str) -> list[Range]:
        ranges = [EVERYTHING]
        if resource in self._closed:
            allowed = self._allowed.get((action, resource), ())
            ranges = union(filter(None, (_could_match(pattern, stem) for pattern in allowed)))
        for pattern in self._denied.get((action, resource), ()):
            if hole := _must_match(pattern, stem):
                ranges = without(ranges, hole)
        return ranges

    def hideable_ranges(self, datastore: str) -> list[Range]:
        """Hold every key of the datastore that may not be read, and perhaps others."""
        if not self.allows("read", "datastore", datastore):
            return [EVERYTHING]
        stem, ranges = f"{datastore}/", [EVERYTHING] if "record" in self._closed else []
        for pattern in self._allowed.get(("read", "record"), ()):
            is_key = "*" not in pattern
            if hole := (_could_match if is_key else _must_match)(pattern, stem):
                ranges = without(ranges, hole)
        denied = (_could_match(each, stem) for each in self._denied.get(("read", "record"), ()))
        return union([*ranges, *filter(None, denied)])

    def require_change(self, resource: Resource, name: str) -> None:
        """To change a definition, a key must be able both to read and to write it."""
        if not (self.allows("read", resource, name) and self.allows("write", resource, name)):
            raise GreenroomError("denied_by_policy", f"This key may not change {name!r}.")

    def _allows(self, action: Action, resource: Resource, name: str) -> bool:
        for pattern in self._denied.get((action, resource), ()):
            if matches(pattern, name):
                return False
        return resource not in self._closed or any(
            matches(pattern, name) for pattern in self._allowed.get((action, resource), ())
        )


UNRESTRICTED = Policy()
