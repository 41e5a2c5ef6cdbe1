"""An account's workspace keys."""

from typing import Unpack

from msgspec.structs import replace

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.actors.handle.workspaces import MASTER
from greenroom.runtime.access.accounts import Key, KeyFields, NewKey, rights_from
from greenroom.runtime.errors import not_found
from greenroom.runtime.fields import Label
from greenroom.runtime.ids import now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.accounts import KEYS as SQL
from greenroom.storage.access.accounts import insert_key, require_workspace
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine import locks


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
        where = {"account_id": self._caller.account_id, "workspace_id": workspace_id}
        if workspace_id is not None:
            await require_workspace(self._core.database, self._caller.account_id, workspace_id)
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.find(**where, after=after, limit=most), Key
            ),
            lambda key: key.id,
            limit,
            cursor,
        )

    @operation(MASTER)
    async def revoke(self, key_id: str) -> Key:
        """Revokes a key and its subject tokens, within a second in every server."""
        account_id = self._caller.account_id
        async with self._revoking({locks.account(account_id): True}) as transaction:
            key = await transaction.first(SQL.find(account_id=account_id, id=key_id, limit=1), Key)
            if key is None:
                raise not_found("key")
            if key.revoked_at is None:
                key = replace(key, revoked_at=now_ms())
                workspace = await require_workspace(transaction, account_id, key.workspace_id)
                await transaction.execute(
                    SQL.revoke(id=key_id, now=key.revoked_at),
                    audit_query(
                        workspace.entered_by(self._caller), "key.revoked", {"key_id": key_id}
                    ),
                )
            return key
