"""Audit and usage entries. They name and count things, and never hold a user's content."""

from msgspec import Struct

from greenroom.runtime.callers import Caller
from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.ids import dated_id

# An entry's id begins with its time, so that one index serves both order and time filters.
AUDIT_PREFIX = "aud"
USAGE_PREFIX = "use"


class AuditEntry(Struct, frozen=True):
    id: str
    event: str
    at: int
    key_id: str | None
    request_id: str
    detail: JsonObject


class UsageEntry(Struct, frozen=True):
    id: str
    kind: str
    name: str
    at: int
    key_id: str | None


class UsageTotal(Struct, frozen=True):
    kind: str
    name: str
    day: str
    count: int


class Trail:
    """Rows that wait for the commit of the change that they describe."""

    __slots__ = ("audit", "usage")

    def __init__(self) -> None:
        self.audit: list[tuple[str, str, str, str | None, str, str, int]] = []
        self.usage: list[tuple[str, str, str, str, str | None, int]] = []

    def record(self, caller: Caller, request_id: str, event: str, detail: JsonObject) -> None:
        entry_id, at = dated_id(AUDIT_PREFIX)
        self.audit.append(
            (caller.workspace_id, entry_id, event, caller.key_id, request_id, as_text(detail), at)
        )

    def count(self, caller: Caller, kind: str, name: str) -> None:
        entry_id, at = dated_id(USAGE_PREFIX)
        self.usage.append((caller.workspace_id, entry_id, kind, name, caller.key_id, at))

    def extend(self, other: "Trail") -> None:
        self.audit += other.audit
        self.usage += other.usage
