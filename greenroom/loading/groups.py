"""`--group`: the rows of one key become one record, which has a list with an item for each row.

The key's columns, and the fields that the schema gives the record itself, fill the record. Every
other column fills the items. So a record's shape never depends on which cells happen to be equal.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby

from greenroom.loading.faults import Faults
from greenroom.loading.fields import Fields, Types, folded, matching
from greenroom.loading.options import ReadOptions
from greenroom.loading.rows import Row
from greenroom.loading.spool import CheckedRecords
from greenroom.runtime.documents import (
    JsonObject,
    decode_as_written,
    encode,
    encode_as_written,
)
from greenroom.runtime.errors import invalid
from greenroom.runtime.schemas.messages import quote

_REMEMBERED_NAMES = 1000  # More than a table has columns. Others are looked up each time.


class Grouping:
    """Its `RowFields` are those of the record and of an item together."""

    def __init__(self, record: Fields, group: str, options: ReadOptions) -> None:
        self.field = (matching(group, record.names) or [group])[0]
        self._record = record
        self._item = record.items(self.field)
        self._keys = set(map(folded, options.key_columns))
        if folded(self.field) in self._keys:
            advice = "Name a list for the rows, as in --group lines."
            raise invalid("group", f"--group {quote(group)} is the key's column. {advice}")
        if "array" not in record.types(self.field) or not self._item.may_be_object():
            problem = f"--group {quote(group)} is not a list of objects in the datastore's schema."
            lists = [name for name in record.names if "array" in record.types(name)]
            raise invalid("group", problem + f" It has {quote(lists)}." * bool(lists))
        self._required = record.required() - {self.field}
        self._own = [name for name in record.names if name != self.field]
        self.names = list(dict.fromkeys([*self._own, *self._item.names]))
        self._is_in_item = lru_cache(_REMEMBERED_NAMES)(self._belongs_to_item)

    def types(self, name: str) -> Types:
        return (self._item if self._is_in_item(name) else self._record).types(name)

    def format(self, name: str) -> str | None:
        return (self._item if self._is_in_item(name) else self._record).format(name)

    def required(self) -> set[str]:
        return self._required

    def _belongs_to_item(self, name: str) -> bool:
        if folded(name) in self._keys:
            return False
        if name in self._item.names or name == self.field:
            return True
        return name not in self._own and bool(self._item.types(name))

    def gathered(self, rows: Iterable[Row], faults: Faults, most_bytes: int) -> Iterator[Row]:
        """The rows of a key may be anywhere in the file, so all wait on disk to be sorted."""
        rows = (row for row in rows if row.key is not None)
        if (first := next(rows, None)) is None:
            return
        with CheckedRecords() as waiting:
            waiting.extend(
                (row.number, row.key or "", encode_as_written([row.data, row.unread]))
                for row in chain([first], rows)
            )
            for key, alike in groupby(waiting.encoded("key"), lambda each: each[1]):
                if record := self._record_of(first._replace(key=key), alike, faults, most_bytes):
                    yield record

    def _record_of(
        self, model: Row, rows: Iterable[tuple[int, str, bytes]], faults: Faults, most_bytes: int
    ) -> Row | None:
        """None once it has been noted as too large, which is before it fills the memory."""
        data: JsonObject = {}
        sources: dict[str, int] = {}  # The row that gave each of the record's own fields.
        items: dict[int, JsonObject] = {}
        unread: set[str] = set()
        start = size = 0
        for number, key, encoded in rows:
            start = start or number
            values, faulty = decode_as_written(encoded)
            unread.update(self.field if self._is_in_item(name) else name for name in faulty)
            own, item = self._split(values)
            for name, value in own.items():
                if name not in data:
                    data[name], sources[name] = value, number
                    size += len(encode(value))
                elif data[name] != value:
                    problem = (
                        f"{quote(value)} differs from {quote(data[name])} in row {sources[name]}, "
                        f"which has the same key. If it may, make it a field of the items of "
                        f"{quote(self.field)} in the schema."
                    )
                    faults.add(number, model.headers.get(name, name), problem)
            if item:
                items[number] = item
                size += len(encode(item))
            if size > most_bytes:
                problem = f"The rows of the key {quote(key)} are more than the limit record_bytes"
                faults.add(start, None, f"{problem} allows in one record, which is {most_bytes}.")
                return None
        data[self.field] = list(items.values())
        return model._replace(
            number=start, data=data, is_flat=False, unread=tuple(unread), item_rows=list(items)
        )

    def _split(self, values: JsonObject) -> tuple[JsonObject, JsonObject]:
        own, item = {}, {}
        for name, value in values.items():
            if is_in_item := self._is_in_item(name):
                item[name] = value
            if not is_in_item or name in self._required:
                own[name] = value
        return own, item
