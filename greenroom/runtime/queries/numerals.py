"""Numerals: texts that spell a number, such as "9.50", which is how a `Decimal` is stored.

A sum adds them. They cannot be ordered, since an index holds them as text, where "100.00" comes
before "20.25". So a query whose answer would depend on that fails, unless the datastore's schema
says that the field is text.
"""

import re
from decimal import Decimal
from typing import Any

from greenroom.runtime.documents import JsonObject

# As JSON writes a number. An exponent needs its sign, so that an id such as "12e4" is plain text.
# The lengths bound the cost of a sum.
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,299})(\.[0-9]{1,300})?([eE][+-][0-9]{1,3})?")
_MOST_SCHEMAS = 200  # That are looked at for one field, since references can form a cycle.


class Numeral(Decimal):
    """The number that a text spells."""


def is_numeral(value: Any) -> bool:
    return type(value) is str and _NUMERAL.fullmatch(value) is not None


def as_number(numeral: str) -> int | float:
    """What the numeral would be if it had been stored as a number."""
    exact = Decimal(numeral)
    return int(exact) if exact == exact.to_integral_value() else float(exact)


def is_declared_text(root: JsonObject, field: str) -> bool:
    """Whether a schema says that the field is a string, or else null."""
    visits = iter(range(_MOST_SCHEMAS))

    def says_so(schema: Any, path: list[str]) -> bool:
        if type(schema) is not dict or next(visits, None) is None:
            return False
        named = schema.get("type")
        types = set(named) if type(named) is list else {named}
        if types <= ({"null"} if path else {"string", "null"}):
            return True
        choices = schema.get("anyOf") or schema.get("oneOf")
        other = None if "patternProperties" in schema else schema.get("additionalProperties")
        return (
            (bool(path) and says_so(schema.get("properties", {}).get(path[0], other), path[1:]))
            or says_so(_referred_to(schema, root), path)
            or any(says_so(part, path) for part in schema.get("allOf", ()))
            or bool(choices and all(says_so(choice, path) for choice in choices))
        )

    return says_so(root, field.split("."))


def _referred_to(schema: JsonObject, root: JsonObject) -> Any:
    start, *names = schema.get("$ref", "").split("/")
    target: Any = root if start == "#" else None
    for name in names:
        target = target.get(name) if type(target) is dict else None
    return target
