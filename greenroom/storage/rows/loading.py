"""Loading rows by their keys, in one statement."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.keys import Key, Values
from greenroom.storage.engine.database import Reader, Row
from greenroom.storage.engine.statements import Query, Statement, united
from greenroom.storage.rows.table import READINGS

# Its parts have CROSS JOIN, which tells SQLite to start from the given keys.
_LOAD = Statement("rows.load", united(reading.load for reading in READINGS.values()))


async def load_rows(reader: Reader, workspace_id: str, wanted: Iterable[Key]) -> Values:
    """The values stood together, at one instant."""
    values: Values = dict.fromkeys(wanted)
    if keys := list(values):
        for row in await reader.rows(load_query(workspace_id, keys)):
            key = keys[row[0]]
            values[key] = value_in(key, row)
    return values


def load_query(workspace_id: str, keys: Iterable[Key]) -> Query:
    """Each row that it selects begins with the place of its key."""
    rows: dict[type | None, list[tuple[Any, ...]]] = {kind: [] for kind in READINGS}
    for place, key in enumerate(keys):
        rows[type(key)].append((place, workspace_id, *astuple(key)))
    return _LOAD(**{READINGS[kind].parameter: own for kind, own in rows.items()})


def value_in(key: Key, row: Row) -> Any:
    return READINGS[type(key)].value(key, row)
