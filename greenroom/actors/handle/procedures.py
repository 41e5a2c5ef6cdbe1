"""Writing, finding and retiring procedures."""

import builtins
import uuid
from collections.abc import Sequence
from typing import Annotated, Unpack

from msgspec import json
from msgspec.structs import replace
from pydantic import Field

from greenroom.actors.access.idempotent_write import IdempotentWrite
from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import invalid, not_found
from greenroom.runtime.fields import Label, Ordinal
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.learning import MATCHES_WITHHELD, WITHHELD_BY_SETTING
from greenroom.runtime.knowledge.memories import Writer, is_owner
from greenroom.runtime.knowledge.procedures import (
    INDEXED_CHARS,
    Content,
    Description,
    Edit,
    Includes,
    Procedure,
    ProcedureChanges,
    ProcedureHit,
    ProcedureHits,
    ProcedurePage,
    Reason,
    Revision,
    StoredProcedure,
    StoredVersion,
    Visibility,
    selection_for,
)
from greenroom.runtime.knowledge.trust import marked
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, PageSize
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.knowledge.memories import MEMORIES
from greenroom.storage.knowledge.procedures import PROCEDURES as SQL
from greenroom.storage.knowledge.procedures import (
    load_procedure,
    load_version,
    load_versions,
    save_procedure,
)

READS = Needs("any_key", "procedures")
WRITES = Needs("member", "procedures", no_visitors=True)


