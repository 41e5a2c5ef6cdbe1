"""Each put and delete of a wave, for datastores with a history. `changes` has only the last."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from greenroom.runtime.engine.keys import WriteSet
from greenroom.runtime.records import SHARED, RecordKey


class Author(NamedTuple):
    key_id: str | None
    call_id: str | None  # None for a direct write.


class Change(NamedTuple):
    datastore: str
    key: str
    at: int
    etag: str | None
    key_id: str | None
    call_id: str | None
    data: str | None


def history_of(
    changes: WriteSet, datastores: Container[str], author: Author, at: int
) -> Iterator[Change]:
    """`changes` are one job's, which writes no record twice."""
    for place, record in changes.items():
        if type(place) is RecordKey and place.owner == SHARED and place.datastore in datastores:
            etag, data = (record.etag, record.data) if record else (None, None)
            yield Change(place.datastore, place.key, at, etag, *author, data)
