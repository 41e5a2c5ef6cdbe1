"""What a person sees when reviewing memories and procedures, and what a decision does."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.fields import Ordinal, strict
from greenroom.runtime.knowledge.learning import MATCHES_WITHHELD, Change
from greenroom.runtime.knowledge.memories import Memory, StoredMemory, Writer
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion
from greenroom.runtime.knowledge.searching import Collection
from greenroom.runtime.knowledge.trust import match_key

Queue = Literal["pending", "withheld", "served", "rejected"]
Verdict = Literal["approved", "rejected"]

REJECTED_IN_REVIEW = "It was rejected in review."

# The memories in each queue. For procedures, see `is_in_queue`.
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


@strict
class ShownVersion(TypedDict):
    procedure_id: str
    version: Ordinal


_BATCH = Field(min_length=1, max_length=200)
ShownMemories = Annotated[list[ShownMemory], _BATCH]
ShownVersions = Annotated[list[ShownVersion], _BATCH]


class Decision(NamedTuple):
    """A verdict on one version of a memory or a procedure."""

    kind: Collection
    id: str
    version: int
    verdict: Verdict
    field: str  # Its place in the request.

    def missing(self) -> GreenroomError:
        return not_found(self.kind).on(self.field)

    def require_among(self, *current_versions: int | None) -> None:
        if self.version not in current_versions:
            changed = f"A {self.kind} has changed since it was shown."
            message = f"{changed} Nothing was decided; look again."
            raise GreenroomError("version_conflict", message, field=self.field)


def decisions(
    kind: Collection, shown: Sequence[Mapping[str, Any]], verdict: Verdict
) -> list[Decision]:
    argument = "memories" if kind == "memory" else "procedures"
    return [
        Decision(kind, item[f"{kind}_id"], item["version"], verdict, f"{argument}[{index}]")
        for index, item in enumerate(shown)
    ]


class ReviewItem(Struct, frozen=True):
    record: Memory
    reason: str | None  # None if it is served.
    writer: Writer
    source_message: str
    approved_content: str | None  # Of the latest earlier version that was approved.

    @classmethod
    def of(cls, memory: StoredMemory, approved: StoredMemory | None) -> "ReviewItem":
        source = memory.origin.message or memory.content
        earlier = approved.content if approved else None
        return cls(memory.as_stored(), memory.reason, memory.writer, source, earlier)


class VersionToReview(Struct, frozen=True):
    procedure: StoredProcedure
    version: StoredVersion
    approved: StoredVersion | None

    @classmethod
    def of(
        cls, procedure: StoredProcedure, version: StoredVersion, served: StoredVersion
    ) -> "VersionToReview":
        return cls(procedure, version, served if served.verification == "verified" else None)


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


def decided_memory(decision: Decision, memory: StoredMemory | None) -> Change:
    if memory is None:
        raise decision.missing()
    decision.require_among(memory.version)
    if decision.verdict == "approved":
        approved = replace(memory, verification="verified", availability="served", reason=None)
        return Change("memory.approved", approved)
    reason = memory.reason or REJECTED_IN_REVIEW
    rejected = replace(memory, verification="rejected", availability="withheld", reason=reason)
    return Change("memory.rejected", rejected)


def procedure_to_decide(decision: Decision, procedure: StoredProcedure | None) -> StoredProcedure:
    if procedure is None:
        raise decision.missing()
    decision.require_among(procedure.review_version, procedure.latest_version)
    return procedure


def decided_versions(decision: Decision, versions: Sequence[StoredVersion]) -> list[StoredVersion]:
    """Those that change. A rejected text's copy is withheld, or it would be served in its place."""
    (version,) = (each for each in versions if each.version == decision.version)
    if decision.verdict == "approved":
        return [replace(version, verification="verified", withheld_because=None)]
    because, key = version.withheld_because or REJECTED_IN_REVIEW, match_key(version.content)
    copies = (
        replace(other, withheld_because=MATCHES_WITHHELD)
        for other in versions
        if other.version != version.version
        and other.verification == "unverified"
        and not other.withheld_because
        and match_key(other.content) == key
    )
    return [replace(version, verification="rejected", withheld_because=because), *copies]
