"""A version's declared reads, and which record a key means for a given caller."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from greenroom.runtime.access.policy import Policy
from greenroom.runtime.documents import JsonObject, canonical, decode
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.fields import key_problem
from greenroom.runtime.limits import KEYS_PER_READ, Limits
from greenroom.runtime.transactions.expressions import Expression
from greenroom.runtime.transactions.functions import expression_field
from greenroom.runtime.transactions.waves.read_set import SHARED, RecordKey, StoredRecord


class Visibility(Struct, frozen=True):
    policy: Policy
    person: str | None

    def places(self, datastore: str, key: str) -> tuple[RecordKey, ...]:
        """Where to look, in order. The shared record comes first, so nobody can shadow a price."""
        if not self.policy.allows_record("read", datastore, key):
            return ()
        shared = RecordKey(datastore, SHARED, key)
        return (shared, RecordKey(datastore, self.person, key)) if self.person else (shared,)


class DeclaredRead:
    def __init__(self, read: JsonObject) -> None:
        self.alias: str = read["as"]
        self.datastore: str = read["datastore"]
        self._single = read["kind"] == "record"
        self._source: str = read[expression_field(read)]
        self._expression = Expression(self._source)

    def look_up(self, document: JsonObject, visibility: Visibility, limits: Limits) -> "Lookup":
        return Lookup(self.datastore, self._keys(document, limits), self._single, visibility)

    def _keys(self, document: JsonObject, limits: Limits) -> list[str] | None:
        try:
            found = self._expression.search(document)
        except ValueError as error:
            raise self._failure(f"could not be evaluated: {error}") from None
        if found is None:
            return None
        keys = [found] if self._single else found
        if not isinstance(keys, list):
            raise self._failure("must give a list of keys")
        if len(keys) > KEYS_PER_READ:
            raise self._failure(f"gave {len(keys)} keys; the limit is {KEYS_PER_READ}")
        for key in keys:
            problem = key_problem(key, limits) if isinstance(key, str) else "is not text"
            if problem:
                raise self._failure(f"gave an unusable key: it {problem}")
        return keys

    def _failure(self, problem: str) -> CallFailed:
        return CallFailed(
            "invalid_arguments", f"The read {self.alias!r} (`{self._source}`) {problem}."
        )


class Lookup:
    """One call's read, once its keys are known. It is kept from one play to the next."""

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
            self.places.append(places := visibility.places(datastore, key))
            if not places:
                self.hidden.append((datastore, key))

    def refresh(self, records: list[StoredRecord | None], limits: Limits) -> bool:
        """Brings `entry` up to date with the records at `places`, and says whether it changed."""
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


def input_too_large(limits: Limits) -> CallFailed:
    return CallFailed(
        "invalid_arguments",
        f"The arguments and the records read come to more than {limits.input_bytes} bytes "
        "(the limit input_bytes). Ask for less at once.",
    )
