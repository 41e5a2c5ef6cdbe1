"""JSON as Greenroom accepts it, stores it and shows it to modules.

A number with a fraction is read as a 64-bit float, which may round it. That is right for a float
and wrong for a Decimal, and only an app's types say which is meant. So `parse` reads such a number
as a `LongNumber`, which remembers its text. A schema that asks for a Decimal refuses it, and the
functions named `as_written` carry its text on to the app, which does the same. All the others treat
it as the float that it is.
"""

import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from greenroom.app.values import is_rounded
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.weights import HEAVY, weight_of_json

JsonObject = dict[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_NUMERALS_AS_ZERO = bytes.maketrans(b"123456789.E", b"0000000000e")
# The fields of requests from which a number can reach an app's Decimal.
_KEPT_AS_WRITTEN = {"arguments", "body", "calls", "data", "operations"}


class LongNumber(float):
    """The float nearest to a JSON number that no float holds, such as 0.10000000000000000001."""

    def __init__(self, text: str) -> None:
        self.text = text


def _whole_as_integer(text: str) -> float:
    number = float(text)
    if not (number.is_integer() and -(2**63) <= number < 2**64):
        return number
    return int(number) if abs(number) < 2**53 else round(Decimal(text))


def _nearest(text: str) -> float:
    return number if abs(number := float(text)) < 2**53 else _whole_as_integer(text)


def read_number(text: str) -> float:
    """A JSON number that has a fraction or an exponent."""
    if len(text) <= 16 and "e" not in text and "E" not in text:  # A float holds any 15 digits.
        return float(text)
    number = _nearest(text)
    is_usual_spelling = encode(number).decode() == text
    return number if is_usual_spelling or not is_rounded(number, text) else LongNumber(text)


def _canonical_number(text: str) -> float:
    return number if type(number := read_number(text)) is LongNumber else _whole_as_integer(text)


def _text_of(value: object) -> str:
    if type(value) is not LongNumber:
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return value.text


def _rounded(value: object) -> float:
    return _nearest(_text_of(value))


def _written(value: object) -> msgspec.Raw:
    return msgspec.Raw(_text_of(value))


encode = msgspec.json.Encoder(enc_hook=_rounded).encode
decode = msgspec.json.Decoder().decode
raw_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # It only skips over each.
encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=_rounded).encode
decode_canonical = msgspec.json.Decoder(float_hook=_whole_as_integer).decode
encode_as_written = msgspec.json.Encoder(enc_hook=_written).encode
encode_sorted_as_written = msgspec.json.Encoder(order="sorted", enc_hook=_written).encode
decode_as_written = msgspec.json.Decoder(float_hook=read_number).decode
_decode_canonical_as_written = msgspec.json.Decoder(float_hook=_canonical_number).decode
# The parser is C, and keeps the interpreter's lock except where it calls Python. These change
# nothing, but give other threads a chance to run.
_PAUSES: dict[str, Any] = {"parse_int": lambda text: int(text), "object_hook": lambda same: same}


def as_text(value: object) -> str:
    return encode(value).decode()


def canonical(document: str | bytes) -> bytes:
    """The one spelling of a stored or encoded document: keys sorted, `2.0` as `2`."""
    return encode_sorted(decode_canonical(document))


def canonical_as_written(document: str | bytes) -> bytes:
    """The same, except that a number which no float holds keeps its digits."""
    return encode_sorted_as_written(_decode_canonical_as_written(document))


def parse(raw: bytes, what: str) -> Any:
    """Reads JSON that a person may have saved from an editor. Pass the result to `cleaned`."""
    hooks = _PAUSES if weight_of_json(raw) > HEAVY else {}
    try:
        return json.loads(raw, parse_float=read_number, **hooks)
    except RecursionError:
        raise invalid(None, f"{what} is nested far past the limit json_depth.") from None
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON: {error}"
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 text (see byte {error.start}). Save it as UTF-8"
    except ValueError:
        problem = "has a number with thousands of digits"
    raise GreenroomError("malformed_json", f"{what} {problem}.")


def field_name(path: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def printable(text: str) -> str:
    """A caller's text, made fit to be quoted in an error."""
    text = _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text[:81])
    return text if len(text) <= 80 else text[:80] + "…"


def is_storable(text: str) -> bool:
    return not _UNSTORABLE.search(text)


def may_hold_long_number(document: bytes) -> bool:
    """A glance, which is true of any JSON that has a number with 16 digits, or a tiny one."""
    shapes = document.translate(_NUMERALS_AS_ZERO)
    return b"0" * 16 in shapes or b"0e-000" in shapes


def decode_clean(text: str, depth_limit: int) -> Any:
    """`cleaned(decode(text))`, without the walk where a glance shows that it would find nothing."""
    value = decode(text)  # Which refuses NaN, infinities and lone surrogates.
    is_shallow = text.count("{") + text.count("[") <= depth_limit
    has_long_number = b"0" * 300 in text.encode().translate(_DIGITS_AS_ZERO)
    if is_shallow and "\\u0000" not in text and not has_long_number:
        return value
    return cleaned(value, depth_limit)


class _Unfit(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str | int] = []


def cleaned(
    value: Any, depth_limit: int, *, inside: str | None = None, as_written: bool = False
) -> Any:
    """A copy of `value`, refused unless both databases can hold it and give it back unchanged.

    `inside` names the field of a request that holds it, which counts as one level of nesting.
    A `LongNumber` stays one with `as_written`, and in the fields that can hold a Decimal.
    """
    if value is None or (type(value) is str and value.isascii() and "\0" not in value):
        return value
    try:
        return _copy(
            value, depth_limit - (inside is not None), as_written or inside in _KEPT_AS_WRITTEN
        )
    except _Unfit as unfit:
        outer = [] if inside is None else [inside]
        field = field_name([*outer, *reversed(unfit.path)][:8])
        problem = unfit.problem.format(limit=depth_limit)
        raise invalid(field or None, f"{field or 'The document'} {problem}.") from None


def _copy(value: Any, depth_left: int, as_written: bool = False) -> Any:
    if isinstance(value, str):
        if "\0" in value or (not value.isascii() and _UNSTORABLE.search(value)):
            raise _Unfit("holds a NUL character or a lone surrogate, which cannot be stored")
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if value.bit_length() > 1023:
            raise _Unfit("is too large a number")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _Unfit("is NaN or infinite, which JSON cannot hold")
        if type(value) is LongNumber:
            return value if as_written else _rounded(value)
        return float(value)
    if not isinstance(value, (dict, list, tuple)):
        raise _Unfit(f"is of type {type(value).__name__}, which JSON cannot hold")
    if depth_left <= 0:
        raise _Unfit("is nested deeper than {limit} levels (the limit json_depth)")
    return _copy_members(value, depth_left - 1, as_written)


def _copy_members(
    value: dict[Any, Any] | list[Any] | tuple[Any, ...], depth_left: int, as_written: bool
) -> Any:
    step: str | int = 0
    try:
        if isinstance(value, dict):
            members = {}
            for key, member in value.items():
                step = str(key)
                if not isinstance(key, str):
                    raise _Unfit("is a key that is not text")
                is_plain = type(key) is str and key.isascii() and "\0" not in key
                members[key if is_plain else _copy(key, 0)] = _copy(member, depth_left, as_written)
            return members
        items = []
        for step, item in enumerate(value):  # noqa: B007  (the handler below reads it)
            items.append(_copy(item, depth_left, as_written))
        return items
    except _Unfit as unfit:
        unfit.path.append(step)
        raise
