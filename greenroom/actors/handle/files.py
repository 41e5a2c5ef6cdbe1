"""Uploaded files: the way to register a module that is too large for a JSON body."""

import hashlib

from msgspec.structs import asdict

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.fields import Label
from greenroom.runtime.ids import new_id, now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.transactions.functions import File
from greenroom.storage.engine.statements import Statements

SQL = Statements("transactions/files")

# Files belong to the whole workspace, so a visitor has no business with them.
READER = Needs("reader", "files", no_persons=True)
MEMBER = Needs("member", "files", no_persons=True)


class Files(Service):
    @operation(MEMBER)
    async def create(self, file: bytes, filename: Label = "upload") -> File:
        """Stores a file."""
        if len(file) > (limit := self._core.limits.file_bytes):
            message = f"The file is larger than {limit} bytes (the limit file_bytes)."
            raise GreenroomError("too_large", message, field="file")
        sha256 = await self._core.checkers.run(lambda: hashlib.sha256(file).hexdigest())
        stored = File(new_id("file"), filename, len(file), sha256, now_ms())
        async with self._core.database.transaction() as transaction:
            await transaction.execute(
                SQL.insert(workspace_id=self._workspace_id, content=file, **asdict(stored)),
                self._audit("file.created", {"file_id": stored.id, "size_bytes": len(file)}),
            )
        return stored

    @operation(READER)
    async def get(self, id: str) -> File:
        """Describes a file."""
        query = SQL.find(workspace_id=self._workspace_id, id=id, limit=1)
        if (file := await self._core.database.first(query, File)) is None:
            raise not_found("file")
        return file

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[File]:
        """Lists files, oldest first."""
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.find(workspace_id=self._workspace_id, after=after, limit=most), File
            ),
            lambda file: file.id,
            limit,
            cursor,
        )

    @operation(MEMBER)
    async def delete(self, id: str) -> None:
        """Deletes a file. Versions that were made from it stay whole."""
        async with self._core.database.transaction() as transaction:
            if not await transaction.value(SQL.delete(workspace_id=self._workspace_id, id=id)):
                raise not_found("file")
            await transaction.execute(self._audit("file.deleted", {"file_id": id}))
