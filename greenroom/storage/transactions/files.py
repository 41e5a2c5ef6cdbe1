"""Uploaded files as rows."""

from msgspec.structs import asdict

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import not_found
from greenroom.runtime.transactions.functions import File
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements

FILES = Statements("transactions/files")


async def insert_file(transaction: Transaction, caller: Caller, file: File, content: bytes) -> None:
    await transaction.execute(
        FILES.insert(workspace_id=caller.workspace_id, content=content, **asdict(file)),
        audit_query(caller, "file.created", {"file_id": file.id, "size_bytes": file.size_bytes}),
    )


async def require_file(reader: Reader, workspace_id: str, id: str) -> File:
    file = await reader.first(FILES.find(workspace_id=workspace_id, id=id, limit=1), File)
    if file is None:
        raise not_found("file")
    return file


async def delete_file(transaction: Transaction, caller: Caller, id: str) -> None:
    if not await transaction.value(FILES.delete(workspace_id=caller.workspace_id, id=id)):
        raise not_found("file")
    await transaction.execute(audit_query(caller, "file.deleted", {"file_id": id}))
