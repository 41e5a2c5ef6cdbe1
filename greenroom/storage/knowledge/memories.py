"""Reading and writing memories. A write needs the workspace's knowledge lock."""

from collections.abc import Iterable, Sequence

from msgspec import json
from msgspec.structs import asdict, astuple, replace

from greenroom.runtime.access.audit import AuditEntry, new_entry
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.knowledge.learning import Change, Draft, Standing, Withholding
from greenroom.runtime.knowledge.memories import Scope, StoredMemory
from greenroom.runtime.knowledge.searching import Searchable
from greenroom.runtime.knowledge.tasks import StoredTask, Task
from greenroom.storage.access.audit import audit_queries
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.knowledge.procedures import load_procedure
from greenroom.storage.knowledge.search.documents import (
    Prepared,
    put_searchables,
    remove_searchables,
    unembedded,
)

MEMORIES = Statements("knowledge/memories")
TASKS = Statements("knowledge/tasks")

# What was embedded before a transaction began, by memory id.
Embedded = dict[str, tuple[Searchable, Prepared]]


async def load_memories(reader: Reader, places: Iterable[tuple[str, str]]) -> list[StoredMemory]:
    """Those that exist of these pairs of workspace and id, in the order given."""
    wanted = list(dict.fromkeys(places))
    found = await reader.all(MEMORIES.by_ids(ids=wanted), StoredMemory) if wanted else []
    by_place = {(memory.workspace_id, memory.id): memory for memory in found}
    return [by_place[place] for place in wanted if place in by_place]


async def load_served(
    reader: Reader, scope: Scope, places: Iterable[tuple[str, str]]
) -> list[StoredMemory]:
    return [m for m in await load_memories(reader, places) if m.is_served and scope.covers(m)]


async def load_last_approved(
    reader: Reader, workspace_id: str, memories: Iterable[StoredMemory]
) -> dict[str, StoredMemory]:
    """By id, the latest replaced version that was approved, for those that have one."""
    revised = [(memory.id,) for memory in memories if memory.version > 1]
    rows = await reader.rows(MEMORIES.last_approved(workspace_id=workspace_id, ids=revised))
    approved = (json.decode(document, type=StoredMemory) for (document,) in rows if document)
    return {memory.id: memory for memory in approved}


async def count_withheld(reader: Reader, workspace_ids: Sequence[str], scope: Scope) -> int:
    queries = (MEMORIES.count_withheld(workspace_id=id, **asdict(scope)) for id in workspace_ids)
    return sum([await reader.value(query) for query in queries])


async def load_tasks(
    reader: Reader, workspace_ids: Sequence[str], scope: Scope, most: int, **where: str | None
) -> list[Task]:
    """The newest in the scope. Each names only those of its memories that are served in it now."""
    found: list[StoredTask] = []
    for workspace_id in workspace_ids:
        query = TASKS.find(workspace_id=workspace_id, **where, **asdict(scope), limit=most)
        found += await reader.all(query, StoredTask)
    found = sorted(found, key=lambda task: task.task_id, reverse=True)[:most]
    places = [(task.workspace_id, id) for task in found for id in task.memory_ids]
    rows = await reader.rows(MEMORIES.availabilities(ids=places)) if places else []
    readable = {
        id
        for id, availability, author in rows
        if availability == "served" and scope.author_agent in (None, author)
    }
    return [task.showing(readable) for task in found]


async def load_withholding(reader: Reader, workspace_id: str, keys: Iterable[str]) -> Withholding:
    everything = await reader.value(MEMORIES.withholds_everything(workspace_id=workspace_id))
    withheld = await reader.rows(
        MEMORIES.withheld_texts(workspace_id=workspace_id, keys=[(key,) for key in keys])
    )
    return Withholding(bool(everything), {key for (key,) in withheld if key})


