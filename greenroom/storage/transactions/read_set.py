"""Loading what a wave reads, in one round trip."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.access.context import AnswerKey, ErasureKey, StoredAnswer
from greenroom.runtime.effects.approvals import ApprovalKey
from greenroom.runtime.effects.schedules import BacklogKey, ScheduleKey, ScheduleState
from greenroom.runtime.engine.keys import ReadKey, ReadSet
from greenroom.runtime.keys import DefinitionKey, RevisionKey
from greenroom.runtime.records import CounterKey, RecordKey, StoredRecord
from greenroom.storage.effects import approvals
from greenroom.storage.engine.database import Reader, Row
from greenroom.storage.engine.statements import Query, Statements

SQL = Statements("transactions/read_set")

# For each kind of key, the parameter that lists them, here and in the check of a commit.
PARAMETERS = {
    RecordKey: "records",
    CounterKey: "counters",
    AnswerKey: "answers",
    ApprovalKey: "approvals",
    DefinitionKey: "definitions",
    ErasureKey: "erasures",
    RevisionKey: "revisions",
    ScheduleKey: "schedules",
    BacklogKey: "backlogs",
}


async def load_read_set(reader: Reader, workspace_id: str, wanted: Iterable[ReadKey]) -> ReadSet:
    """One statement, so the values stood together."""
    read_set: ReadSet = dict.fromkeys(wanted)
    keys = list(read_set)
    if keys:
        for row in await reader.rows(load_query(workspace_id, keys)):
            key = keys[row[0]]
            read_set[key] = value_in(key, row)
    return read_set


def load_query(workspace_id: str, keys: Iterable[ReadKey]) -> Query:
    """Each row that it selects begins with the place of its key."""
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in PARAMETERS.values()}
    for place, key in enumerate(keys):
        rows[PARAMETERS[type(key)]].append((place, workspace_id, *astuple(key)))
    return SQL.load(**rows)


def value_in(key: ReadKey, row: Row) -> Any:
    _, text, number, document, created_at, updated_at = row
    match key:
        case RecordKey():
            return StoredRecord(text, number, document, created_at, updated_at)
        case AnswerKey():
            return StoredAnswer(text, document, number)
        case ApprovalKey():
            return approvals.value_of(key, text, number, document)
        case DefinitionKey() | RevisionKey():
            return text
        case ScheduleKey():
            id, status, function_id = text.split()
            return ScheduleState(id, number, status, document, function_id)
        case CounterKey() | ErasureKey() | BacklogKey():
            return number
