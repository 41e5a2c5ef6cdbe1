"""Keeping all the sealed values of a database under one key.

Whoever seals a value holds the lock `SECRETS` alone, and uses the key that the stored values have.
Whoever only writes back a sealed value that it has read shares that lock. A rotation takes it
alone, and encrypts every value anew in one transaction. So servers that have both the old key and
the new one notice nothing.
"""

from greenroom.runtime.access.accounts import StoredWorkspace
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.effects.secrets import KEY_VARIABLE, Key, Place, Secrets, no_key
from greenroom.runtime.effects.webhooks import SECRET_PREFIX, new_secret
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ids import new_token
from greenroom.storage.access.accounts import ACCOUNTS
from greenroom.storage.access.audit import audit_query
from greenroom.storage.effects.hooks import SQL as HOOKS
from greenroom.storage.effects.services import SQL as SERVICES
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database, Reader, Transaction
from greenroom.storage.engine.findings import Finding, problem
from greenroom.storage.engine.statements import Statements

SQL = Statements("effects/secrets")


async def key_in_use(reader: Reader, secrets: Secrets) -> Key | None:
    """The key of the stored secrets, or the server's first if there are none.

    It raises `unavailable` if the server lacks that key.
    """
    rows = await reader.rows(SQL.sealed(limit=1))
    return secrets.key_of(rows[0]["sealed"]) if rows else secrets.first_key


async def rotate_key(database: Database, secrets: Secrets) -> int:
    """Seals every value under the first key. Returns how many were under another, or none."""
    if (key := secrets.first_key) is None:
        raise no_key(None)
    reseal = {"service": SQL.reseal_service, "hook": SQL.reseal_hook, "webhook": SQL.reseal_webhook}
    async with database.transaction({locks.SECRETS: True}) as transaction:
        is_new_key = await key_in_use(transaction, secrets) is not key
        sealed = await _sealed(transaction) if is_new_key else []
        stored = [*sealed, *await _unsealed(transaction)]
        for place, old in stored:
            new = key.seal(
                place, old if old.startswith(SECRET_PREFIX) else secrets.open(place, old)
            )
            where = {"workspace_id": place.workspace_id, "name": place.name}
            await transaction.execute(reseal[place.kind](**where, old=old, new=new))
        await _audit(transaction, "secrets.rotated", stored)
    return len(stored)


async def discard_secrets(database: Database, secrets: Secrets) -> list[Place]:
    """For a key that is lost. Deletes the services and hooks that have secrets, and disables such
    webhooks, which keep their backlog."""
    async with database.transaction({locks.SECRETS: True}) as transaction:
        stored = await _sealed(transaction)
        if any(secrets.can_open(sealed) for _, sealed in stored):
            raise invalid(None, f"{KEY_VARIABLE} opens the secrets, so nothing was discarded.")
        places = sorted({place for place, _ in stored})
        for workspace_id, kind, name in places:
            where = {"workspace_id": workspace_id, "name": name}
            if kind == "webhook":
                query = SQL.discard_webhook(**where, stamp=new_token(), secret=new_secret())
            else:
                query = (SERVICES if kind == "service" else HOOKS).delete(**where)
            await transaction.execute(query)
        await _audit(transaction, "secrets.discarded", stored)
    return places


async def about_secrets(snapshot: Transaction, secrets: Secrets) -> Finding:
    """For `greenroom check`, which may look at a database that has not been migrated yet."""
    can_seal = "hooks" in await snapshot.connection.names()
    stored = await _sealed(snapshot) if can_seal else []
    try:
        key = await key_in_use(snapshot, secrets) if stored else secrets.first_key
    except GreenroomError as error:
        return problem("secrets", error)
    for place, sealed in stored:
        try:
            secrets.open(place, sealed)
        except GreenroomError:
            text = f"that of the {place.kind} {place.workspace_id}/{place.name} is damaged"
            return Finding("secrets", text, "warning", "Deploy its project again.")
    if key is not secrets.first_key:
        cure = "Once every server has both keys, run `greenroom secret-key rotate`."
        return Finding("secrets", f"{len(stored)} stored, under an older key", "warning", cure)
    if key and can_seal and await _unsealed(snapshot):
        cure = "Once every server has the key, run `greenroom secret-key rotate`."
        return Finding("secrets", "a webhook's signing secret is not encrypted", "warning", cure)
    if not stored:
        has_key = "is set" if key else "is needed before a deploy brings one"
        return Finding("secrets", f"none is encrypted, and {KEY_VARIABLE} {has_key}")
    return Finding("secrets", f"{len(stored)} stored, which {KEY_VARIABLE} opens")


async def _sealed(reader: Reader) -> list[tuple[Place, str]]:
    return [(Place(*place), sealed) for *place, sealed in await reader.rows(SQL.sealed())]


async def _unsealed(reader: Reader) -> list[tuple[Place, str]]:
    return [(Place(*place), secret) for *place, secret in await reader.rows(SQL.unsealed())]


async def _audit(transaction: Transaction, event: str, stored: list[tuple[Place, str]]) -> None:
    for workspace_id in sorted({place.workspace_id for place, _ in stored}):
        found = await transaction.all(ACCOUNTS.find_workspaces(id=workspace_id), StoredWorkspace)
        for workspace in found:
            operator = workspace.entered_by(Caller(workspace.account_id, "master"))
            await transaction.execute(audit_query(operator, event, {}))