async def load_standing(
    reader: Reader, workspace_id: str, scope: Scope, drafts: Sequence[Draft]
) -> Standing:
    facts = [(memory.match_key,) for memory, _ in drafts if not memory.origin.is_turn]
    same = MEMORIES.served_texts(workspace_id=workspace_id, keys=facts, **asdict(scope))
    ids = [replaces for _, replaces in drafts]
    ids += [row[1] for row in await reader.rows(same)] if facts else []
    return Standing(
        await load_withholding(reader, workspace_id, {memory.match_key for memory, _ in drafts}),
        await load_served(reader, scope, [(workspace_id, id) for id in ids if id]),
    )


def audit_detail(memory: StoredMemory) -> JsonObject:
    return {"memory_id": memory.id, "version": memory.version, "availability": memory.availability}


async def concealing_withheld(
    reader: Reader, workspace_id: str, entries: Sequence[AuditEntry]
) -> list[AuditEntry | None]:
    """Audit entries as a key may see them, with None for those that it may not.

    Of a withheld memory or procedure there remains only that a person rejected something. A memory
    that is gone counts as it was when each entry was written.
    """
    ids = {entry.detail["memory_id"] for entry in entries if "memory_id" in entry.detail}
    query = MEMORIES.availabilities(ids=[(workspace_id, id) for id in ids])
    current = {row[0]: row[1] for row in await reader.rows(query)} if ids else {}
    for id in {entry.detail["procedure_id"] for entry in entries if "procedure_id" in entry.detail}:
        if (
            procedure := await load_procedure(reader, workspace_id, id)
        ) and not procedure.served_version:
            current[id] = "withheld"

    def conceal(entry: AuditEntry) -> AuditEntry | None:
        detail = entry.detail
        id = detail.get("memory_id") or detail.get("procedure_id")
        if current.get(id, detail.get("availability")) != "withheld":
            return entry
        return replace(entry, detail={}) if entry.event.endswith(".rejected") else None

    return [conceal(entry) for entry in entries]


async def save_changes(
    transaction: Transaction,
    caller: Caller,
    request_id: str,
    changes: Sequence[Change],
    embedded: Embedded,
) -> None:
    """Writes memories with their history and audit entries, and keeps search in step."""
    if not changes:
        return
    audit = []
    for event, memory, old in changes:
        if old and event == "memory.restored":
            audit.append(new_entry(caller, request_id, "memory.rejected", audit_detail(old)))
        if event:
            audit.append(new_entry(caller, request_id, event, audit_detail(memory)))
    history = [history_row(old) for _, _, old in changes if old]
    await transaction.execute(
        MEMORIES.put(rows=[memory_row(change.memory) for change in changes]),
        MEMORIES.keep_versions(rows=history),
        *(
            MEMORIES.lift_rejection(workspace_id=m.workspace_id, id=m.id, match_key=m.match_key)
            for event, m, _ in changes
            if event == "memory.approved" and m.version > 1
        ),
        *audit_queries(audit),
    )
    if served := [_prepared(m.searchable(), embedded) for _, m, _ in changes if m.is_served]:
        await put_searchables(transaction, caller.workspace_id, served)
    if hidden := [m.id for event, m, _ in changes if not m.is_served and event != "memory.created"]:
        await remove_searchables(transaction, caller.workspace_id, hidden)


async def delete_memory(transaction: Transaction, workspace_id: str, id: str) -> None:
    where = {"workspace_id": workspace_id, "id": id}
    await transaction.execute(MEMORIES.delete(**where), MEMORIES.delete_versions(**where))
    await remove_searchables(transaction, workspace_id, [id])


def memory_row(memory: StoredMemory) -> tuple[object, ...]:
    *columns, writer, origin, content = astuple(memory)
    return (*columns, as_text(writer), as_text(origin), content)


def history_row(old: StoredMemory) -> tuple[object, ...]:
    place = (old.workspace_id, old.id, old.version)
    rejected_text = old.match_key if old.verification == "rejected" else None
    return *place, old.verification, old.person, rejected_text, as_text(old)


def _prepared(searchable: Searchable, embedded: Embedded) -> Prepared:
    """Another write can change the outcome after embedding. The vector then follows later."""
    earlier = embedded.get(searchable.id)
    if earlier and earlier[0].embedded_text == searchable.embedded_text:
        return Prepared(searchable, earlier[1].embedding)
    return unembedded(searchable)
