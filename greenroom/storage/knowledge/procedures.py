"""Reading and writing procedures. A write needs the workspace's knowledge lock."""

from collections.abc import Sequence

from msgspec.structs import asdict

from greenroom.runtime.documents import as_text
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion, Verdicts
from greenroom.runtime.knowledge.trust import match_key
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.knowledge.search.documents import (
    put_searchables,
    remove_searchables,
    unembedded,
)

PROCEDURES = Statements("knowledge/procedures")


async def load_procedure(reader: Reader, workspace_id: str, id: str) -> StoredProcedure | None:
    query = PROCEDURES.find(workspace_id=workspace_id, id=id, limit=1)
    return await reader.first(query, StoredProcedure)


async def load_procedures(
    reader: Reader, workspace_ids: Sequence[str], status: str, after: str | None, most: int
) -> list[StoredProcedure]:
    found: list[StoredProcedure] = []
    for workspace_id in workspace_ids:
        query = PROCEDURES.find(workspace_id=workspace_id, status=status, after=after, limit=most)
        found += await reader.all(query, StoredProcedure)
    return sorted(found, key=lambda procedure: procedure.id)[:most]


async def load_versions(
    reader: Reader, procedure: StoredProcedure, version: int | None = None
) -> list[StoredVersion]:
    where = {"workspace_id": procedure.workspace_id, "id": procedure.id, "version": version}
    return await reader.all(PROCEDURES.versions(**where), StoredVersion)


async def load_version(reader: Reader, procedure: StoredProcedure, version: int) -> StoredVersion:
    (found,) = await load_versions(reader, procedure, version)
    return found


async def save_procedure(
    transaction: Transaction, procedure: StoredProcedure, *versions: StoredVersion
) -> StoredProcedure:
    """Stores it with these new or judged versions, and keeps search in step with what is served."""
    where = {"workspace_id": procedure.workspace_id, "id": procedure.id}
    for version in versions:
        is_approved = version.verification == "verified"
        row = PROCEDURES.put_version(
            **where,
            version=version.version,
            verification=version.verification,
            withheld_text=match_key(version.content) if version.withheld_because else None,
            approved_visibility=procedure.visibility if is_approved else None,
            document=as_text(version),
        )
        await transaction.execute(row)
    verdicts = await transaction.rows(PROCEDURES.verdicts(**where))
    procedure = procedure.with_verdicts([Verdicts(*row) for row in verdicts])
    await transaction.execute(PROCEDURES.put(**asdict(procedure)))
    if procedure.served_version and procedure.status == "active":
        served = await load_version(transaction, procedure, procedure.served_version)
        # Procedures are few, so the next search makes the vector before it ranks.
        searchable = unembedded(procedure.searchable(served))
        await put_searchables(transaction, procedure.workspace_id, [searchable])
    else:
        await remove_searchables(transaction, procedure.workspace_id, [procedure.id])
    return procedure
