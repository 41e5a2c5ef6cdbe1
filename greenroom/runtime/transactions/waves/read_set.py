"""Everything stored that a job's outcome can depend on. An absent fact has the value None."""

from typing import Any, Literal

from msgspec import Struct

from greenroom.runtime.documents import decode
from greenroom.runtime.errors import idempotency_conflict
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


class ReceiptKey(Struct, frozen=True, cache_hash=True, gc=False):
    """An idempotency key in its caller's scope. Its value is a `Receipt`."""

    key_id: str
    person: str
    key: str


class DefinitionKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is a stamp that is replaced whenever the definition changes."""

    kind: Literal["function", "datastore"]
    name: str


class ErasureKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is the microsecond of the person's latest erasure."""

    person_fingerprint: str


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


class Receipt(Struct, frozen=True, gc=False):
    request_fingerprint: str
    answer: str
    expires_at: int


def answer_in(receipt: Receipt | None, request_fingerprint: str, now: int) -> str | None:
    """The earlier answer to this request. None if its idempotency key is free."""
    if receipt is None or receipt.expires_at <= now:
        return None
    if receipt.request_fingerprint != request_fingerprint:
        raise idempotency_conflict()
    return receipt.answer


Fact = RecordKey | CounterKey | ReceiptKey | DefinitionKey | ErasureKey
Facts = dict[Fact, Any]
