"""What only the holder of the runtime can do. No route leads here."""

from collections.abc import AsyncIterable

from greenroom.actors.access.operator import (
    enter_workspace,
    find_admin,
    import_transaction,
    init_account,
    unknown_workspace,
)
from greenroom.actors.export.transfer import load_export, open_export, prepare_for
from greenroom.actors.handle.access.accounts import ANYONE, logins_of
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import Email, FirstKeys
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.export.lines import Transfer
from greenroom.runtime.fields import Label
from greenroom.storage.export.writing import Send


class Operator(Service):
    @operation(ANYONE)
    async def init(self, email: Email) -> FirstKeys:
        return await init_account(self._core.database, logins_of(self._core), email)

    @operation(ANYONE)
    async def reset_password(self, email: Email) -> str:
        return await logins_of(self._core).reset_password(email)

    @operation(ANYONE)
    async def workspace(self, name: Label) -> Caller:
        return await enter_workspace(self._core.database, name)

    async def export(self, workspace: str, send: Send) -> Transfer:
        if (admin := await self._existing(workspace)) is None:
            raise await unknown_workspace(self._core.database, workspace)
        async with open_export(self._core, admin, everything=True) as write:
            return await write(send)

    async def load(
        self,
        workspace: str,
        pieces: AsyncIterable[bytes],
        *,
        keep_approvals: bool,
        without_timers: bool,
    ) -> Transfer:
        """A new workspace is made in the same transaction, so a bad file leaves no trace."""
        found = await self._existing(workspace)
        if found:
            await self._core.cleaner.finish_all(found.workspace_id)
        pieces = await prepare_for(self._core, pieces)
        async with import_transaction(self._core.database, workspace, found) as (
            transaction,
            admin,
        ):
            return await load_export(
                self._core,
                transaction,
                admin,
                pieces,
                keep_approvals=keep_approvals,
                without_timers=without_timers,
            )

    @operation(ANYONE)
    async def _existing(self, workspace: Label) -> Caller | None:
        return await find_admin(self._core.database, workspace)
