"""Accepting a value quickly, where its schema has only the most common keywords.

Most values fit their schema, and most schemas are a few types, properties and bounds. Such a schema
becomes nested functions, which take a tenth of the walker's time. They can only say yes. For any
other answer the walker is asked, so it alone refuses values and words the reason.
"""

import math
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from greenroom.app.values import SHORT_DECIMAL, SPELLINGS, is_short
from greenroom.runtime.documents import LongNumber

# In the schema of a datastore that an app declares. To JSON Schema it is only a note.
APP_MARK = "x-greenroom-app"

Accepts = Callable[[Any], bool]

_NOTES = {"title", "description", "default", "examples", "deprecated", "$comment", APP_MARK}
_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"enum", "minLength", "maxLength", "format", "pattern"},
    "integer": {"minimum", "maximum"},
    "number": {"minimum", "maximum", "format"},
    "boolean": set(),
    "null": set(),
}


class _Uncommon(Exception):
    pass


def shortcut(schema: Any) -> Accepts | None:
    """Its time grows with the value alone, so it needs no deadline."""
    try:
        return _compiled(schema)
    except (_Uncommon, RecursionError):
        return None


def _compiled(schema: Any) -> Accepts:
    if isinstance(schema, bool):
        return lambda _: schema
    if not isinstance(schema, dict):
        raise _Uncommon
    if not (keywords := schema.keys() - _NOTES):
        return lambda _: True
    kinds = schema.get("type", [])
    kinds = [kinds] if isinstance(kinds, str) else kinds
    others = [kind for kind in kinds if kind != "null"]
    if not kinds or len(others) > 1:
        raise _Uncommon
    kind = others[0] if others else "null"
    if not keywords <= {"type", *_KEYWORDS[kind]}:
        raise _Uncommon
    accepts = _of_kind(kind, schema)
    if "null" in kinds and "enum" not in schema:
        return lambda value: value is None or accepts(value)
    return accepts


def _of_kind(kind: str, schema: dict[str, Any]) -> Accepts:
    match kind:
        case "object":
            return _object(schema)
        case "array":
            item = _compiled(schema.get("items", True))
            least, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
            return lambda v: type(v) is list and least <= len(v) <= most and all(map(item, v))
        case "string" if "format" in schema or "pattern" in schema:
            return _spelt(schema)
        case "string":
            least, most = schema.get("minLength", 0), schema.get("maxLength", math.inf)
            if "enum" not in schema:
                return lambda v: type(v) is str and least <= len(v) <= most
            texts = {each for each in schema["enum"] if isinstance(each, str)}
            return lambda v: type(v) is str and v in texts and least <= len(v) <= most
        case "integer" | "number":
            types: tuple[type, ...] = (int,) if kind == "integer" else (int, float)
            least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
            if schema.get("format") == SHORT_DECIMAL:
                return lambda v: type(v) in types and least <= v <= most and is_short(v)
            types += (LongNumber,) if kind == "number" else ()
            return lambda v: type(v) in types and least <= v <= most
        case "boolean":
            return lambda v: type(v) is bool
    return lambda v: v is None


def _spelt(schema: dict[str, Any]) -> Accepts:
    """A date, a time or a UUID, in the one spelling in which apps store it."""
    pattern = SPELLINGS.get(schema.get("format", ""))
    has_others = schema.keys() - {"type", "format", "pattern", *_NOTES}
    if pattern is None or schema.get("pattern", pattern) != pattern or has_others:
        raise _Uncommon
    matches = re.compile(pattern).fullmatch
    parse = str if schema["format"] == "uuid" else datetime.fromisoformat

    def accepts(value: Any) -> bool:
        try:
            return type(value) is str and bool(matches(value) and parse(value))
        except ValueError:  # Such as the 30th of February.
            return False

    return accepts


def _object(schema: dict[str, Any]) -> Accepts:
    named = {name: _compiled(each) for name, each in schema.get("properties", {}).items()}
    other = _compiled(schema.get("additionalProperties", True))
    required = set(schema.get("required", ()))

    def accepts(value: Any) -> bool:
        if type(value) is not dict or not required <= value.keys():
            return False
        for name, member in value.items():  # noqa: SIM110  (a generator would double the time)
            if not named.get(name, other)(member):
                return False
        return True

    return accepts
