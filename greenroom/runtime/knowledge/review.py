"""What a person sees when reviewing memories, and what an answer does."""

from typing import Annotated, Literal

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.fields import Ordinal, strict
from greenroom.runtime.knowledge.learning import Change
from greenroom.runtime.knowledge.memories import Memory, StoredMemory, Writer

Queue = Literal["pending", "withheld", "served", "rejected"]
Verdict = Literal["approved", "rejected"]

QUEUES: dict[Queue, dict[str, str]] = {
    "pending": {"verification": "unverified"},
    "withheld": {"verification": "unverified", "availability": "withheld"},
    "served": {"verification": "unverified", "availability": "served"},
    "rejected": {"verification": "rejected", "availability": "withheld"},
}


@strict
class Shown(TypedDict):
    """The version that the person had before them."""

    memory_id: str
    version: Ordinal


ManyShown = Annotated[list[Shown], Field(min_length=1, max_length=200)]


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


class ReviewSettings(Struct, frozen=True):
    withhold_everything: bool


def answered(memory: StoredMemory | None, version: int, verdict: Verdict, field: str) -> Change:
    if memory is None:
        raise GreenroomError("not_found", "There is no such memory.", field=field)
    if memory.version != version:
        message = "A memory has changed since it was shown. Nothing was decided; look again."
        raise GreenroomError("version_conflict", message, field=field)
    if verdict == "approved":
        approved = replace(memory, verification="verified", availability="served", reason=None)
        return Change("memory.approved", approved)
    reason = memory.reason or "It was rejected in review."
    rejected = replace(memory, verification="rejected", availability="withheld", reason=reason)
    return Change("memory.rejected", rejected)
