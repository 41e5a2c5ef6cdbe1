"""Removing old events, with their deliveries.

Only a datastore's oldest events ever go, so those that are kept have no gap even if the servers'
clocks differ. What a webhook has missed is counted now, since later the types are unknown.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from greenroom.runtime.effects.webhooks import StoredWebhook
from greenroom.storage.effects.deliveries import SQL as DELIVERIES
from greenroom.storage.effects.events import SQL as EVENTS
from greenroom.storage.effects.events import Head, Stream, read_heads
from greenroom.storage.effects.webhooks import SQL as WEBHOOKS
from greenroom.storage.effects.webhooks import changing_locks, webhook_query
from greenroom.storage.engine.database import Database, Transaction
from greenroom.storage.engine.steps import Steps


async def expire_events(database: Database, before: int, most_rows: int) -> None:
    for row in await database.rows(EVENTS.expiring(before=before)):
        stream, steps, after = Stream(*row), Steps(database, most_rows), 0
        while True:
            async with steps.next(changing_locks(stream.workspace_id)) as transaction:
                heads = await read_heads(transaction, stream, after, steps.rows)
                if not (old := [*takewhile(lambda head: head.at < before, heads)]):
                    break
                await _remove(transaction, stream, old)
            after = old[-1].sequence


async def _remove(transaction: Transaction, stream: Stream, old: Sequence[Head]) -> None:
    span = stream._asdict() | {"first": old[0].sequence, "last": old[-1].sequence}
    await transaction.execute(EVENTS.delete(**span))
    removed = await transaction.rows(DELIVERIES.delete(**span))
    pending = Counter(webhook_id for webhook_id, status in removed if status == "pending")
    for webhook in await transaction.all(WEBHOOKS.find(**stream._asdict()), StoredWebhook):
        unread = Counter(head.type for head in old if head.sequence > webhook.position)
        if unread or pending[webhook.id]:
            missed = pending[webhook.id] + sum(n for t, n in unread.items() if webhook.wants(t))
            position = max(webhook.position, old[-1].sequence)
            moved = replace(webhook, missed=webhook.missed + missed, position=position)
            await transaction.execute(webhook_query(moved))
