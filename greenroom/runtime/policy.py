"""A key's rules on tools, datastores and records."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.fields import strict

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
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        if (found := text.find(piece, start, end)) < 0:
            return False
        start = found + len(piece)
    return True


class Policy:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = rules
        self._closed = {rule["resource"] for rule in rules if rule["effect"] == "allow"}

    def allows(self, action: Action, resource: Resource, name: str) -> bool:
        allowed = resource not in self._closed
        for rule in self.rules:
            if (
                rule["resource"] == resource
                and action in rule.get("actions", (action,))
                and matches(rule["pattern"], name)
            ):
                if rule["effect"] == "deny":
                    return False
                allowed = True
        return allowed

    def allows_record(self, action: Action, datastore: str, key: str) -> bool:
        return not self.rules or (
            self.allows(action, "datastore", datastore)
            and self.allows(action, "record", f"{datastore}/{key}")
        )


UNRESTRICTED = Policy()
