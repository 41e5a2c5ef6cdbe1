"""JSON Lines and JSON lists. Their values have types already, so none is converted."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import ijson
import msgspec

from greenroom.loading.faults import BadCell, Faults, Unreadable
from greenroom.loading.fields import RowFields, matching
from greenroom.loading.keys import MISSING, WAYS_TO_A_KEY, joined, listed
from greenroom.loading.options import ReadOptions
from greenroom.loading.rows import Row
from greenroom.loading.text import BYTE_ORDER_MARK, Text
from greenroom.runtime.documents import JsonObject, read_number
from greenroom.runtime.schemas.messages import quote

_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..)|.)", re.IGNORECASE)
_LONGEST_ESCAPE = 12


class _Object(dict[str, Any]):
    """Refuses a second member of one name, where parsers would silently keep the last."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self:
            raise BadCell(f"has the field {quote(name)} twice")
        super().__setitem__(name, value)


def _unique(members: list[tuple[str, Any]]) -> JsonObject:
    if len(found := dict(members)) < len(members):
        checked = _Object()
        for name, value in members:
            checked[name] = value
    return found


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_float=read_number).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def parse_json(text: str) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise BadCell(f"is not valid JSON: {cause} at character {error.pos + 1}") from None
    except RecursionError:
        raise BadCell("is nested far past the limit json_depth") from None
    except ValueError:
        raise BadCell("has a number with thousands of digits") from None


def read_lines(text: Text, faults: Faults) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.lines(), 1):
        if line.strip() == "{":
            problem = "An object spans several lines. Put each on one line, or all in one [list]."
            raise Unreadable(number, problem)
        try:
            if line.strip():
                yield number, parse_json(line.rstrip())
        except BadCell as fault:
            faults.add(number, None, f"The line {fault}.")


def read_list(text: Text) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        for item in ijson.items(ijson.from_iter(_utf8(text)), "item", map_type=_Object):
            # Parsed again, so that its numbers are those of JSON Lines, and not decimals.
            yield number, parse_json(_encode(item).decode())
            number += 1
    except BadCell as fault:
        raise Unreadable(number, f"The item {fault}.") from None
    except RecursionError:
        raise Unreadable(number, "The item is nested far past the limit json_depth.") from None
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Unreadable(number, f"The list is not valid JSON from here on ({cause}).") from None


def _utf8(text: Text) -> Iterator[bytes]:
    """Refuses half a surrogate pair, which the list's parser would turn into "?"."""
    held = ""
    for number, piece in enumerate(text.pieces()):
        held += piece if number else piece.lstrip(BYTE_ORDER_MARK)
        end = len(held)
        for escape in _ESCAPE.finditer(held + " "):
            if escape.start() + _LONGEST_ESCAPE > len(held):  # The next piece may complete it.
                end = escape.start()
                break
            _require_whole(escape)
        if end:
            yield held[:end].encode()
        held = held[end:]
    for escape in _ESCAPE.finditer(held):
        _require_whole(escape)
    yield held.encode()


def _require_whole(escape: re.Match[str]) -> None:
    if escape["half"]:
        raise Unreadable(None, f"It holds {escape[0]}, a lone surrogate, which cannot be stored.")


def keyed(
    values: Iterator[tuple[int, Any]], fields: RowFields, options: ReadOptions, faults: Faults
) -> Iterator[Row]:
    """Each value is a record's data, or a `{"$key", "$data"}` as `greenroom dump` writes it."""
    columns = [] if options.key_by_row else options.key_columns or ["$key"]
    key_column = columns[0] if len(columns) == 1 else None
    stays = lru_cache(64)(lambda name: name != "$key" and bool(fields.types(name)))
    for number, value in values:
        if not isinstance(value, dict):
            faults.add(number, None, f"{quote(value)} is not an object.")
            continue
        is_dumped = value.keys() == {"$key", "$data"}
        data = value["$data"] if is_dumped else value
        if not isinstance(data, dict):
            faults.add(number, "$data", f"{quote(data)} is not an object.")
            continue
        parts = []
        for column in columns:
            holder = value if column == "$key" else data
            names = [column] if column in holder else matching(column, holder)
            if len(names) != 1 and not options.key_columns:
                problem = f"Name the key's field with --key, from: {listed(data)}."
                raise Unreadable(number, problem, advice=WAYS_TO_A_KEY)
            parts.append(holder[names[0]] if len(names) == 1 else None)
            if len(names) == 1 and not stays(names[0]):
                del holder[names[0]]
        key = None
        if wrong := [part for part in parts if part is not None and type(part) not in (str, int)]:
            problem = f"A key is text or a whole number, not {quote(wrong[0])}."
            faults.add(number, key_column, problem)
        elif parts and all(part is None for part in parts):
            faults.add(number, key_column, f"{MISSING} This row has {quote(list(data))}.")
            faults.lacks_keys = True
        else:
            key = joined(["" if part is None else str(part) for part in parts])
        for skipped in options.skip_columns:
            for name in matching(skipped, data):
                del data[name]
        yield Row(number, key, data, key_column, {})
