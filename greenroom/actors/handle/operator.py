"""What only the holder of the runtime can do. No route leads here."""

import secrets

from msgspec.structs import asdict

from greenroom.actors.handle.accounts import ANYONE, PASSWORDS, StoredAccount, require_new_email
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.accounts import ADMIN_RIGHTS, Email, FirstKeys
from greenroom.runtime.callers import Caller
from greenroom.runtime.fields import Label
from greenroom.runtime.ids import new_id, now_ms
from greenroom.storage import locks
from greenroom.storage.accounts import ACCOUNTS as SQL
from greenroom.storage.accounts import (
    insert_key,
    insert_workspace,
    replace_master_key,
    workspace_named,
)
from greenroom.storage.database import Reader, Transaction


class Operator(Service):
    """The operator's account is that of the first `init`, which may come after its workspaces."""

    @operation(ANYONE)
    async def init(self, email: Email) -> FirstKeys:
        password = secrets.token_urlsafe(18)
        password_hash = await self._core.hashers.run(PASSWORDS.hash, password)
        async with self._core.database.transaction({locks.ACCOUNTS: True}) as transaction:
            await require_new_email(transaction, email)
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
            account = await _operator_account(transaction)
            await _save(transaction, account, is_operator=True)
            return await _enter(transaction, account.id, name)


async def _operator_account(reader: Reader) -> StoredAccount:
    found = await reader.first(SQL.find(is_operator=True), StoredAccount)
    return found or StoredAccount(new_id("acct"), None, None)


async def _save(transaction: Transaction, account: StoredAccount, is_operator: bool) -> None:
    await transaction.execute(
        SQL.put(**asdict(account), is_operator=is_operator, created_at=now_ms())
    )


async def _enter(transaction: Transaction, account_id: str, name: str) -> Caller:
    owner = Caller(account_id, "master")
    workspace = await workspace_named(transaction, account_id, name)
    return (workspace or await insert_workspace(transaction, owner, name)).entered_by(owner)
