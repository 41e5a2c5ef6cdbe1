"""Loading a wave's read set and writing its changes, each in one round trip."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.access.audit import AuditBuffer
from greenroom.runtime.access.context import AnswerKey, ErasureKey, StoredAnswer
from greenroom.runtime.transactions.waves.read_set import (
    CounterKey,
    DefinitionKey,
    ReadKey,
    ReadSet,
    RecordKey,
    StoredRecord,
    WriteSet,
)
from greenroom.storage.access.answers import save_answers
from greenroom.storage.access.audit import audit_queries
from greenroom.storage.engine.database import Reader, Row, Transaction
from greenroom.storage.engine.statements import Statements

SQL = Statements("transactions/read_set")

_PARAMETERS = {
    RecordKey: "records",
    CounterKey: "counters",
    AnswerKey: "answers",
    DefinitionKey: "definitions",
    ErasureKey: "erasures",
}


async def load_read_set(reader: Reader, workspace_id: str, wanted: Iterable[ReadKey]) -> ReadSet:
    """One statement, so the values stood together."""
    read_set: ReadSet = dict.fromkeys(wanted)
    keys = list(read_set)
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _PARAMETERS.values()}
    for place, key in enumerate(keys):
        rows[_PARAMETERS[type(key)]].append((place, workspace_id, *astuple(key)))
    if keys:
        only_records = len(rows["records"]) == len(keys)
        query = SQL.load_records(records=rows["records"]) if only_records else SQL.load(**rows)
        for row in await reader.rows(query):
            key = keys[row[0]]
            read_set[key] = _value(key, row)
    return read_set


def _value(key: ReadKey, row: Row) -> Any:
    _, text, number, document, created_at, updated_at = row
    match key:
        case RecordKey():
            return StoredRecord(text, number, document, created_at, updated_at)
        case AnswerKey():
            return StoredAnswer(text, document, number)
        case DefinitionKey():
            return text
        case CounterKey() | ErasureKey():
            return number


async def write_changes(
    transaction: Transaction,
    workspace_id: str,
    before: ReadSet,
    changes: WriteSet,
    audit: AuditBuffer,
) -> None:
    records, deletions, counters, answers = [], [], [], {}
    for key, value in changes.items():
        identity = (workspace_id, *astuple(key))
        if isinstance(key, AnswerKey):
            answers[key] = value
        elif isinstance(key, CounterKey):
            counters.append((*identity, value))
        elif value is None:
            deletions.append(identity)
        else:
            records.append(identity + astuple(value))
    steps = (
        (SQL.put_records, records),
        (SQL.delete_records, deletions),
        (SQL.put_counters, counters),
    )
    queries = [statement(rows=rows) for statement, rows in steps if rows]
    await save_answers(transaction, workspace_id, answers, before, *queries, *audit_queries(audit))
