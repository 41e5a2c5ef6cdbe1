"""What a person sees when reviewing memories and procedures, and what a decision does.

A decision names the version that was shown. It may also name its verification, and the version
whose place it would take, so that an answer from an old page cannot overturn a newer one. It is
checked under the lock that it commits under.

A memory's version number only ever rises. To serve an earlier text again is to append a copy of it.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.fields import Ordinal, strict
from greenroom.runtime.knowledge.learning import MATCHES_WITHHELD, Change
from greenroom.runtime.knowledge.memories import Memory, StoredMemory, Verification, Writer
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion, Visibility
from greenroom.runtime.knowledge.searching import Collection
from greenroom.runtime.knowledge.trust import match_key

Queue = Literal["pending", "withheld", "served", "rejected", "rejected_earlier"]
Verdict = Literal["approved", "rejected"]

REJECTED_IN_REVIEW = "It was rejected in review."
APPROVAL_TAKEN_BACK = "Its approval was taken back."

# The current memories in each queue. For procedures, see `is_in_queue`.
QUEUES: dict[Queue, dict[str, str]] = {
    "pending": {"verification": "unverified"},
    "withheld": {"verification": "unverified", "availability": "withheld"},
    "served": {"verification": "unverified", "availability": "served"},
    "rejected": {"verification": "rejected", "availability": "withheld"},
}


@strict
class ShownMemory(TypedDict):
    """The version that the person had before them."""

    memory_id: str
    version: Ordinal
    verification: NotRequired[Verification]
    replaces: NotRequired[Ordinal]  # The current version, if that is a later one.


@strict
class ShownVersion(TypedDict):
    procedure_id: str
    version: Ordinal
    verification: NotRequired[Verification]
    replaces: NotRequired[Ordinal | Literal[0]]  # The approved version, or 0 if there was none.


_BATCH = Field(min_length=1, max_length=200)
ShownMemories = Annotated[list[ShownMemory], _BATCH]
ShownVersions = Annotated[list[ShownVersion], _BATCH]


_BECAME: dict[Verification, str] = {
    "verified": "was approved",
    "rejected": "was rejected",
    "unverified": "has changed",
}


class Shown(NamedTuple):
    """One version of a memory or a procedure, as the person who acts on it saw it."""

    kind: Collection
    id: str
    version: int
    verification: Verification | None  # None if any will do.
    replaces: int | None
    field: str  # Its place in the request.

    @classmethod
    def of(cls, kind: Collection, item: Mapping[str, Any], field: str) -> "Shown":
        state = (item["version"], item.get("verification"), item.get("replaces"))
        return cls(kind, item[f"{kind}_id"], *state, field)

    def missing(self) -> GreenroomError:
        return not_found(self.kind).on(self.field)

    def outdated(self, happened: str = "has changed") -> GreenroomError:
        message = f"A {self.kind} {happened} since it was shown. Nothing was done; look again."
        return GreenroomError("version_conflict", message, field=self.field)

    def require_verification(self, verification: Verification) -> None:
        if self.verification not in (None, verification):
            raise self.outdated(_BECAME[verification])

    def require_current(self, memory: StoredMemory) -> None:
        if memory.version != self.version:
            raise self.outdated()
        self.require_verification(memory.verification)


def shown_batch(kind: Collection, items: Sequence[Mapping[str, Any]]) -> list[Shown]:
    argument = "memories" if kind == "memory" else "procedures"
    return [Shown.of(kind, item, f"{argument}[{index}]") for index, item in enumerate(items)]


class ReviewItem(Struct, frozen=True):
    record: Memory
    reason: str | None  # None if it is served.
    writer: Writer
    source_message: str
    approved_content: str | None  # Of the latest earlier version that was approved.
    current: Memory | None = None  # The memory as it is now, if `record` is a replaced version.

    @classmethod
    def of(cls, memory: StoredMemory, approved: StoredMemory | None) -> "ReviewItem":
        source = memory.origin.message or memory.content
        earlier = approved.content if approved else None
        return cls(memory.as_stored(), memory.reason, memory.writer, source, earlier)

    @property
    def is_approvable(self) -> bool:
        return self.current is None or self.current.version == self.record.version + 1


class VersionToReview(Struct, frozen=True):
    procedure: StoredProcedure
    version: StoredVersion
    approved: StoredVersion | None
    approved_visibility: Visibility | None = None  # When `approved` was approved, if known.
    earlier_proposals: Sequence[StoredVersion] = ()  # The latest undecided ones, newest first.

    @property
    def replaces(self) -> int:
        return self.approved.version if self.approved else 0

    @property
    def is_approvable(self) -> bool:
        return self.procedure.status == "active" and self.replaces <= self.version.version


class ReviewSettings(Struct, frozen=True):
    withhold_everything: bool


def version_for_queue(procedure: StoredProcedure, queue: Queue) -> int | None:
    """The only version of the procedure that can be in the queue."""
    return procedure.latest_version if queue == "rejected" else procedure.review_version


def is_in_queue(procedure: StoredProcedure, version: StoredVersion, queue: Queue) -> bool:
    return {
        "pending": True,
        "withheld": version.withheld_because is not None,
        "served": version.version == procedure.served_version,
        "rejected": version.verification == "rejected",
    }[queue]


def approval(memory: StoredMemory) -> Change:
    return Change("memory.approved", _verified(memory))


def late_approval(memory: StoredMemory, rejected: StoredMemory, now: int) -> Change:
    """Of a version that was rejected and replaced."""
    return Change("memory.approved", _reinstated(rejected, memory, now), memory)


def approval_taken_back(memory: StoredMemory) -> Change:
    """The text is withheld, since it may have been withheld or rejected before its approval."""
    undecided = replace(memory, verification="unverified", availability="withheld")
    return Change("memory.unapproved", replace(undecided, reason=APPROVAL_TAKEN_BACK))


def rejection(memory: StoredMemory, approved: StoredMemory | None, now: int) -> Change:
    """If it is an undecided edit of `approved`, that text is served again."""
    reason = memory.reason or REJECTED_IN_REVIEW
    rejected = replace(memory, verification="rejected", availability="withheld", reason=reason)
    if approved and memory.verification == "unverified":
        return Change("memory.restored", _reinstated(approved, memory, now), rejected)
    return Change("memory.rejected", rejected)


def _verified(memory: StoredMemory) -> StoredMemory:
    return replace(memory, verification="verified", availability="served", reason=None)


def _reinstated(earlier: StoredMemory, current: StoredMemory, now: int) -> StoredMemory:
    return replace(_verified(earlier), version=current.version + 1, updated_at=now)


def require_decidable(shown: Shown, item: VersionToReview) -> None:
    procedure = item.procedure
    if shown.verification and procedure.status == "retired":
        raise shown.outdated("was retired")
    shown.require_verification(item.version.verification)
    if shown.verification == "rejected":
        if not item.is_approvable:
            raise shown.outdated("had a later version approved")
    elif shown.version not in (procedure.review_version, procedure.latest_version):
        raise shown.outdated()
    if shown.replaces not in (None, item.replaces):
        raise shown.outdated("had another version approved")


def match_keys(versions: Sequence[StoredVersion]) -> dict[int, str]:
    return {version.version: match_key(version.content) for version in versions}


def decided_versions(
    version: StoredVersion,
    verdict: Verdict,
    versions: Sequence[StoredVersion],
    known_keys: dict[int, str],
) -> list[StoredVersion]:
    """Those that change. A rejected text's copy is withheld, or it would be served in its place."""
    if verdict == "approved":
        return [replace(version, verification="verified", withheld_because=None)]
    keys = known_keys | match_keys([new for new in versions if new.version not in known_keys])
    because = version.withheld_because or REJECTED_IN_REVIEW
    copies = (
        replace(other, withheld_because=MATCHES_WITHHELD)
        for other in versions
        if other.version != version.version
        and other.verification == "unverified"
        and not other.withheld_because
        and keys[other.version] == keys[version.version]
    )
    return [replace(version, verification="rejected", withheld_because=because), *copies]
