"""Raising a counter. Counting itself is an operation, which a wave applies."""

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.records import CounterKey
from greenroom.runtime.transactions.datastores import Counter
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Database
from greenroom.storage.rows.counters import SQL
from greenroom.storage.rows.loading import load_rows
from greenroom.storage.rows.revisions import revision_query, writing_locks
from greenroom.storage.transactions.definitions import require_datastore


async def raise_counter(
    database: Database, admin: Caller, key: CounterKey, at_least: int
) -> Counter:
    """Under the datastore's lock, so a wave that read the old value is executed again."""
    workspace_id = admin.workspace_id
    async with database.transaction(writing_locks(workspace_id, key.datastore)) as transaction:
        await require_datastore(transaction, admin, key.datastore)
        value = (await load_rows(transaction, workspace_id, [key]))[key] or 0
        if value < at_least:
            # Without the counter's name, which like a record's key may be a person's.
            detail = {"datastore": key.datastore, "previous": value, "value": at_least}
            await transaction.execute(
                SQL.put(rows=[(workspace_id, key.datastore, key.name, at_least)]),
                revision_query(workspace_id, [key.datastore]),
                audit_query(admin, "counter.raised", detail),
            )
    return Counter(key.datastore, key.name, max(value, at_least))
