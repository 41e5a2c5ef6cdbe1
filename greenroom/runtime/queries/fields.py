"""Queries and indexes, as callers send them."""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WithJsonSchema
from typing_extensions import TypedDict

from greenroom.runtime.fields import limits_of, strict
from greenroom.runtime.queries.values import KEY

# Fixed, so that a function registered on one server can be registered on any other.
WHERE_FIELDS, SUMMED_FIELDS, INDEXED_FIELDS = 8, 4, 4
MOST_OPERANDS = 100  # Values of an `in`, or words of a `words`.
WORDS_CHARS = 2048  # Of a `words`. Folding is slow, and no fuel pays for it.
MOST_RECORDS = 200
PATH_CHARS = 256


def _path(text: str) -> str:
    if len(text) > PATH_CHARS:
        raise ValueError(f"names a field of more than {PATH_CHARS} characters")
    if "" in text.split(".") or (text.startswith("$") and text != KEY):
        raise ValueError(f"must be a dotted path into data, such as address.city, or {KEY}")
    return text


def _order(text: str) -> str:
    _path(text.removeprefix("-"))
    return text


def _some_conditions(conditions: Any) -> Any:
    if not isinstance(conditions, dict) or not conditions.keys() - {"optional"}:
        raise ValueError('must be an object with at least one condition, such as {"eq": ...}')
    return conditions


def _few_fields(where: Any) -> Any:
    if isinstance(where, dict) and len(where) > WHERE_FIELDS:
        raise ValueError(f"has {len(where)} fields; the limit is {WHERE_FIELDS}")
    return where


FieldPath = Annotated[str, AfterValidator(_path)]
Order = Annotated[str, AfterValidator(_order)]
QueryLimit = Annotated[int, Field(ge=0, le=MOST_RECORDS)]
Summed = Annotated[list[FieldPath], Field(max_length=SUMMED_FIELDS)]

# `query.condition` checks these, since in a read they are known only once a call has come.
_TEXT, _NULL = {"type": "string"}, {"type": "null"}
_PLAIN = {"anyOf": [_TEXT, {"type": "number"}, {"type": "boolean"}, _NULL]}
_Operand = Annotated[Any, WithJsonSchema(_PLAIN)]
_Operands = Annotated[
    Any, WithJsonSchema({"anyOf": [{"type": "array", "items": _PLAIN}, _TEXT, _NULL]})
]
DeclaredLimit = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "integer"}, _TEXT, _NULL]})]

# `in` is a keyword, so it cannot be declared in a class body.
_OneOf = TypedDict("_OneOf", {"in": _Operands}, total=False)


@strict
class Conditions(_OneOf, total=False):
    eq: _Operand
    ne: _Operand
    exists: _Operand
    has: _Operand
    gt: _Operand
    gte: _Operand
    lt: _Operand
    lte: _Operand
    prefix: _Operand
    words: _Operand
    optional: bool


Where = Annotated[
    dict[FieldPath, Annotated[Conditions, BeforeValidator(_some_conditions)]],
    BeforeValidator(_few_fields),
]


@strict
class IndexFields(TypedDict):
    fields: NotRequired[Annotated[list[FieldPath], Field(min_length=1, max_length=INDEXED_FIELDS)]]
    words: NotRequired[FieldPath]


def _of_one_kind(index: IndexFields) -> IndexFields:
    if len(index) != 1:
        raise ValueError("needs exactly one of fields and words")
    if len(set(fields := index.get("fields", []))) < len(fields):
        raise ValueError("names a field more than once")
    return index


def _few_and_distinct(indexes: list[IndexFields], info: ValidationInfo) -> list[IndexFields]:
    if len(indexes) > (limit := limits_of(info).indexes):
        raise ValueError(f"has more than {limit} items (the limit indexes)")
    if any(index in indexes[:place] for place, index in enumerate(indexes)):
        raise ValueError("has the same index twice")
    return indexes


Indexes = Annotated[
    list[Annotated[IndexFields, AfterValidator(_of_one_kind)]], AfterValidator(_few_and_distinct)
]
