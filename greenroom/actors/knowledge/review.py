"""Carrying out the owner's decisions.

A batch is one transaction, so the first decision that is out of date undoes them all.
"""

from collections.abc import Sequence

from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.actors.knowledge.review_queues import beside_approved
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.learning import Change, Wording, reworded
from greenroom.runtime.knowledge.memories import StoredMemory, Writer
from greenroom.runtime.knowledge.review import (
    Shown,
    Verdict,
    approval,
    approval_taken_back,
    decided_versions,
    late_approval,
    match_keys,
    rejection,
    require_decidable,
)
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader
from greenroom.storage.knowledge.memories import (
    MEMORIES,
    audit_detail,
    delete_memory,
    load_last_approved,
    load_memories,
    load_withholding,
)
from greenroom.storage.knowledge.procedures import load_procedure, load_versions, save_procedure


async def approve_memories(
    knowledge: Knowledge, owner: Caller, batch: Sequence[Shown]
) -> list[StoredMemory]:
    async def decide(reader: Reader) -> list[Change]:
        changes = {}
        for shown, memory in await _with_memories(reader, owner, batch):
            if rejected := await _just_replaced(reader, shown, memory):
                changes[memory.id] = late_approval(memory, rejected, now_ms())
            else:
                await _require_current(reader, shown, memory)
                changes[memory.id] = approval(memory)
        return list(changes.values())

    return await knowledge.change_memories(owner, decide)


async def unapprove_memories(
    knowledge: Knowledge, owner: Caller, batch: Sequence[Shown]
) -> list[StoredMemory]:
    approved = [shown._replace(verification="verified") for shown in batch]

    async def decide(reader: Reader) -> list[Change]:
        return [approval_taken_back(memory) for memory in await _as_shown(reader, owner, approved)]

    return await knowledge.change_memories(owner, decide)


async def reject_memories(
    knowledge: Knowledge, owner: Caller, batch: Sequence[Shown], *, restore_approved: bool
) -> list[StoredMemory]:
    async def decide(reader: Reader) -> list[Change]:
        memories = await _as_shown(reader, owner, batch)
        restorable = memories if restore_approved else []
        approved = await load_last_approved(reader, owner.workspace_id, restorable)
        return [rejection(memory, approved.get(memory.id), now_ms()) for memory in memories]

    return await knowledge.change_memories(owner, decide)


async def correct_memory(
    knowledge: Knowledge, owner: Caller, shown: Shown, content: str
) -> StoredMemory | None:
    """None if the text is the same."""
    wording = await knowledge.screeners.run(Wording.of, content)
    wording.require_text()

    async def decide(reader: Reader) -> list[Change]:
        [before] = await _as_shown(reader, owner, [shown])
        if wording.content == before.content:
            return []
        withholding = await load_withholding(reader, owner.workspace_id, [wording.match_key])
        after = reworded(before, wording, Writer.of(owner), now_ms())
        return [Change("memory.updated", withholding.applied_to(after), before)]

    return next(iter(await knowledge.change_memories(owner, decide)), None)


async def delete_memories(knowledge: Knowledge, owner: Caller, batch: Sequence[Shown]) -> None:
    async with knowledge.changing(owner.workspace_id) as transaction:
        for memory in await _as_shown(transaction, owner, batch):
            await delete_memory(transaction, owner.workspace_id, memory.id)
            await transaction.execute(audit_query(owner, "memory.deleted", audit_detail(memory)))


async def decide_procedures(
    knowledge: Knowledge, owner: Caller, batch: Sequence[Shown], verdict: Verdict
) -> None:
    answered: set[str] = set()
    keys = await _match_keys(knowledge, owner, batch) if verdict == "rejected" else {}
    async with knowledge.changing(owner.workspace_id) as transaction:
        for shown in batch:
            if shown.id in answered:  # What this batch itself approved is no news to the person.
                shown = shown._replace(replaces=None)
            answered.add(shown.id)
            if not (procedure := await load_procedure(transaction, owner.workspace_id, shown.id)):
                raise shown.missing()
            # A rejection also reaches the other versions that have the same text.
            only = shown.version if verdict == "approved" else None
            versions = await load_versions(transaction, procedure, only)
            if not (version := next((v for v in versions if v.version == shown.version), None)):
                raise shown.outdated()
            require_decidable(shown, await beside_approved(transaction, procedure, version))
            decided = decided_versions(version, verdict, versions, keys.get(shown.id, {}))
            await save_procedure(transaction, procedure, *decided)
            detail = {"procedure_id": shown.id, "version": shown.version}
            await transaction.execute(audit_query(owner, f"procedure.{verdict}", detail))


async def _match_keys(
    knowledge: Knowledge, owner: Caller, batch: Sequence[Shown]
) -> dict[str, dict[int, str]]:
    """Made beforehand: PostgreSQL ends a transaction that waits long for a thread."""
    keys = {}
    for id in {shown.id for shown in batch}:
        if procedure := await load_procedure(knowledge.database, owner.workspace_id, id):
            versions = await load_versions(knowledge.database, procedure)
            keys[id] = await knowledge.screeners.run(match_keys, versions)
    return keys


async def _with_memories(
    reader: Reader, owner: Caller, batch: Sequence[Shown]
) -> list[tuple[Shown, StoredMemory]]:
    places = [(owner.workspace_id, shown.id) for shown in batch]
    stored = {memory.id: memory for memory in await load_memories(reader, places)}
    for shown in batch:
        if shown.id not in stored:
            raise shown.missing()
    return [(shown, stored[shown.id]) for shown in batch]


async def _as_shown(reader: Reader, owner: Caller, batch: Sequence[Shown]) -> list[StoredMemory]:
    """Each memory once, provided that all are still as they were shown."""
    memories = {}
    for shown, memory in await _with_memories(reader, owner, batch):
        await _require_current(reader, shown, memory)
        memories[memory.id] = memory
    return list(memories.values())


async def _require_current(reader: Reader, shown: Shown, memory: StoredMemory) -> None:
    if shown.version < memory.version and await _rejected_version(reader, shown, memory):
        shown.require_verification("rejected")  # Says more than that the memory has changed.
    shown.require_current(memory)


async def _just_replaced(reader: Reader, shown: Shown, memory: StoredMemory) -> StoredMemory | None:
    """The rejected version that was shown, if it was shown beside its replacement."""
    if shown.verification == "rejected" and shown.replaces == memory.version == shown.version + 1:
        return await _rejected_version(reader, shown, memory)
    return None


async def _rejected_version(
    reader: Reader, shown: Shown, memory: StoredMemory
) -> StoredMemory | None:
    query = MEMORIES.rejected_versions(
        workspace_id=memory.workspace_id, id=memory.id, version=shown.version, limit=1
    )
    return await reader.first(query, StoredMemory)
