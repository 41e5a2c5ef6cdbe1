"""Tool definitions as model providers take them."""

from typing import Any, Literal

from referencing import Registry, Specification
from referencing.jsonschema import DRAFT202012, specification_with

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.transactions.tools import Tool

Format = Literal["openai", "anthropic"]

MOST_SUBSCHEMAS = 5000  # References can double a schema at each level.

_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_LOCATORS = {"$id", "$anchor", "$schema", *_DEFINITIONS}


def definition_of(tool: Tool, format: Format) -> JsonObject:
    named = {"name": tool.name, "description": tool.description}
    parameters = inlined(tool.parameters)
    if format == "anthropic":
        return named | {"input_schema": parameters}
    return {"type": "function", "function": named | {"parameters": {"properties": {}} | parameters}}


class _CannotInline(Exception):
    pass


def inlined(schema: JsonObject) -> JsonObject:
    """Without `$ref`s, which many models cannot follow. A recursive schema is left as it is."""
    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    resolver = Registry[Any]().resolver_with_root(draft.create_resource(schema))
    try:
        flat: JsonObject = _Inliner(draft).copy(schema, resolver, ())
    except (_CannotInline, RecursionError):
        return schema
    return {name: schema[name] for name in ("$schema",) if name in schema} | flat


class _Inliner:
    def __init__(self, draft: Specification[Any]) -> None:
        self._draft = draft
        self._room = MOST_SUBSCHEMAS

    def copy(self, schema: Any, resolver: Any, within: tuple[int, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        self._room -= 1
        is_dynamic = "$dynamicRef" in schema or "$recursiveRef" in schema
        if is_dynamic or self._room < 0 or id(schema) in within:
            raise _CannotInline
        within = (*within, id(schema))
        resolver = resolver.in_subresource(self._draft.create_resource(schema))
        # Only these are schemas. The rest is data, even where it has a member called $ref.
        subschemas = {id(each) for each in self._draft.subresources_of(schema)}

        def member(value: Any) -> Any:
            return self.copy(value, resolver, within) if id(value) in subschemas else value

        def members(value: Any) -> Any:
            if isinstance(value, list):
                return [member(item) for item in value]
            if isinstance(value, dict) and id(value) not in subschemas:
                return {name: member(item) for name, item in value.items()}
            return member(value)

        own = {k: members(v) for k, v in schema.items() if k not in _LOCATORS and k != "$ref"}
        if "$ref" not in schema:
            return own
        found = resolver.lookup(schema["$ref"])
        target = self.copy(found.contents, found.resolver, within)
        if isinstance(target, dict) and own.keys() <= _ANNOTATIONS:
            return target | own
        return own | {"allOf": [*own.get("allOf", ()), target]}