class Procedures(Service):
    _idempotent: IdempotentWrite | None = None  # For the tool procedure__save.

    @operation(WRITES)
    async def create(
        self,
        *,
        name: Label,
        description: Description,
        content: Content,
        visibility: Visibility = "private",
        includes: Includes | None = None,
        reason: Reason = None,
    ) -> Procedure:
        """Writes a procedure's first version."""
        edit = await self._edit(
            ProcedureChanges(
                name=name, description=description, content=content, includes=includes or []
            ),
            reason,
        )
        caller, now = self._caller, now_ms()
        procedure = StoredProcedure(
            workspace_id=self._workspace_id,
            id=f"pr_{uuid.uuid4()}",
            origin="human" if is_owner(caller) else "agent",
            owner_agent_id=Writer.of(caller).agent,
            user_id=caller.person,
            visibility=visibility,
            created_at=now,
            updated_at=now,
        )
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            earlier = await self._earlier_answer(transaction)
            return earlier or await self._append(transaction, procedure, None, edit, now)

    @operation(WRITES)
    async def update(
        self,
        procedure_id: str,
        *,
        visibility: Visibility | None = None,
        reason: Reason = None,
        expected_version: Ordinal | None = None,
        **changes: Unpack[ProcedureChanges],
    ) -> Procedure:
        """Appends a version. Fields that are left out keep their values."""
        edit = await self._edit(changes, reason)
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            if earlier := await self._earlier_answer(transaction):
                return earlier
            procedure = await self._changeable(transaction, procedure_id)
            procedure.require_open_at(expected_version)
            base = await self._base(transaction, procedure)
            procedure = replace(procedure, visibility=visibility or procedure.visibility)
            return await self._append(transaction, procedure, base, edit, now_ms())

    @operation(WRITES)
    async def retire(self, procedure_id: str, *, reason: Reason = None) -> Procedure:
        """Takes a procedure out of lists and search, for good."""
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            procedure = await self._changeable(transaction, procedure_id)
            if procedure.status == "active":
                retired = replace(
                    procedure, status="retired", updated_at=now_ms(), retired_because=reason
                )
                procedure = await save_procedure(transaction, retired)
                await transaction.execute(
                    self._audit("procedure.retired", {"procedure_id": procedure.id})
                )
            return await self._shown(transaction, procedure)

    @operation(READS)
    async def get(self, procedure_id: str) -> Procedure:
        """Reads the version that is served."""
        database = self._core.database
        return await self._shown(database, await self._readable(database, procedure_id))

    @operation(READS)
    async def history(self, procedure_id: str) -> builtins.list[Revision]:
        """Lists a procedure's versions, oldest first."""
        procedure = await self._changeable(self._core.database, procedure_id)
        versions = await load_versions(self._core.database, procedure)
        return [procedure.revision(version, self._caller) for version in versions]

    @operation(READS)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> ProcedurePage:
        """Lists the procedures that are not retired."""
        database, workspace_ids = self._core.database, await self._workspace_ids()

        async def fetch(after: str | None, most: int) -> Sequence[StoredProcedure]:
            found: builtins.list[StoredProcedure] = []
            for workspace_id in workspace_ids:
                query = SQL.find(
                    workspace_id=workspace_id, status="active", after=after, limit=most
                )
                found += await database.all(query, StoredProcedure)
            return sorted(found, key=lambda procedure: procedure.id)[:most]

        page = await paged(
            fetch, lambda p: p.id, limit, cursor, lambda p: p.readable_by(self._caller)
        )
        summaries = [p.summary(await load_version(database, p, p.shown_version)) for p in page.data]
        return ProcedurePage(summaries, page.next_cursor, await self._withheld(workspace_ids))

    @operation(READS)
    async def search(
        self, query: str, *, top_k: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> ProcedureHits:
        """Finds procedures by meaning and by words, the best first."""
        caller, knowledge = self._caller, self._core.knowledge
        workspace_ids = await self._workspace_ids()
        await knowledge.quota.spend(caller, workspace_ids, "procedures.search")
        found = await knowledge.search.find(workspace_ids, selection_for(caller), query, top_k)
        hits = []
        for match in found.matches:
            # The row has the last word: it may have changed since the index was asked.
            procedure = await self._find(knowledge.database, match.workspace_id, match.id)
            if procedure and procedure.status == "active":
                version = await load_version(knowledge.database, procedure, procedure.shown_version)
                excerpt = await self._excerpt(version, query)
                hits.append(ProcedureHit(procedure.summary(version), match.score, excerpt))
        return ProcedureHits(hits, await self._withheld(workspace_ids))

    async def _excerpt(self, version: StoredVersion, query: str) -> str:
        """From the content, unless the words are only in the name or the description."""
        search, text = self._core.knowledge.search, version.content[:INDEXED_CHARS]
        if "<mark>" not in (excerpt := await search.excerpt(text, query)):
            excerpt = await search.excerpt(f"{version.name}: {version.description}\n{text}", query)
        return excerpt if is_owner(self._caller) else marked(excerpt, version.verification)

    async def _edit(self, changes: ProcedureChanges, reason: str | None) -> Edit:
        most_bytes = self._core.limits.procedure_bytes
        return await self._core.knowledge.screeners.run(Edit.of, changes, reason, most_bytes)

    async def _base(self, reader: Reader, procedure: StoredProcedure) -> StoredVersion:
        """The version that an update builds on.

        A pending one only for its own author: the answer would show its text to anyone else, and
        the owner would approve it unseen. Nor one that screening or a person has objected to.
        """
        if procedure.pending_version and not is_owner(self._caller):
            pending = await load_version(reader, procedure, procedure.pending_version)
            is_own = pending.author.is_same_as(Writer.of(self._caller))
            if is_own and pending.withheld_because in (None, WITHHELD_BY_SETTING):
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
        if procedure.visibility == "private" and procedure.owner_agent_id is None:
            message = 'Only an agent\'s own procedure can be private. Send "visibility": "team".'
            raise invalid("visibility", message)
        for index, id in enumerate(edit.fields.get("includes", ())):
            if id == procedure.id or not await self._find(transaction, self._workspace_id, id):
                message = "includes must name other procedures that exist."
                raise invalid(f"includes[{index}]", message)
        version = edit.version(base, procedure.latest_version + 1, self._caller, now)
        if not is_owner(self._caller):
            is_new_text = base is None or base.content != version.content
            because = await self._grounds_to_withhold(transaction, edit, is_new_text)
            version = replace(version, withheld_because=because or (base and base.withheld_because))
        procedure = await save_procedure(transaction, replace(procedure, updated_at=now), version)
        event = "procedure.updated" if base else "procedure.created"
        detail = {"procedure_id": procedure.id, "version": version.version}
        await transaction.execute(self._audit(event, detail))
        answer = await self._whole(transaction, procedure, version, version.content)
        if self._idempotent:
            await self._idempotent.keep(transaction, as_text(answer))
        return answer

    async def _earlier_answer(self, transaction: Transaction) -> Procedure | None:
        text = await self._idempotent.earlier_answer(transaction) if self._idempotent else None
        return json.decode(text, type=Procedure) if text else None

    async def _grounds_to_withhold(
        self, reader: Reader, edit: Edit, is_new_text: bool
    ) -> str | None:
        where = {"workspace_id": self._workspace_id}
        if edit.flagged_because:
            return edit.flagged_because
        if is_new_text and await reader.value(
            SQL.is_withheld_text(**where, match_key=edit.content_key)
        ):
            return MATCHES_WITHHELD
        if await reader.value(MEMORIES.withholds_everything(**where)):
            return WITHHELD_BY_SETTING
        return None

    async def _shown(self, reader: Reader, procedure: StoredProcedure) -> Procedure:
        version = await load_version(reader, procedure, procedure.shown_version)
        return await self._whole(reader, procedure, version, version.content_for(self._caller))

    async def _whole(
        self, reader: Reader, procedure: StoredProcedure, version: StoredVersion, content: str
    ) -> Procedure:
        ids = dict.fromkeys(version.includes)
        visible = [id for id in ids if await self._find(reader, procedure.workspace_id, id)]
        return procedure.whole(version, content, visible)

    async def _find(self, reader: Reader, workspace_id: str, id: str) -> StoredProcedure | None:
        procedure = await load_procedure(reader, workspace_id, id)
        return procedure if procedure and procedure.readable_by(self._caller) else None

    async def _readable(self, reader: Reader, id: str) -> StoredProcedure:
        for workspace_id in await self._workspace_ids():
            if procedure := await self._find(reader, workspace_id, id):
                return procedure
        raise not_found("procedure")

    async def _changeable(self, reader: Reader, id: str) -> StoredProcedure:
        procedure = await self._readable(reader, id)
        if not procedure.changeable_by(self._caller):
            raise not_found("procedure")
        return procedure

    async def _withheld(self, workspace_ids: Sequence[str]) -> int:
        agent = (Writer.of(self._caller).agent or "") if self._caller.subject else None
        queries = (SQL.count_withheld(workspace_id=id, agent=agent) for id in workspace_ids)
        return sum([await self._core.database.value(query) for query in queries])
