"""What a query loads. These values are used and dropped, and no commit checks them: they hold
while their datastore's revision stands, and a commit checks that instead."""

from typing import Any

from msgspec import Struct

from greenroom.runtime.records import StoredRecord

_ROW_BYTES = 128  # What a row counts for beside its data.


class Scan(Struct, frozen=True, cache_hash=True, gc=False):
    """The first entries of a range, with their records. Its value is a `Scanned`."""

    datastore: str
    owner: str
    index: int  # 0 for the records' own keys.
    low: str
    high: str
    is_backwards: bool
    rows: int  # A wish. The scans of one load all get the same number.
    most_bytes: int


class Tally(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is the number of entries in a range, or at least `enough` if there are more."""

    datastore: str
    owner: str
    index: int
    low: str
    high: str
    enough: int


class Fetch(Struct, frozen=True, cache_hash=True, gc=False):
    """A record that was too large to come with its scan. Its value is a `StoredRecord`."""

    datastore: str
    owner: str
    key: str


class ScannedRow(Struct, frozen=True, gc=False):
    entry: str
    key: str
    record: StoredRecord | None  # None if it has to be fetched.
    size: int
    is_shadowed: bool  # It is a person's, and a shared record has its key.


class Scanned(Struct, frozen=True, gc=False):
    rows: list[ScannedRow]  # In the order of the scan.
    is_all: bool


SearchKey = Scan | Tally | Fetch
Wanted = list[SearchKey]
Loaded = dict[SearchKey, Any]


def datastores_shown(loaded: Loaded) -> set[str]:
    """A tally only helps to choose a plan, so it need not be of the same revision."""
    return {key.datastore for key in loaded if type(key) is not Tally}


def loaded_bytes(value: Any) -> int:
    if type(value) is Scanned:
        return sum(_ROW_BYTES + (row.size if row.record else 0) for row in value.rows)
    return len(value.data) if type(value) is StoredRecord else 0
