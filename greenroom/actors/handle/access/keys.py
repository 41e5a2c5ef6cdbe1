"""An account's workspace keys."""

from functools import partial
from typing import Unpack

from greenroom.actors.handle.access.workspaces import MASTER
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import Key, KeyFields, NewKey, rights_from
from greenroom.runtime.fields import Label
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.accounts import KEYS as SQL
from greenroom.storage.access.accounts import insert_key, require_key, require_workspace, revoke_key
from greenroom.storage.engine import locks
from greenroom.storage.paging import paged_rows
from greenroom.storage.rows.approvals import SQL as APPROVALS


class Keys(Service):
    @operation(MASTER)
    async def create(self, workspace_id: str, name: Label, **fields: Unpack[KeyFields]) -> NewKey:
        """Creates a workspace key. Its secret is shown only here."""
        rights = rights_from(fields)
        workspace = await require_workspace(
            self._core.database, self._caller.account_id, workspace_id
        )
        async with self._core.database.transaction(
            {locks.persons(workspace.id): False}
        ) as transaction:
            return await insert_key(transaction, workspace.entered_by(self._caller), name, rights)

    @operation(MASTER)
    async def list(
        self,
        workspace_id: str | None = None,
        *,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[Key]:
        """Lists workspace keys, revoked ones too, oldest first."""
        if workspace_id is not None:
            await require_workspace(self._core.database, self._caller.account_id, workspace_id)
        await self._core.credentials.uses.save()
        find = partial(SQL.find, account_id=self._caller.account_id, workspace_id=workspace_id)
        return await paged_rows(self._core.database, find, Key, lambda key: key.id, limit, cursor)

    @operation(MASTER)
    async def revoke(self, key_id: str) -> Key:
        """Revokes a key and its subject tokens, within a second in every server."""
        workspace_id = (await require_key(self._core.database, self._caller, key_id)).workspace_id
        names = (locks.account(self._caller.account_id), locks.approvals(workspace_id))
        async with self._core.credentials.revoking(dict.fromkeys(names, True)) as transaction:
            key = await revoke_key(transaction, self._caller, key_id)
            await transaction.execute(APPROVALS.cancel_if_revoked(rows=[(workspace_id, key_id)]))
            return key
