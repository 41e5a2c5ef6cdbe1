"""Keys name the stored rows that a job reads and writes. A row that is absent reads as None.

Each kind of row has a class of key, and `storage/rows/` says how that kind is loaded, checked and
written. The engine knows only the classes in this module.
"""

from typing import Any, Literal

from msgspec import Struct


class Key(Struct, frozen=True, cache_hash=True, gc=False):
    """What a job has read under such a key is looked up again at every commit."""


class DatastoreKey(Key, frozen=True):
    """Its row changes only with its datastore's revision. So it can be cached, and a commit need
    not look it up while that revision stands."""

    datastore: str


class Note(Key, frozen=True):
    """What one job tells the later jobs of its wave. It is never loaded or stored."""


class DefinitionKey(Key, frozen=True):
    """Its value is the definition version: a token that is replaced at every change."""

    kind: Literal["function", "datastore"]
    name: str


class RevisionKey(Key, frozen=True):
    """Its value is a token that is replaced whenever any row of the datastore changes."""

    name: str


Values = dict[Key, Any]


class LargeRow(Struct, frozen=True, gc=False):
    """A value whose size counts towards the bounds on waves and caches."""

    @property
    def size_bytes(self) -> int:
        raise NotImplementedError


def size_of(values: Values) -> int:
    return sum([value.size_bytes for value in values.values() if isinstance(value, LargeRow)])
