"""An account's workspaces."""

from typing import Unpack

from msgspec.structs import asdict, replace

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.accounts import Quota, Workspace, WorkspaceFields
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.fields import Label
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.accounts import ACCOUNTS as SQL
from greenroom.storage.access.accounts import (
    insert_workspace,
    require_workspace,
    workspace_named,
)
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Reader

MASTER = Needs("master")


class Workspaces(Service):
    @operation(MASTER)
    async def create(self, name: Label, *, search_quota_per_day: Quota | None = None) -> Workspace:
        """Creates a workspace."""
        async with self._core.database.transaction(self._lock) as transaction:
            await self._require_unused(transaction, name)
            return (
                await insert_workspace(transaction, self._caller, name, search_quota_per_day)
            ).public

    @operation(MASTER)
    async def update(self, workspace_id: str, **fields: Unpack[WorkspaceFields]) -> Workspace:
        """Changes the fields given."""
        async with self._core.database.transaction(self._lock) as transaction:
            before = await require_workspace(transaction, self._caller.account_id, workspace_id)
            workspace = replace(before.public, **fields)
            if workspace.name != before.name:
                await self._require_unused(transaction, workspace.name)
            await transaction.execute(
                SQL.update_workspace.picking(asdict(workspace)),
                audit_query(
                    before.entered_by(self._caller), "workspace.updated", {"fields": sorted(fields)}
                ),
            )
            return workspace

    @operation(MASTER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Workspace]:
        """Lists the account's workspaces, oldest first."""
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.find_workspaces(account_id=self._caller.account_id, after=after, limit=most),
                Workspace,
            ),
            lambda workspace: workspace.id,
            limit,
            cursor,
        )

    @property
    def _lock(self) -> dict[str, bool]:
        return {locks.account(self._caller.account_id): True, locks.ACCOUNTS: False}

    async def _require_unused(self, reader: Reader, name: str) -> None:
        if await workspace_named(reader, self._caller.account_id, name):
            message = "The account has a workspace of that name already."
            raise GreenroomError("already_exists", message, field="name")
