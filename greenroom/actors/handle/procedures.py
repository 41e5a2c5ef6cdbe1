"""Writing, finding and retiring procedures."""

import builtins
import uuid
from collections.abc import Sequence
from typing import Annotated, Any, Unpack

from msgspec.structs import replace
from pydantic import Field

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.callers import Needs
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.fields import Label, Ordinal
from greenroom.runtime.ids import now_ms
from greenroom.runtime.learning import MATCHES_WITHHELD, WITHHELD_BY_SETTING
from greenroom.runtime.memories import Writer, is_owner
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, PageSize
from greenroom.runtime.procedures import (
    INDEXED_CHARS,
    Content,
    Description,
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
from greenroom.runtime.trust import marked, match_key, strip_markers
from greenroom.storage.database import Reader, Transaction
from greenroom.storage.memories import MEMORIES
from greenroom.storage.procedures import PROCEDURES as SQL
from greenroom.storage.procedures import load_procedure, load_version, load_versions, save_procedure

READS = Needs("any_key", "procedures")
WRITES = Needs("member", "procedures", no_visitors=True)


class Procedures(Service):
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
        fields = {"name": name, "description": description, "content": content}
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            written = fields | {"includes": includes or []}
            return await self._append(transaction, procedure, None, written, reason)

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
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            procedure = await self._changeable(transaction, procedure_id)
            if procedure.status == "retired":
                raise GreenroomError("retired", "The procedure is retired, and takes no versions.")
            current = procedure.pending_version or procedure.shown_version
            if expected_version not in (None, current):
                message = f"The procedure is at version {current}. Read it again."
                raise GreenroomError("version_conflict", message, field="expected_version")
            before = await load_version(transaction, procedure, current)
            if before.withheld_because:  # The answer would show its text.
                before = await load_version(transaction, procedure, procedure.shown_version)
            procedure = replace(procedure, visibility=visibility or procedure.visibility)
            return await self._append(transaction, procedure, before, dict(changes), reason)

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
        caller, knowledge, workspace_ids = (
            self._caller,
            self._core.knowledge,
            await self._workspace_ids(),
        )
        await knowledge.quota.spend(caller, workspace_ids, "procedures.search")
        found = await knowledge.search.find(workspace_ids, selection_for(caller), query, top_k)
        hits = []
        for match in found.matches:
            # The row has the last word: it may have changed since the index was asked.
            procedure = await load_procedure(knowledge.database, match.workspace_id, match.id)
            if procedure and procedure.status == "active" and procedure.readable_by(caller):
                version = await load_version(knowledge.database, procedure, procedure.shown_version)
                text = version.content[:INDEXED_CHARS]
                excerpt = await knowledge.search.excerpt(text, query)
                if "<mark>" not in excerpt:
                    heading = f"{version.name}: {version.description}\n"
                    excerpt = await knowledge.search.excerpt(heading + text, query)
                excerpt = excerpt if is_owner(caller) else marked(excerpt, version.verification)
                hits.append(ProcedureHit(procedure.summary(version), match.score, excerpt))
        return ProcedureHits(hits, await self._withheld(workspace_ids))

    async def _append(
        self,
        transaction: Transaction,
        procedure: StoredProcedure,
        before: StoredVersion | None,
        fields: dict[str, Any],
        reason: str | None,
    ) -> Procedure:
        if procedure.visibility == "private" and procedure.owner_agent_id is None:
            message = 'Only an agent\'s own procedure can be private. Send "visibility": "team".'
            raise invalid("visibility", message)
        await self._check(transaction, procedure, fields)
        texts = {name: strip_markers(text) for name, text in fields.items() if name != "includes"}
        fields = (
            fields
            | texts
            | {
                "version": procedure.latest_version + 1,
                "reason": reason,
                "author": Writer.of(self._caller),
                "created_at": now_ms(),
                "verification": "verified" if is_owner(self._caller) else "unverified",
                "withheld_because": None,
            }
        )
        version = replace(before, **fields) if before else StoredVersion(**fields)
        if not version.content.strip():
            raise invalid("content", "content must not be empty.")
        if not is_owner(self._caller):
            because = await self._grounds_to_withhold(transaction, version, before)
            version = replace(version, withheld_because=because)
        procedure = await save_procedure(
            transaction, replace(procedure, updated_at=version.created_at), version
        )
        detail = {"procedure_id": procedure.id, "version": version.version}
        await transaction.execute(
            self._audit(f"procedure.{'updated' if before else 'created'}", detail)
        )
        return procedure.whole(version, version.content, await self._visible(transaction, version))

    async def _check(
        self, reader: Reader, procedure: StoredProcedure, fields: dict[str, Any]
    ) -> None:
        if len(fields.get("content", "").encode()) > (most := self._core.limits.procedure_bytes):
            message = f"content is larger than {most} bytes (the limit procedure_bytes)."
            raise GreenroomError("too_large", message, field="content")
        for index, id in enumerate(fields.get("includes", ())):
            if id == procedure.id or await self._find(reader, id) is None:
                raise invalid(
                    f"includes[{index}]", "includes must name other procedures that exist."
                )

    async def _grounds_to_withhold(
        self, reader: Reader, version: StoredVersion, before: StoredVersion | None
    ) -> str | None:
        where, off_loop = {"workspace_id": self._workspace_id}, self._core.knowledge.screeners.run
        if because := await off_loop(version.screened):
            return because
        if not (before and before.content == version.content):
            same = SQL.is_withheld_text(
                **where, match_key=await off_loop(match_key, version.content)
            )
            if await reader.value(same):
                return MATCHES_WITHHELD
        return (
            WITHHELD_BY_SETTING
            if await reader.value(MEMORIES.withholds_everything(**where))
            else None
        )

    async def _shown(self, reader: Reader, procedure: StoredProcedure) -> Procedure:
        version = await load_version(reader, procedure, procedure.shown_version)
        content = version.content_for(self._caller)
        return procedure.whole(version, content, await self._visible(reader, version))

    async def _visible(self, reader: Reader, version: StoredVersion) -> builtins.list[str]:
        return [id for id in dict.fromkeys(version.includes) if await self._find(reader, id)]

    async def _find(self, reader: Reader, id: str) -> StoredProcedure | None:
        for workspace_id in await self._workspace_ids():
            if (found := await load_procedure(reader, workspace_id, id)) and found.readable_by(
                self._caller
            ):
                return found
        return None

    async def _readable(self, reader: Reader, id: str) -> StoredProcedure:
        if (procedure := await self._find(reader, id)) is None:
            raise not_found("procedure")
        return procedure

    async def _changeable(self, reader: Reader, id: str) -> StoredProcedure:
        procedure = await self._readable(reader, id)
        if not procedure.changeable_by(self._caller):
            raise not_found("procedure")
        return procedure

    async def _withheld(self, workspace_ids: Sequence[str]) -> int:
        agent = (Writer.of(self._caller).agent or "") if self._caller.subject else None
        queries = (SQL.count_withheld(workspace_id=id, agent=agent) for id in workspace_ids)
        return sum([await self._core.database.value(query) for query in queries])
