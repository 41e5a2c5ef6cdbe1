"""Whether a schema has a field, for noticing a misspelt name before any value is there."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.schemas.inlining import DEFINED, inlined

_OTHER_NAMES = ("patternProperties", "additionalProperties", "unevaluatedProperties")


class Unlisted(NamedTuple):
    position: int  # Of the name in the path.
    listed: list[str]  # The names that the schema has there.


class SchemaPaths:
    def __init__(self, schema: JsonObject) -> None:
        self._root = inlined(schema)

    def unlisted(self, path: Sequence[str | None]) -> Unlisted | None:
        """The first name of the path that the schema lacks. None in a path enters a list.

        A schema is judged only where it lists properties, forbids others, or is of another type
        than an object. A name that any branch of it lists is there.
        """
        parts = self._parts([self._root])
        for position, name in enumerate(path):
            if name is None:
                elements = self._parts(_elements(parts))
                parts = elements + self._parts(_elements(elements))  # `[]` flattens one level.
                continue
            listed = {each for part in parts for each in _names(part)}
            if name not in listed and _lists_all_names(parts):
                return Unlisted(position, sorted(listed))
            parts = self._parts(part.get("properties", {}).get(name) for part in parts)
        return None

    def _parts(self, schemas: Iterable[Any]) -> list[JsonObject]:
        """These schemas, and all within them that apply to the same value."""
        parts: dict[int, JsonObject] = {}
        waiting = list(schemas)
        while waiting:
            if isinstance(schema := waiting.pop(), dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                for keyword in ("allOf", "anyOf", "oneOf"):
                    waiting += schema.get(keyword, ())
                waiting += [schema.get(keyword) for keyword in ("if", "then", "else")]
                waiting += schema.get("dependentSchemas", {}).values()
                if reference := schema.get("$ref"):
                    defined = self._root.get("$defs", {})
                    waiting.append(defined.get(reference.removeprefix(DEFINED), self._root))
        return list(parts.values())


def _elements(parts: Iterable[JsonObject]) -> Iterator[Any]:
    for part in parts:
        yield part.get("items")
        yield from part.get("prefixItems", ())


def _names(part: JsonObject) -> list[str]:
    return [*part.get("properties", ()), *part.get("required", ())]


def _lists_all_names(parts: Sequence[JsonObject]) -> bool:
    others = [part[keyword] for part in parts for keyword in _OTHER_NAMES if keyword in part]
    if any(isinstance(each, dict) and each for each in others):
        return False
    types = [part["type"] for part in parts if "type" in part]
    is_no_object = bool(types) and not any("object" in each for each in types)
    return is_no_object or False in others or any(part.get("properties") for part in parts)
