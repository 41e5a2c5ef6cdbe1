"""Workspaces and keys, as sign-up, `init` and the master key's routes all make them."""

import secrets

from msgspec.structs import asdict

from greenroom.runtime.access.accounts import (
    KEY_PREFIX,
    MASTER_RIGHTS,
    Key,
    NewKey,
    Rights,
    StoredWorkspace,
    hash_of,
    new_secret,
)
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import ErasureKey
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import not_found
from greenroom.runtime.ids import new_id, now_ms, now_us
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements

ACCOUNTS = Statements("access/accounts")
KEYS = Statements("access/keys")


async def workspaces_of(reader: Reader, account_id: str) -> list[StoredWorkspace]:
    return await reader.all(ACCOUNTS.find_workspaces(account_id=account_id), StoredWorkspace)


async def workspace_named(reader: Reader, account_id: str, name: str) -> StoredWorkspace | None:
    query = ACCOUNTS.find_workspaces(account_id=account_id, name=name)
    return await reader.first(query, StoredWorkspace)


async def require_workspace(reader: Reader, account_id: str | None, id: str) -> StoredWorkspace:
    query = ACCOUNTS.find_workspaces(account_id=account_id, id=id)
    if (workspace := await reader.first(query, StoredWorkspace)) is None:
        raise not_found("workspace")
    return workspace


async def insert_workspace(
    transaction: Transaction, owner: Caller, name: str, quota: int | None = None
) -> StoredWorkspace:
    workspace = StoredWorkspace(
        new_id("ws"), name, quota, now_ms(), owner.account_id, secrets.token_bytes(32)
    )
    await transaction.execute(
        ACCOUNTS.insert_workspace(**asdict(workspace)),
        audit_query(workspace.entered_by(owner), "workspace.created", {}),
    )
    return workspace


async def insert_key(transaction: Transaction, admin: Caller, name: str, rights: Rights) -> NewKey:
    key = Key(
        **asdict(rights),
        id=new_id("key"),
        workspace_id=admin.workspace_id,
        name=name,
        created_at=now_ms(),
        revoked_at=None,
    )
    secret = new_secret(KEY_PREFIX)
    await _insert(transaction, admin, key.id, name, rights, secret)
    detail = {"key_id": key.id, "role": key.role}
    await transaction.execute(audit_query(admin, "key.created", detail))
    return NewKey(key, secret)


async def replace_master_key(transaction: Transaction, owner: Caller) -> str:
    """The caller announces the revocation of the previous one."""
    key_id, secret = new_id("key"), new_secret(KEY_PREFIX)
    previous = await transaction.value(
        KEYS.revoke_master(account_id=owner.account_id, now=now_ms())
    )
    await _insert(transaction, owner, key_id, "master", MASTER_RIGHTS, secret)
    for workspace in await workspaces_of(transaction, owner.account_id):
        admin = workspace.entered_by(owner)
        await transaction.execute(
            *([audit_query(admin, "key.revoked", {"key_id": previous})] if previous else []),
            audit_query(admin, "key.created", {"key_id": key_id, "role": "master"}),
        )
    return secret


async def issue_time_us(reader: Reader, issuer: Caller, person: str | None) -> int:
    """Now, but later than the person's last erasure even if this server's clock is behind."""
    if person is None:
        return now_us()
    return max(now_us(), await erased_at_us(reader, issuer, person) + 1)


async def erased_at_us(reader: Reader, caller: Caller, person: str) -> int:
    """When the person was last erased from the caller's workspace, or 0."""
    mark = asdict(ErasureKey.of(caller, person))
    return await reader.value(KEYS.erased_at(workspace_id=caller.workspace_id, **mark)) or 0


async def _insert(
    transaction: Transaction, issuer: Caller, id: str, name: str, rights: Rights, secret: str
) -> None:
    subject = rights.subject
    person = subject["id"] if subject and subject["type"] == "user" else None
    row = KEYS.insert(
        id=id,
        account_id=issuer.account_id,
        workspace_id=issuer.workspace_id or None,
        secret_hash=hash_of(secret),
        name=name,
        person=person,
        rights=as_text(rights),
        issued_at_us=await issue_time_us(transaction, issuer, person),
        created_at=now_ms(),
    )
    await transaction.execute(row)
