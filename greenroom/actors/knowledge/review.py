"""What is put before the owner for review, and carrying out the owner's decisions.

Memories and procedures take the same `Decision`s. A batch is one transaction, so the first
decision that is out of date undoes them all.
"""

from collections.abc import Sequence

import msgspec

from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.knowledge.learning import Change
from greenroom.runtime.knowledge.memories import StoredMemory
from greenroom.runtime.knowledge.procedures import StoredProcedure
from greenroom.runtime.knowledge.review import (
    QUEUES,
    Decision,
    Queue,
    ReviewItem,
    VersionToReview,
    decided_memory,
    decided_versions,
    is_in_queue,
    procedure_to_decide,
    version_for_queue,
)
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import MEMORIES, load_memories
from greenroom.storage.knowledge.procedures import (
    load_procedure,
    load_version,
    load_versions,
    save_procedure,
)


async def memories_to_review(
    reader: Reader, workspace_id: str, queue: Queue, after: str | None, most: int
) -> list[ReviewItem]:
    query = MEMORIES.find(workspace_id=workspace_id, **QUEUES[queue], after=after, limit=most)
    memories = await reader.all(query, StoredMemory)
    revised = [(memory.id,) for memory in memories if memory.version > 1]
    rows = await reader.rows(MEMORIES.last_approved(workspace_id=workspace_id, ids=revised))
    earlier = (msgspec.json.decode(row[0], type=StoredMemory) for row in rows if row[0])
    approved = {memory.id: memory for memory in earlier}
    return [ReviewItem.of(memory, approved.get(memory.id)) for memory in memories]


async def version_to_review(
    reader: Reader, procedure: StoredProcedure, queue: Queue
) -> VersionToReview | None:
    if (number := version_for_queue(procedure, queue)) is None:
        return None
    version = await load_version(reader, procedure, number)
    if not is_in_queue(procedure, version, queue):
        return None
    served = await load_version(reader, procedure, procedure.shown_version)
    return VersionToReview.of(procedure, version, served)


async def decide_memories(
    knowledge: Knowledge, owner: Caller, decisions: Sequence[Decision]
) -> list[StoredMemory]:
    async def decide(reader: Reader) -> list[Change]:
        places = [(owner.workspace_id, decision.id) for decision in decisions]
        stored = {memory.id: memory for memory in await load_memories(reader, places)}
        changes = {each.id: decided_memory(each, stored.get(each.id)) for each in decisions}
        return list(changes.values())

    return await knowledge.change_memories(owner, decide)


async def decide_procedures(
    knowledge: Knowledge, owner: Caller, decisions: Sequence[Decision]
) -> None:
    async with knowledge.changing(owner.workspace_id) as transaction:
        for decision in decisions:
            stored = await load_procedure(transaction, owner.workspace_id, decision.id)
            procedure = procedure_to_decide(decision, stored)
            # A rejection also reaches the other versions that have the same text.
            only = decision.version if decision.verdict == "approved" else None
            versions = await load_versions(transaction, procedure, only)
            decided = await knowledge.screeners.run(decided_versions, decision, versions)
            await save_procedure(transaction, procedure, *decided)
            detail = {"procedure_id": decision.id, "version": decision.version}
            await transaction.execute(audit_query(owner, f"procedure.{decision.verdict}", detail))
