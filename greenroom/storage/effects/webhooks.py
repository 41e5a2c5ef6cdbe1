"""Storing webhooks.

Whoever changes one holds the workspace's catalog lock alone, and replaces the webhook's stamp. Its
worker reads without a lock, and writes only if the stamp still stands: see `deliveries.py`.
"""

from msgspec.structs import asdict

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.members import StoredMember
from greenroom.runtime.documents import as_text
from greenroom.runtime.effects.webhooks import StoredWebhook
from greenroom.runtime.errors import not_found
from greenroom.runtime.ids import new_token
from greenroom.storage.access.audit import audit_query
from greenroom.storage.effects.events import Stream
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Locks, Reader, Transaction
from greenroom.storage.engine.statements import Query, Statements

SQL = Statements("effects/webhooks")


def changing_locks(workspace_id: str, *, seals: bool = False) -> Locks:
    return {locks.catalog(workspace_id): True, locks.SECRETS: seals}


def stream_of(webhook: StoredWebhook) -> Stream:
    return Stream(webhook.workspace_id, webhook.datastore)


async def find_webhook(reader: Reader, workspace_id: str, name: str) -> StoredWebhook | None:
    return await reader.first(SQL.find(workspace_id=workspace_id, name=name), StoredWebhook)


async def require_webhook(reader: Reader, workspace_id: str, name: str) -> StoredWebhook:
    if (webhook := await find_webhook(reader, workspace_id, name)) is None:
        raise not_found("webhook")
    return webhook


def webhook_query(webhook: StoredWebhook) -> Query:
    fields = asdict(webhook) | {"paused_until": webhook.paused_until or 0}
    return SQL.put.picking(fields, types=as_text(webhook.types), stamp=new_token())


async def delete_webhooks(transaction: Transaction, admin: Caller, **which: str) -> int:
    """By `name` or by `datastore`. Their deliveries stay until the events go, and show nowhere."""
    deleted = await transaction.rows(SQL.delete(workspace_id=admin.workspace_id, **which))
    for (name,) in deleted:
        await transaction.execute(audit_query(admin, "webhook.deleted", {"name": name}))
    return len(deleted)


async def disable_webhooks_of(
    transaction: Transaction, owner: Caller, admin: StoredMember, now: int
) -> None:
    """For a member who ceases to be an admin, and may have aimed webhooks at a host of their own.

    The audit says who set each URL. Those webhooks keep their backlog.
    """
    workspace_id = owner.workspace_id
    for webhook in await transaction.all(SQL.find(workspace_id=workspace_id), StoredWebhook):
        where = {"workspace_id": workspace_id, "name": webhook.name}
        named = f'"name":{as_text(webhook.name)}'
        setter = await transaction.value(SQL.url_set_by(workspace_id=workspace_id, name=named))
        if setter == admin.email:
            reason = f"Its URL was set by {admin.email}, who is no longer an admin."
        elif setter is None and webhook.updated_at >= admin.created_at:
            reason = f"Its URL may have been set by {admin.email}, who is no longer an admin."
        else:
            continue
        await transaction.execute(
            SQL.stop(**where, stamp=new_token(), reason=reason, now=now),
            audit_query(owner, "webhook.disabled", {"name": webhook.name, "reason": reason}),
        )
