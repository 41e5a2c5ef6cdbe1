"""A record as a form: an input for each value, and the edits that a sent form holds.

A browser alters text on its way, and an input cannot tell absent from empty. So a record is never
rebuilt from its inputs. The form carries the record that it showed, as JSON. An input that comes
back as it was filled is no edit, and its value stays exactly as it is stored.

An input's name holds its kind and its path. So a form is read as it was shown, even if the schema
has changed since.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from greenroom.app.values import Unfit, dump_datetime, dump_decimal, load_datetime
from greenroom.http.dashboard.display.differences import INVISIBLE
from greenroom.http.dashboard.display.documents import as_document
from greenroom.http.dashboard.forms.edits import with_line_ends_of, with_line_feeds
from greenroom.http.dashboard.transactions.shapes import Shape
from greenroom.runtime.documents import (
    JsonObject,
    encode,
    encode_sorted_as_written,
    parse,
    printable,
)
from greenroom.runtime.errors import invalid
from greenroom.runtime.limits import KIB

# A record beyond these is edited as JSON, since a form sends it twice, and has few fields.
MOST_INPUTS = 200
MOST_BYTES = 32 * KIB
DEEPEST = 4  # An object further down is one input of JSON.

ABSENT: Any = object()
Path = tuple[str, ...]

_NAME = re.compile(r"(text|integer|number|choice|date|time|object|json):(\[.+\])")
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{0,300})?|\.[0-9]{1,300})([eE][+-]?[0-9]{1,2})?")


class Input(NamedTuple):
    path: Path
    kind: str
    value: Any
    shape: Shape
    is_required: bool

    @property
    def name(self) -> str:
        return f"{self.kind}:{json.dumps(self.path)}"

    @property
    def text(self) -> str:
        return _as_text(self.kind, self.value)

    @property
    def state(self) -> str:
        return _state(self.value)

    @property
    def states(self) -> list[str]:
        """For a list beside the input. There is none where an empty input can mean only absent."""
        states = ["value"]
        if not self.is_required or self.value is ABSENT:
            states.append("absent")
        if self.shape.is_nullable or self.value is None:
            states.append("null")
        is_needed = "null" in states or (self.kind in ("text", "object") and len(states) > 1)
        return states if is_needed and self.kind != "choice" else []

    @property
    def options(self) -> dict[str, str]:
        """The label for each text that a list can send."""
        values = self.shape.options or [True, False]
        values = [*values, None] if self.shape.is_nullable else values
        values = values if self.value is ABSENT else [*values, self.value]
        options = {json.dumps(v): v if type(v) is str and v else json.dumps(v) for v in values}
        is_blank_wanted = not self.is_required or self.value is ABSENT
        return ({"": "Not set"} if is_blank_wanted else {}) | options


class Edit(NamedTuple):
    path: Path
    old: Any
    new: Any


def inputs_for(shape: Shape, data: JsonObject) -> list[Input]:
    """Empty if the record has to be edited as JSON."""
    if len(encode(data)) > MOST_BYTES:
        return []
    inputs = [*islice(_inputs(shape, data, ()), MOST_INPUTS + 1)]
    return inputs if len(inputs) <= MOST_INPUTS else []


def blank_record(shape: Shape) -> JsonObject:
    """What a new record starts from: the defaults of its required fields, or else empty ones."""
    places = iter(range(MOST_INPUTS))

    def blank(shape: Shape, depth: int) -> JsonObject:
        data: JsonObject = {}
        for name, _ in zip(filter(shape.requires, shape.names), places, strict=False):
            member = shape.member(name)
            if "default" in member.keywords:
                data[name] = member.keywords["default"]
            elif member.type == "object":
                data[name] = blank(member, depth + 1) if depth < DEEPEST else {}
            elif member.type == "array":
                data[name] = []
            elif _kind(member, ABSENT, depth) == "text":
                data[name] = ""
        return data

    return blank(shape, 1)


def touched(form: Mapping[str, str], shown: JsonObject) -> Iterator[tuple[str, str, Path]]:
    """The name, the kind and the path of each input that the person has changed."""
    for name, text in form.items():
        if not (parts := _NAME.fullmatch(name)):
            continue
        kind, path = parts[1], tuple(map(str, parse(parts[2].encode(), "An input's name")))
        old = value_in(shown, path)
        if kind == "time" and len(text) == len("2027-01-05T14:30"):
            text += ":00"  # A browser leaves these out.
        is_as_filled = text == with_line_feeds(_as_text(kind, old))
        if path and not (is_as_filled and form.get(f"state:{name}") in (None, _state(old))):
            yield name, kind, path


def edits_in(form: Mapping[str, str], shown: JsonObject) -> list[Edit]:
    edits: list[Edit] = []
    removed: set[Path] = set()
    for name, kind, path in touched(form, shown):
        if any(path[:length] in removed for length in range(len(path))):
            continue
        old, state = value_in(shown, path), form.get(f"state:{name}")
        if state in ("absent", "null") and state != _state(old):
            new = ABSENT if state == "absent" else None
            removed.add(path)
        else:  # Typing into an input that was not set gives it a value.
            new = as_value(kind, form[name], printable(".".join(path)), old)
        if not is_same(old, new):
            edits.append(Edit(path, old, new))
    return edits


def collides(edits: Sequence[Edit], shown: JsonObject, current: JsonObject) -> bool:
    """Whether an edited value, or the object that held it, has been changed elsewhere too."""
    return any(
        not is_same(value_in(current, path), old)
        or _state(value_in(current, path[:-1])) != _state(value_in(shown, path[:-1]))
        for path, old, _ in edits
    )


def edited(data: JsonObject, edits: Sequence[Edit]) -> JsonObject:
    data = deepcopy(data)
    for (*outer, name), _, new in edits:
        holder = data
        for step in outer:
            if not isinstance(holder.get(step), dict):
                holder[step] = {}
            holder = holder[step]
        if new is ABSENT:
            holder.pop(name, None)
        else:
            holder[name] = deepcopy(new)
    return data


def value_in(data: JsonObject, path: Path) -> Any:
    value: Any = data
    for name in path:
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def is_same(one: Any, other: Any) -> bool:
    """To Python, true would be the same as 1."""
    if one is ABSENT or other is ABSENT:
        return one is other
    return encode_sorted_as_written(one) == encode_sorted_as_written(other)


def as_value(kind: str, text: str, field: str, old: Any = ABSENT) -> Any:
    if kind == "text":
        return with_line_ends_of(old, text) if isinstance(old, str) else text
    if kind == "object":
        return {}
    if not (text := text.strip()):
        return ABSENT
    if kind in ("integer", "number"):
        return _number(text, field, is_whole=kind == "integer")
    if kind not in ("date", "time"):
        return parse(text.encode(), f"The field {field}")
    try:
        if kind == "date":
            return date.fromisoformat(text).isoformat()
        time = datetime.fromisoformat(text)
        return dump_datetime(time if time.tzinfo else time.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        example = "2027-01-05" if kind == "date" else "2027-01-05 14:30"
        raise invalid(None, f"The field {field} takes a {kind}, such as {example}.") from None


def _number(text: str, field: str, *, is_whole: bool) -> int | float:
    if not _NUMBER.fullmatch(text):
        example = "12" if is_whole else "9.50"
        raise invalid(None, f"The field {field} takes a number, such as {example}.")
    try:
        number = dump_decimal(Decimal(text))
    except Unfit:
        problem = "has more digits than can be stored exactly. Round it to 15"
        raise invalid(None, f"The field {field} {problem}.") from None
    if is_whole and isinstance(number, float):
        raise invalid(None, f"The field {field} takes a whole number.")
    keeps_point = "." in text and not is_whole and abs(number) < 2**53
    return float(number) if keeps_point else number


def _inputs(shape: Shape, data: Any, outer: Path) -> Iterator[Input]:
    data = data if isinstance(data, dict) else {}
    for name in dict.fromkeys([*shape.names, *data]):
        member, value, path = shape.member(name), data.get(name, ABSENT), (*outer, name)
        kind = _kind(member, value, len(path))
        yield Input(path, kind, value, member, shape.requires(name))
        if kind == "object":
            yield from _inputs(member, value, path)


def _kind(shape: Shape, value: Any, depth: int) -> str:
    """The schema decides, unless an input of that kind could not hold the stored value."""
    is_set = _state(value) == "value"
    stored = {str: "string", int: "number", float: "number", bool: "boolean"}.get(type(value))
    declared = shape.type or stored
    if shape.options or declared == "boolean":
        return "choice"
    if declared in ("integer", "number") and (stored == "number" or not is_set):
        return declared
    if declared == "string" and (stored == "string" or not is_set):
        kind = {"date": "date", "date-time": "time"}.get(shape.keywords.get("format", ""))
        if kind and (not is_set or _as_text(kind, value)):
            return kind
        # JSON shows a character that cannot be seen, as an escape.
        return "json" if is_set and INVISIBLE.search(with_line_feeds(value)) else "text"
    is_object = declared == "object" and (isinstance(value, dict) or not is_set)
    return "object" if is_object and shape.names and depth < DEEPEST else "json"


def _as_text(kind: str, value: Any) -> str:
    if value is ABSENT or kind == "object" or (value is None and kind != "choice"):
        return ""
    if kind in ("date", "time"):
        with suppress(Unfit, ValueError):
            if kind == "time":
                return load_datetime(str(value)).replace(tzinfo=None).isoformat(timespec="seconds")
            return str(value) if date.fromisoformat(str(value)).isoformat() == value else ""
        return ""
    if kind == "text":
        return str(value)
    return as_document(value) if kind == "json" else json.dumps(value)


def _state(value: Any) -> str:
    return "absent" if value is ABSENT else "null" if value is None else "value"
