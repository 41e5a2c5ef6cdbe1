"""Loading a wave's facts and writing its changes, each in one round trip."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.access.audit import Trail
from greenroom.runtime.transactions.waves.read_set import (
    CounterKey,
    DefinitionKey,
    ErasureKey,
    Fact,
    Facts,
    Receipt,
    ReceiptKey,
    RecordKey,
    StoredRecord,
)
from greenroom.storage.access.audit import trail_queries
from greenroom.storage.engine.database import Reader, Row, Transaction
from greenroom.storage.engine.statements import Statements

SQL = Statements("transactions/read_set")

_PARAMETERS = {
    RecordKey: "records",
    CounterKey: "counters",
    ReceiptKey: "receipts",
    DefinitionKey: "definitions",
    ErasureKey: "erasures",
}


async def load_facts(reader: Reader, workspace_id: str, wanted: Iterable[Fact]) -> Facts:
    """One statement, so the facts stood together."""
    facts: Facts = dict.fromkeys(wanted)
    keys = list(facts)
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _PARAMETERS.values()}
    for place, key in enumerate(keys):
        rows[_PARAMETERS[type(key)]].append((place, workspace_id, *astuple(key)))
    if keys:
        statement = SQL.load_records if len(rows["records"]) == len(keys) else SQL.load
        for row in await reader.rows(statement(**rows)):
            key = keys[row[0]]
            facts[key] = _value(key, row)
    return facts


def _value(key: Fact, row: Row) -> Any:
    _, text, number, document, created_at, updated_at = row
    match key:
        case RecordKey():
            return StoredRecord(text, number, document, created_at, updated_at)
        case ReceiptKey():
            return Receipt(text, document, number)
        case DefinitionKey():
            return text
        case CounterKey() | ErasureKey():
            return number


async def write_changes(
    transaction: Transaction, workspace_id: str, before: Facts, changes: Facts, trail: Trail
) -> None:
    records, deletions, counters, receipts, expired = [], [], [], [], []
    for key, value in changes.items():
        identity = (workspace_id, *astuple(key))
        if value is None:
            deletions.append(identity)
        elif isinstance(key, RecordKey):
            records.append(identity + astuple(value))
        elif isinstance(key, CounterKey):
            counters.append((*identity, value))
        else:
            receipts.append(identity + astuple(value))
            if before[key]:
                expired.append((*identity, before[key].expires_at))
    if expired:
        await transaction.execute(SQL.delete_receipts(rows=expired))
    steps = (
        (SQL.put_records, records),
        (SQL.delete_records, deletions),
        (SQL.put_counters, counters),
        # Sorted, so that two waves with the same idempotency keys collide and do not deadlock.
        (SQL.insert_receipts, sorted(receipts)),
    )
    await transaction.execute(
        *(statement(rows=rows) for statement, rows in steps if rows), *trail_queries(trail)
    )
