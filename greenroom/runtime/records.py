"""Records and counters, as they are stored and as callers see them."""

from msgspec import Struct

from greenroom.runtime.documents import JsonObject, decode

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


class Record(Struct, frozen=True):
    key: str
    data: JsonObject
    etag: str
    created_at: int
    updated_at: int

    @property
    def revision(self) -> int:
        return int(self.etag.strip('"').rpartition(".")[2])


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
