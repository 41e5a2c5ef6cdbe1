"""Counting what a webhook has yet to deliver."""

from collections.abc import Callable

from greenroom.runtime.effects.losses import Tally
from greenroom.runtime.effects.webhooks import StoredWebhook
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Statements

SQL = Statements("effects/pending")


async def count_deliveries(
    reader: Reader, webhook: StoredWebhook, most: int, *, only: Callable[[str], bool] | None = None
) -> Tally:
    """It looks at `most` begun deliveries and as many later events.

    With `only` it counts just the later events, of the types for which that is true.
    """
    query = SQL.deliveries(
        workspace_id=webhook.workspace_id,
        datastore=webhook.datastore,
        name=webhook.name,
        id=webhook.id,
        limit=most,
    )
    later = {row[0]: row[1] for row in await reader.rows(query)}
    begun = later.pop("")
    if only:
        begun = 0
    counts = only or webhook.wants
    total = begun + sum(number for type, number in later.items() if counts(type))
    return Tally(total, is_exact=max(begun, sum(later.values())) < most)
