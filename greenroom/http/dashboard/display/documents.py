"""JSON for a person to read and edit. It stays text in the browser, so no number is rounded."""

import json

import msgspec
from markupsafe import Markup

from greenroom.http.dashboard.display.differences import INVISIBLE, compared_with
from greenroom.runtime.documents import JsonObject, as_text, encode, encode_sorted, parse
from greenroom.runtime.errors import invalid
from greenroom.runtime.limits import KIB

# A browser sends a line end as six bytes, and the largest record must still fit in a form.
INDENTED_BYTES = 128 * KIB


def as_document(value: object, *, is_sorted: bool = False) -> str:
    """Characters that cannot be seen are written as escapes, which mean the same."""
    text = encode_sorted(value) if is_sorted else encode(value)
    if len(text) <= INDENTED_BYTES and len(indented := msgspec.json.format(text)) <= INDENTED_BYTES:
        text = indented
    return INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], text.decode())


def changed_from(new: object, old: object) -> Markup:
    """Keys are sorted, since a function gets them so, and their order would pass for a change."""
    earlier = None if old is None else as_document(old, is_sorted=True)
    return compared_with(as_document(new, is_sorted=True), earlier)


def in_brief(value: object, most: int = 60) -> str:
    """Text keeps its quotes, since `"2"` is not `2`."""
    text = as_text(value)
    return text if len(text) <= most else f"{text[:most]}…"


def parse_object(text: str, what: str) -> JsonObject:
    if not isinstance(document := parse(text.encode(), what), dict):
        raise invalid(None, f"{what} must be a JSON object, in curly brackets.")
    return document
