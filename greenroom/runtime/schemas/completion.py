"""Giving a record the form in which the app itself would store it.

A query compares what is stored. So a record that comes from elsewhere gets the defaults of its
type, and its times and UUIDs get their one spelling. What cannot be mended without loss stays as
it is, for the schema to refuse.
"""

import re
from contextlib import suppress
from typing import Any

from greenroom.app.values import Unfit, dump_datetime, load_datetime
from greenroom.runtime.documents import JsonObject, encode

# With an offset, and no finer than the microseconds that are stored.
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6}0*)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII | re.IGNORECASE
)


def defaults_of(schema: JsonObject) -> JsonObject:
    """Of the fields that an object must have. One whose default is None may be absent."""
    required, fields = schema.get("required"), schema.get("properties", {})
    return {
        name: field["default"]
        for name in (required if isinstance(required, list) else ())
        if isinstance(field := fields.get(name), dict) and "default" in field
    }


def completed(schema: JsonObject, data: JsonObject, record_bytes: int) -> JsonObject:
    """It adds no more defaults once they alone have made the record too large to store."""
    room = record_bytes

    def complete(part: Any, value: Any) -> Any:
        if not isinstance(part, dict) or not part:
            return value
        if isinstance(value, str):
            return _spelt(part.get("format"), value)
        if isinstance(value, list):
            first = part.get("prefixItems")
            first, rest = first if isinstance(first, list) else [], part.get("items")
            return [complete(first[n] if n < len(first) else rest, v) for n, v in enumerate(value)]
        return complete_object(part, value) if isinstance(value, dict) else value

    def complete_object(part: JsonObject, value: JsonObject) -> JsonObject:
        nonlocal room
        fields, other = part.get("properties", {}), part.get("additionalProperties")
        whole = {name: complete(fields.get(name, other), each) for name, each in value.items()}
        for name, default in defaults_of(part).items():
            if name not in whole and room >= 0:
                room -= len(name) + len(encode(default))
                whole[name] = default
        return whole

    return complete_object(schema, data)


def as_stored(schema: JsonObject, field: str, text: str) -> str:
    """A query's operand for this field, or for its items, in the spelling that records have."""
    part: Any = schema
    for name in field.split("."):
        if isinstance(part, dict):
            part = part.get("properties", {}).get(name, part.get("additionalProperties"))
    part = part.get("items", part) if isinstance(part, dict) else None
    return _spelt(part.get("format"), text) if isinstance(part, dict) else text


def _spelt(format: object, text: str) -> str:
    if format == "date-time" and _MOMENT.fullmatch(text):
        with suppress(Unfit):
            return dump_datetime(load_datetime(text))
    return text.lower() if format == "uuid" else text
