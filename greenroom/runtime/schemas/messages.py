"""Short words for what does not fit a schema."""

import json
from typing import Any

from jsonschema import ValidationError


def narrow(error: ValidationError) -> None:
    """Keep the few failed alternatives worth telling of. All of them can be exponentially many."""
    # An alternative of another type altogether is seldom the one that was meant.
    meant = [each for each in error.context if each.path or each.validator != "type"]
    error.context = (meant or error.context)[:4]
    if len(error.context) > 1:
        for each in error.context:
            each.context = []


def describe(error: ValidationError) -> str:
    if error.context:
        return _shorten("; or ".join(dict.fromkeys(map(describe, error.context))), 400)

    # The library quotes the whole value, and as Python would write it.
    rest = error.message.removeprefix(f"{error.instance!r} ")
    message = error.message if rest == error.message else f"{quote(error.instance)} {rest}"
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{quote(step)}]"
        for step in error.absolute_path
    )
    where = _shorten("".join(steps).removeprefix("."), 120)
    return f"{where}: {_shorten(message, 270)}" if where else _shorten(message, 270)


def broken_rule(error: ValidationError) -> str:
    """The keyword and its place in the schema. The place in the value would name a user's keys."""
    steps = (str(step).replace("~", "~0").replace("/", "~1") for step in error.schema_path)
    return f"{error.validator} at {_shorten('/'.join(['#', *steps]), 300)}"


def quote(value: Any) -> str:
    """The start of a value as JSON. The rest of a large one is never rendered."""
    text = ""
    for chunk in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += chunk
        if len(text) > 60:
            break
    return _shorten(text, 60)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
