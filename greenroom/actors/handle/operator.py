"""What only the holder of the runtime can do. No route leads here."""

import secrets
from collections.abc import AsyncIterable

from msgspec.structs import asdict

from greenroom.actors.export.transfer import load_export, open_export
from greenroom.actors.handle.accounts import ANYONE, StoredAccount, require_new_email
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import ADMIN_RIGHTS, Email, FirstKeys, StoredWorkspace
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.export.lines import Transfer
from greenroom.runtime.fields import Label
from greenroom.runtime.ids import new_id, now_ms
from greenroom.storage.access.accounts import ACCOUNTS as SQL
from greenroom.storage.access.accounts import (
    insert_key,
    insert_workspace,
    replace_master_key,
    workspace_named,
)
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.export.writing import Send

LISTED_WORKSPACES = 10  # In the answer to a wrong name.


class Operator(Service):
    """The operator's account is that of the first `init`, which may come after its workspaces."""

    @operation(ANYONE)
    async def init(self, email: Email) -> FirstKeys:
        password = secrets.token_urlsafe(18)
        password_hash = await self._core.hashers.run(
            self._core.environment.access.passwords.hash, password
        )
        async with self._core.database.transaction({locks.ACCOUNTS: True}) as transaction:
            await require_new_email(
                transaction, email, "Log in to make more keys, or give another."
            )
            account = await _operator_account(transaction)
            if account.email is not None:
                account.id = new_id("acct")
            await _save(
                transaction, StoredAccount(account.id, email, password_hash), account.email is None
            )
            admin = await _enter(transaction, account.id, "default")
            master_key = await replace_master_key(transaction, Caller(account.id, "master"))
            api_key = await insert_key(transaction, admin, "admin", ADMIN_RIGHTS)
        return FirstKeys(email, password, admin.workspace_id, master_key, api_key.secret)

    @operation(ANYONE)
    async def workspace(self, name: Label) -> Caller:
        account = await _operator_account(self._core.database)
        if workspace := await workspace_named(self._core.database, account.id, name):
            return workspace.entered_by(Caller(account.id, "master"))
        async with self._core.database.transaction({locks.ACCOUNTS: True}) as transaction:
            return await _enter_own(transaction, name)

    async def export(self, workspace: str, send: Send) -> Transfer:
        if (admin := await self._existing(workspace)) is None:
            raise await self._unknown(workspace)
        async with open_export(self._core, admin, everything=True) as write:
            return await write(send)

    async def load(
        self, workspace: str, pieces: AsyncIterable[bytes], *, keep_approvals: bool
    ) -> Transfer:
        """A new workspace is made in the same transaction, so a bad file leaves no trace."""
        if admin := await self._existing(workspace):
            names = [locks.catalog(admin.workspace_id), locks.knowledge(admin.workspace_id)]
        elif workspace.startswith("ws_") or await self._has_only_sign_ups():
            raise await self._unknown(workspace)
        else:
            names = [locks.ACCOUNTS]
        async with self._core.database.transaction(dict.fromkeys(names, True)) as transaction:
            if admin is None:
                if await self._existing(workspace):  # Others can reach it, and it is not locked.
                    raise GreenroomError("conflict", "The workspace was just made. Try again.")
                admin = await _enter_own(transaction, workspace)
            return await load_export(
                self._core, transaction, admin, pieces, keep_approvals=keep_approvals
            )

    @operation(ANYONE)
    async def _existing(self, workspace: Label) -> Caller | None:
        """The admin of the workspace with this id, or else of the operator's with this name."""
        database = self._core.database
        found = await database.first(SQL.find_workspaces(id=workspace), StoredWorkspace)
        if found is None:
            account = await _operator_account(database)
            found = await workspace_named(database, account.id, workspace)
        return found.entered_by(Caller(found.account_id, "master")) if found else None

    async def _has_only_sign_ups(self) -> bool:
        """A new workspace would then be in an account that nobody is looking at."""
        database = self._core.database
        has_operator = await database.value(SQL.find(is_operator=True))
        return not has_operator and bool(await database.value(SQL.any()))

    async def _unknown(self, workspace: str) -> GreenroomError:
        query = SQL.find_workspaces(limit=LISTED_WORKSPACES + 1)
        known = [
            f"{w.id} ({w.name!r})" for w in await self._core.database.all(query, StoredWorkspace)
        ]
        listed = ", ".join(known[:LISTED_WORKSPACES] + ["…"] * len(known[LISTED_WORKSPACES:]))
        advice = f"Name one by its id: {listed}" if known else "The database has none at all"
        message = f"The operator has no workspace {workspace!r}. {advice}."
        return GreenroomError("not_found", message, field="workspace")


async def _operator_account(reader: Reader) -> StoredAccount:
    found = await reader.first(SQL.find(is_operator=True), StoredAccount)
    return found or StoredAccount(new_id("acct"), None, None)


async def _save(transaction: Transaction, account: StoredAccount, is_operator: bool) -> None:
    await transaction.execute(
        SQL.put(**asdict(account), is_operator=is_operator, created_at=now_ms())
    )


async def _enter_own(transaction: Transaction, name: str) -> Caller:
    account = await _operator_account(transaction)
    await _save(transaction, account, is_operator=True)
    return await _enter(transaction, account.id, name)


async def _enter(transaction: Transaction, account_id: str, name: str) -> Caller:
    owner = Caller(account_id, "master")
    workspace = await workspace_named(transaction, account_id, name)
    return (workspace or await insert_workspace(transaction, owner, name)).entered_by(owner)
