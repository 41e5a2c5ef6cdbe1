"""Uploaded files: the way to register a module that is too large for a JSON body."""

from functools import partial

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.fields import Label
from greenroom.runtime.ids import new_id, now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.transactions.functions import File, check_file_size, describe_file
from greenroom.storage.paging import paged_rows
from greenroom.storage.transactions.files import FILES, delete_file, insert_file, require_file

# Files belong to the whole workspace, so a visitor has no business with them.
READER = Needs("reader", "files", no_persons=True)
MEMBER = Needs("member", "files", no_persons=True)


class Files(Service):
    @operation(MEMBER)
    async def create(self, file: bytes, filename: Label = "upload") -> File:
        """Stores a file."""
        check_file_size(file, self._core.limits)
        stored = await self._core.checkers.run(
            describe_file, file, filename, new_id("file"), now_ms()
        )
        async with self._core.database.transaction() as transaction:
            await insert_file(transaction, self._caller, stored, file)
        return stored

    @operation(READER)
    async def get(self, id: str) -> File:
        """Describes a file."""
        return await require_file(self._core.database, self._workspace_id, id)

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[File]:
        """Lists files, oldest first."""
        find = partial(FILES.find, workspace_id=self._workspace_id)
        return await paged_rows(self._core.database, find, File, lambda f: f.id, limit, cursor)

    @operation(MEMBER)
    async def delete(self, id: str) -> None:
        """Deletes a file. Versions that were made from it stay whole."""
        async with self._core.database.transaction() as transaction:
            await delete_file(transaction, self._caller, id)
