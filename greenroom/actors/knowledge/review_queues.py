"""What is put before the owner for review."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from greenroom.runtime.knowledge.memories import StoredMemory
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion
from greenroom.runtime.knowledge.review import (
    QUEUES,
    Queue,
    ReviewItem,
    VersionToReview,
    is_in_queue,
    version_for_queue,
)
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import MEMORIES, load_last_approved, load_memories
from greenroom.storage.knowledge.procedures import PROCEDURES, load_procedure, load_version

EARLIER_PROPOSALS = 5  # Each is a whole text. The procedure's history has the rest.


async def memories_to_review(
    reader: Reader, workspace_id: str, queue: Queue, after: str | None, most: int
) -> list[ReviewItem]:
    query = MEMORIES.find(workspace_id=workspace_id, **QUEUES[queue], after=after, limit=most)
    memories = await reader.all(query, StoredMemory)
    approved = await load_last_approved(reader, workspace_id, memories)
    return [ReviewItem.of(memory, approved.get(memory.id)) for memory in memories]


async def memories_rejected_earlier(
    reader: Reader, workspace_id: str, after: str | None, most: int
) -> list[ReviewItem]:
    query = MEMORIES.rejected_versions(workspace_id=workspace_id, **_beyond(after), limit=most)
    rejected = await reader.all(query, StoredMemory)
    memories = await load_memories(reader, [(workspace_id, old.id) for old in rejected])
    current = {memory.id: memory.as_stored() for memory in memories}
    return [
        replace(ReviewItem.of(old, None), current=current[old.id])
        for old in rejected
        if old.id in current
    ]


async def version_to_review(
    reader: Reader, procedure: StoredProcedure, queue: Queue
) -> VersionToReview | None:
    if (number := version_for_queue(procedure, queue)) is None:
        return None
    version = await load_version(reader, procedure, number)
    if not is_in_queue(procedure, version, queue):
        return None
    item = await beside_approved(reader, procedure, version)
    earlier = PROCEDURES.proposals_between(
        workspace_id=procedure.workspace_id,
        id=procedure.id,
        after=item.replaces,
        before=number,
        limit=EARLIER_PROPOSALS,
    )
    return replace(item, earlier_proposals=await reader.all(earlier, StoredVersion))


async def versions_rejected_earlier(
    reader: Reader, workspace_id: str, after: str | None, most: int
) -> Sequence[VersionToReview]:
    query = PROCEDURES.rejected_earlier(workspace_id=workspace_id, **_beyond(after), limit=most)
    return [
        await beside_approved(reader, procedure, await load_version(reader, procedure, number))
        for id, number in await reader.rows(query)
        if (procedure := await load_procedure(reader, workspace_id, id))
    ]


async def beside_approved(
    reader: Reader, procedure: StoredProcedure, version: StoredVersion
) -> VersionToReview:
    served = await load_version(reader, procedure, procedure.shown_version)
    if served.verification != "verified":
        return VersionToReview(procedure, version, None)
    visibility = PROCEDURES.approved_visibility(
        workspace_id=procedure.workspace_id, id=procedure.id, version=served.version
    )
    return VersionToReview(procedure, version, served, await reader.value(visibility))


def position(id: str, version: int) -> str:
    """In a queue that can hold several versions of one thing."""
    return f"{id}@{version}"


def _beyond(after: str | None) -> dict[str, Any]:
    if after is None:
        return {}
    id, _, version = after.partition("@")
    is_number = version.isdecimal() and len(version) < 10
    return {"after_id": id, "after_version": int(version) if is_number else 0}
