"""A version's declared reads, and which record a key means for a given caller."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, Protocol

from msgspec import Struct

from greenroom.runtime.access.policy import Policy
from greenroom.runtime.documents import JsonObject, canonical, decode, is_storable
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.fields import key_problem
from greenroom.runtime.limits import KEYS_PER_READ, Limits
from greenroom.runtime.transactions.expressions import Expression
from greenroom.runtime.transactions.functions import expression_field
from greenroom.runtime.transactions.waves.read_set import (
    SHARED,
    CounterKey,
    RecordKey,
    StoredRecord,
)


class Visibility(Struct, frozen=True):
    policy: Policy
    person: str | None
    # Datastores that do not exist. They read as empty, though a deleted one may still have rows.
    missing: frozenset[str] = frozenset()

    def places(self, datastore: str, key: str) -> tuple[RecordKey, ...]:
        """Where to look, in order. The shared record comes first, so nobody can shadow a price."""
        if not self.policy.allows_record("read", datastore, key):
            return ()
        shared = RecordKey(datastore, SHARED, key)
        return (shared, RecordKey(datastore, self.person, key)) if self.person else (shared,)


class Stored(Protocol):
    """What a read needs of its job's overlay."""

    limits: Limits

    def records(self, lookups: Sequence[Sequence[RecordKey]]) -> list[StoredRecord | None]: ...

    def counter(self, key: CounterKey) -> int: ...


class DeclaredRead(ABC):
    def __init__(self, read: JsonObject, zone: tzinfo) -> None:
        self._zone = zone
        self.alias: str = read["as"]
        self.datastore: str = read["datastore"]
        self._kind: str = read["kind"]
        self._source: str = read[expression_field(read)]
        self._expression = Expression(self._source)

    @abstractmethod
    def look_up(self, document: JsonObject, visibility: Visibility, limits: Limits) -> "Lookup": ...

    def _evaluate(self, document: JsonObject) -> Any:
        try:
            return self._expression.search(document, self._zone)
        except ValueError as error:
            raise self._failure(f"could not be evaluated: {error}") from None

    def _failure(self, problem: str) -> CallFailed:
        return CallFailed(
            "invalid_arguments", f"The read {self.alias!r} (`{self._source}`) {problem}."
        )


class _ReadOfRecords(DeclaredRead):
    def look_up(self, document: JsonObject, visibility: Visibility, limits: Limits) -> "Lookup":
        single = self._kind == "record"
        if (keys := self._evaluate(document)) is not None:
            keys = self._checked([keys] if single else keys, limits)
        return RecordLookup(self.datastore, keys, single, visibility)

    def _checked(self, keys: Any, limits: Limits) -> list[str]:
        if not isinstance(keys, list):
            raise self._failure("must give a list of keys")
        if len(keys) > KEYS_PER_READ:
            raise self._failure(f"gave {len(keys)} keys; the limit is {KEYS_PER_READ}")
        for key in keys:
            problem = key_problem(key, limits) if isinstance(key, str) else "is not text"
            if problem:
                raise self._failure(f"gave an unusable key: it {problem}")
        return keys


class _ReadOfCounter(DeclaredRead):
    def look_up(self, document: JsonObject, visibility: Visibility, limits: Limits) -> "Lookup":
        name = self._evaluate(document)
        if not isinstance(name, str) or not name:
            raise self._failure("must give a counter's name, as text; a fixed one goes in 'quotes'")
        if len(name) > limits.id_chars:
            raise self._failure(
                f"gave a name of over {limits.id_chars} characters (the limit id_chars)"
            )
        if not is_storable(name):  # Arguments are, but a literal in the expression need not be.
            raise self._failure("gave a name with a NUL character or a lone surrogate")
        may_count = visibility.policy.allows("write", "datastore", self.datastore)
        exists = self.datastore not in visibility.missing
        return CounterLookup(CounterKey(self.datastore, name), may_count, exists)


def declared_read(read: JsonObject, zone: tzinfo) -> DeclaredRead:
    return (_ReadOfCounter if read["kind"] == "counter" else _ReadOfRecords)(read, zone)


class CounterLookup:
    """One call's read of a counter, once its name is known."""

    __slots__ = ("_exists", "_may_count", "entry", "key")
    hidden = ()

    def __init__(self, key: CounterKey, may_count: bool, exists: bool) -> None:
        self.entry: JsonObject | None = None
        self.key = key
        self._may_count = may_count
        self._exists = exists

    def refresh(self, stored: Stored) -> bool:
        if not self._may_count:
            return False
        key, before = self.key, self.entry
        self.entry = {
            "counter": key.name,
            "datastore": key.datastore,
            "next": stored.counter(key) + 1 if self._exists else 1,
        }
        return self.entry != before


class RecordLookup:
    """One call's read of records, once its keys are known. It is kept from one play to the next."""

    __slots__ = ("_records", "_single", "entry", "hidden", "keys", "places")

    def __init__(
        self, datastore: str, keys: Sequence[str] | None, single: bool, visibility: Visibility
    ) -> None:
        self.entry: Any = None  # What the module finds under `reads.<alias>`.
        self.hidden: list[tuple[str, str]] = []
        self.keys = keys
        self._single = single
        self._records: list[StoredRecord | None] | None = None
        self.places: list[tuple[RecordKey, ...]] = []
        for key in keys or ():
            places = visibility.places(datastore, key)
            self.places.append(() if datastore in visibility.missing else places)
            if not places:
                self.hidden.append((datastore, key))

    def refresh(self, stored: Stored) -> bool:
        """Brings `entry` up to date with the records at `places`, and says whether it changed."""
        records, limits = stored.records(self.places), stored.limits
        if self.keys is None or records == self._records:
            return False
        items: list[JsonObject | None] = []
        size = 0
        for key, record in zip(self.keys, records, strict=True):
            if record and (size := size + len(record.data)) > limits.input_bytes:
                raise input_too_large(limits)
            # Canonical already here, since an expression such as `keys(@)` sees the order of keys.
            data = record and decode(canonical(record.data))
            items.append({"data": data, "etag": record.etag, "key": key} if record else None)
        self._records, self.entry = records, items[0] if self._single else items
        return True


Lookup = RecordLookup | CounterLookup


def input_too_large(limits: Limits) -> CallFailed:
    return CallFailed(
        "invalid_arguments",
        f"The arguments and the records read come to more than {limits.input_bytes} bytes "
        "(the limit input_bytes). Ask for less at once.",
    )
