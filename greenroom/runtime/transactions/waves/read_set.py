"""Keys for everything stored that a job's outcome can depend on. What is absent reads as None."""

from enum import IntEnum
from typing import Any, Literal

from msgspec import Struct

from greenroom.runtime.access.context import AnswerKey, ErasureKey
from greenroom.runtime.documents import decode
from greenroom.runtime.effects.approvals import ApprovalKey
from greenroom.runtime.effects.events import EventKey
from greenroom.runtime.effects.schedules import AddedKey, BacklogKey, ScheduleKey
from greenroom.runtime.transactions.datastores import Record

SHARED = ""  # The owner of records that belong to no person.


class RecordKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is a `StoredRecord`."""

    datastore: str
    owner: str
    key: str


class CounterKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is the last number given out."""

    datastore: str
    name: str


class DefinitionKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is a stamp that is replaced whenever the definition changes."""

    kind: Literal["function", "datastore"]
    name: str


class RevisionKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is a token that is replaced whenever anything in the datastore changes."""

    name: str


class StoredRecord(Struct, frozen=True, gc=False):
    id: str
    revision: int
    data: str
    created_at: int
    updated_at: int

    @property
    def etag(self) -> str:
        return f'"{self.id}.{self.revision}"'

    def as_record(self, key: str) -> Record:
        return Record(key, decode(self.data), self.etag, self.created_at, self.updated_at)


ReadKey = (
    RecordKey
    | CounterKey
    | AnswerKey
    | DefinitionKey
    | ErasureKey
    | RevisionKey
    | EventKey
    | ScheduleKey
    | BacklogKey
    | AddedKey
    | ApprovalKey
)
ReadSet = dict[ReadKey, Any]  # What was read, to be checked at the commit.
WriteSet = dict[ReadKey, Any]  # What is to be stored. None deletes.


def datastore_of(key: ReadKey) -> str | None:
    """The datastore whose revision covers this key. Other keys are checked at every commit."""
    return getattr(key, "datastore", None)


class Verdict(IntEnum):
    """What a commit's check found. With a negative one, nothing was written."""

    CLEAN = 0
    MOVED = 1  # Someone else has written to its datastores, but nothing that it read.
    WRONG_GUESS = -1
    OVERTAKEN = -2  # Someone else has written to its datastores, and a value differs.
