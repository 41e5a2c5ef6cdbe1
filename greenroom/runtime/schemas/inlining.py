"""A schema in the form that most readers understand: draft 2020-12, with its references inlined.

References are followed by the walker that checks values, so they lead where they do in a check.
Where inlining would not end, or would grow too large, each target is put once in the root's `$defs`
instead. Either way no `$id` or anchor is left for a reader to resolve differently.
"""

import re
from collections import deque
from typing import Any

from greenroom.runtime.documents import JsonObject, encode
from greenroom.runtime.limits import KIB
from greenroom.runtime.schemas.drafts import DEFAULT_DRAFT
from greenroom.runtime.schemas.keywords import references
from greenroom.runtime.schemas.subschemas import with_subschemas
from greenroom.runtime.schemas.walker import Deadline, Draft, Place, Walker, resolver_for

MOST_GROWTH = 64 * KIB  # References can double a schema at each level.
MOST_LEVELS = 32  # Of subschemas. Some JSON parsers stop at 128 levels, and each takes two.
DEFINED = "#/$defs/"

ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_LOCATORS = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor"),
    *("$defs", "definitions", "$ref", "$dynamicRef", "$recursiveRef"),
}
# An earlier draft lets these hold anything, which would make a schema of 2020-12 malformed. Each of
# the first came with the keyword beside it, and each of the second now has a type.
_CAME_WITH = {"then": "if", "else": "if"} | dict.fromkeys(
    ("minContains", "maxContains", "contentSchema", "$vocabulary"), "unevaluatedItems"
)
_NOTES: dict[str, type] = {
    "examples": list,
    **dict.fromkeys(("$comment", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
}


def inlined(schema: JsonObject) -> JsonObject:
    """Takes a schema that passed `check_schema`."""
    draft = DEFAULT_DRAFT.of(schema)
    root = Place(Walker(draft, resolver_for(schema, draft), Deadline()), schema)
    try:
        return _Inliner(room=len(encode(schema)) + MOST_GROWTH).copy(root, within=())
    except _CannotInline:
        return _Gatherer(root).gathered()


class _CannotInline(Exception):
    pass


class _Inliner:
    def __init__(self, room: int) -> None:
        self._room = room

    def copy(self, place: Place, within: tuple[int, ...]) -> JsonObject:
        walker, schema = place
        own = _own_rules(place)
        self._room -= len(encode(with_subschemas(own, lambda _: {})))
        keywords = references(walker, schema) if isinstance(schema, dict) else []
        is_too_large = self._room < 0 or len(within) > MOST_LEVELS
        if is_too_large or id(schema) in within or keywords not in ([], ["$ref"]):
            raise _CannotInline
        within = (*within, id(schema))
        own = with_subschemas(own, lambda inner: self.copy(walker.evolve(inner), within))
        if not keywords:
            return own
        target = self.copy(walker.follow("$ref", schema["$ref"]), within)
        return target | own if own.keys() <= ANNOTATIONS else _and(own, target)


class _Gatherer:
    def __init__(self, root: Place) -> None:
        self._root = root
        self._pointers = {id(root.schema): "#"}
        self._names: set[str] = set()
        self._waiting: deque[tuple[str, Place]] = deque()

    def gathered(self) -> JsonObject:
        schema = self._copy(self._root)
        while self._waiting:
            name, place = self._waiting.popleft()
            schema.setdefault("$defs", {})[name] = self._copy(place)
        return schema

    def _copy(self, place: Place) -> JsonObject:
        walker, schema = place
        own = with_subschemas(_own_rules(place), lambda inner: self._copy(walker.evolve(inner)))
        for keyword in references(walker, schema) if isinstance(schema, dict) else ():
            target = walker.follow(keyword, schema[keyword])
            reference = {"$ref": self._pointer(target, schema[keyword])}
            own = _and(own, reference) if "$ref" in own else reference | own
        return own

    def _pointer(self, target: Place, reference: str) -> str:
        if id(target.schema) not in self._pointers:
            name = re.split(r"[^A-Za-z0-9_.-]", reference)[-1]
            while not name or name in self._names:
                name += f"_{len(self._names)}"
            self._names.add(name)
            self._pointers[id(target.schema)] = DEFINED + name
            self._waiting.append((name, target))
        return self._pointers[id(target.schema)]


def as_object(schema: JsonObject | bool) -> JsonObject:
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    return schema


def _and(schema: JsonObject, other: JsonObject) -> JsonObject:
    return schema | {"allOf": [*schema.get("allOf", ()), other]}


def _own_rules(place: Place) -> JsonObject:
    """What it says apart from its references, without what its draft would ignore."""
    draft, schema = place.walker.draft, as_object(place.schema)
    if draft.in_force(schema) is not schema:
        return _modernised({name: schema[name] for name in schema if name in ANNOTATIONS}, draft)
    own = {name: value for name, value in schema.items() if name not in _LOCATORS}
    return own if draft is DEFAULT_DRAFT else _modernised(own, draft)


def _modernised(schema: JsonObject, draft: Draft) -> JsonObject:
    later = DEFAULT_DRAFT.keywords.keys() - draft.keywords.keys()
    later |= {name for name, peer in _CAME_WITH.items() if peer not in draft.keywords}
    later |= {name for name, kind in _NOTES.items() if not isinstance(schema.get(name), kind)}
    modern: dict[str, Any] = {name: value for name, value in schema.items() if name not in later}
    rest = modern.pop("additionalItems", True)
    if isinstance(modern.get("items"), list):
        modern["prefixItems"], modern["items"] = modern["items"], rest
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True:  # In draft 4 it is a flag on the bound.
            modern[exclusive] = modern.pop(bound)
    return modern
