"""Writing, finding and retiring procedures as one caller."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import json
from msgspec.structs import replace

from greenroom.actors.access.idempotent_write import IdempotentWrite
from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.learning import reason_to_withhold
from greenroom.runtime.knowledge.memories import Writer, is_owner
from greenroom.runtime.knowledge.procedures import (
    INDEXED_CHARS,
    Edit,
    Procedure,
    ProcedureHit,
    ProcedureHits,
    Revision,
    Seen,
    StoredProcedure,
    StoredVersion,
    Visibility,
    has_moved_on,
    selection_for,
)
from greenroom.runtime.knowledge.trust import marked
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.knowledge.memories import MEMORIES
from greenroom.storage.knowledge.procedures import (
    PROCEDURES,
    load_procedure,
    load_version,
    load_versions,
    save_procedure,
)


@dataclass
class ProcedureStore:
    knowledge: Knowledge
    caller: Caller
    workspace_ids: Sequence[str]  # Those that the caller reads. It writes only in its own.
    idempotent: IdempotentWrite | None = None  # With one, a repeated write gets the first answer.

    async def create(self, edit: Edit, visibility: Visibility) -> Procedure:
        now = now_ms()
        procedure = StoredProcedure.new(f"pr_{uuid.uuid4()}", self.caller, visibility, now)
        async with self.knowledge.changing(self.caller.workspace_id) as transaction:
            earlier = await self._earlier_answer(transaction)
            return earlier or await self._append(transaction, procedure, None, edit, now)

    async def update(
        self, id: str, edit: Edit, visibility: Visibility | None, expected_version: int | None
    ) -> Procedure:
        async with self.knowledge.changing(self.caller.workspace_id) as transaction:
            if earlier := await self._earlier_answer(transaction):
                return earlier
            procedure = await self._changeable(transaction, id)
            procedure.require_open_at(expected_version)
            base = await self._base(transaction, procedure)
            procedure = replace(procedure, visibility=visibility or procedure.visibility)
            return await self._append(transaction, procedure, base, edit, now_ms())

    async def revise(
        self, id: str, edit: Edit, visibility: Visibility | None, seen: Seen
    ) -> Procedure:
        async with self.knowledge.changing(self.caller.workspace_id) as transaction:
            procedure = await self._changeable(transaction, id)
            procedure.require_open_at(None)
            base = await load_version(transaction, procedure, procedure.shown_version)
            if has_moved_on(procedure.summary(base), seen):
                message = "The procedure changed while you were editing it, so nothing was saved."
                raise GreenroomError("version_conflict", message)
            procedure = replace(procedure, visibility=visibility or procedure.visibility)
            return await self._append(transaction, procedure, base, edit, now_ms())

    async def retire(self, id: str, reason: str | None, seen: Seen | None = None) -> Procedure:
        async with self.knowledge.changing(self.caller.workspace_id) as transaction:
            procedure = await self._changeable(transaction, id)
            if procedure.status == "active":
                if seen and has_moved_on(await self._shown(transaction, procedure), seen):
                    message = "The procedure has changed since it was shown, so it was not retired."
                    raise GreenroomError("version_conflict", message)
                procedure = await save_procedure(transaction, procedure.retired(reason, now_ms()))
                entry = audit_query(self.caller, "procedure.retired", {"procedure_id": id})
                await transaction.execute(entry)
            return await self._shown(transaction, procedure)

    async def get(self, id: str) -> Procedure:
        database = self.knowledge.database
        return await self._shown(database, await self._readable(database, id))

    async def history(self, id: str) -> list[Revision]:
        procedure = await self._changeable(self.knowledge.database, id)
        versions = await load_versions(self.knowledge.database, procedure)
        return [procedure.revision(version, self.caller) for version in versions]

    async def search(self, query: str, top_k: int) -> ProcedureHits:
        knowledge, selection = self.knowledge, selection_for(self.caller)
        await knowledge.quota.spend(self.caller, self.workspace_ids, "procedures.search")
        found = await knowledge.search.find(self.workspace_ids, selection, query, top_k)
        hits = []
        for match in found.matches:
            # The row has the last word: it may have changed since the index was asked.
            procedure = await self._find(knowledge.database, match.workspace_id, match.id)
            if procedure and procedure.status == "active":
                version = await load_version(knowledge.database, procedure, procedure.shown_version)
                excerpt = await self._excerpt(version, query)
                hits.append(ProcedureHit(procedure.summary(version), match.score, excerpt))
        return ProcedureHits(hits, await self.withheld_count())

    async def withheld_count(self) -> int:
        agent = (Writer.of(self.caller).agent or "") if self.caller.subject else None
        queries = (
            PROCEDURES.count_withheld(workspace_id=id, agent=agent) for id in self.workspace_ids
        )
        return sum([await self.knowledge.database.value(query) for query in queries])

    async def _excerpt(self, version: StoredVersion, query: str) -> str:
        """From the content, unless the words are only in the name or the description."""
        search, text = self.knowledge.search, version.content[:INDEXED_CHARS]
        if "<mark>" not in (excerpt := await search.excerpt(text, query)):
            excerpt = await search.excerpt(f"{version.name}: {version.description}\n{text}", query)
        return excerpt if is_owner(self.caller) else marked(excerpt, version.verification)

    async def _base(self, reader: Reader, procedure: StoredProcedure) -> StoredVersion:
        """The version that an update builds on."""
        if procedure.pending_version:
            pending = await load_version(reader, procedure, procedure.pending_version)
            if pending.can_be_continued_by(self.caller):
                return pending
        return await load_version(reader, procedure, procedure.shown_version)

    async def _append(
        self,
        transaction: Transaction,
        procedure: StoredProcedure,
        base: StoredVersion | None,
        edit: Edit,
        now: int,
    ) -> Procedure:
        procedure.require_valid_visibility()
        await self._require_includes(transaction, procedure, edit)
        version = edit.version(base, procedure.latest_version + 1, self.caller, now)
        if not is_owner(self.caller):
            version = await self._withheld_if_due(transaction, version, base, edit)
        procedure = await save_procedure(transaction, replace(procedure, updated_at=now), version)
        event = "procedure.updated" if base else "procedure.created"
        detail = {"procedure_id": procedure.id, "version": version.version}
        await transaction.execute(audit_query(self.caller, event, detail))
        answer = await self._whole(transaction, procedure, version, version.content)
        if self.idempotent:
            await self.idempotent.keep(transaction, as_text(answer))
        return answer

    async def _require_includes(
        self, reader: Reader, procedure: StoredProcedure, edit: Edit
    ) -> None:
        for index, id in enumerate(edit.fields.get("includes", ())):
            if id == procedure.id or not await self._find(reader, procedure.workspace_id, id):
                message = "includes must name other procedures that exist."
                raise invalid(f"includes[{index}]", message)

    async def _withheld_if_due(
        self, reader: Reader, version: StoredVersion, base: StoredVersion | None, edit: Edit
    ) -> StoredVersion:
        where = {"workspace_id": self.caller.workspace_id}
        is_new_text = base is None or base.content != version.content
        matches = is_new_text and await reader.value(
            PROCEDURES.is_withheld_text(**where, match_key=edit.content_key)
        )
        everything = await reader.value(MEMORIES.withholds_everything(**where))
        because = reason_to_withhold(edit.flagged_because, bool(matches), bool(everything))
        return replace(version, withheld_because=because or (base and base.withheld_because))

    async def _earlier_answer(self, transaction: Transaction) -> Procedure | None:
        text = await self.idempotent.earlier_answer(transaction) if self.idempotent else None
        return json.decode(text, type=Procedure) if text else None

    async def _shown(self, reader: Reader, procedure: StoredProcedure) -> Procedure:
        version = await load_version(reader, procedure, procedure.shown_version)
        return await self._whole(reader, procedure, version, version.content_for(self.caller))

    async def _whole(
        self, reader: Reader, procedure: StoredProcedure, version: StoredVersion, content: str
    ) -> Procedure:
        ids = dict.fromkeys(version.includes)
        visible = [id for id in ids if await self._find(reader, procedure.workspace_id, id)]
        return procedure.whole(version, content, visible)

    async def _find(self, reader: Reader, workspace_id: str, id: str) -> StoredProcedure | None:
        procedure = await load_procedure(reader, workspace_id, id)
        return procedure if procedure and procedure.readable_by(self.caller) else None

    async def _readable(self, reader: Reader, id: str) -> StoredProcedure:
        for workspace_id in self.workspace_ids:
            if procedure := await self._find(reader, workspace_id, id):
                return procedure
        raise not_found("procedure")

    async def _changeable(self, reader: Reader, id: str) -> StoredProcedure:
        procedure = await self._readable(reader, id)
        if not procedure.changeable_by(self.caller):
            raise not_found("procedure")
        return procedure
