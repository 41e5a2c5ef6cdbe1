"""Copying a schema with its subschemas changed."""

from collections.abc import Callable
from typing import Any

from greenroom.runtime.documents import JsonObject

# Only these hold schemas. The rest is data, even where it looks like one.
_ONE_OR_A_LIST = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs"}

Change = Callable[[JsonObject], JsonObject]


def with_subschemas(schema: JsonObject, change: Change) -> JsonObject:
    """Changes those directly inside it, other than `true` and `false`."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    def member(keyword: str, value: Any) -> Any:
        if keyword in _BY_NAME and isinstance(value, dict):
            return {name: changed(each) for name, each in value.items()}
        if keyword in _ONE_OR_A_LIST:
            return [*map(changed, value)] if isinstance(value, list) else changed(value)
        return value

    return {keyword: member(keyword, value) for keyword, value in schema.items()}


def throughout(schema: JsonObject, change: Change) -> JsonObject:
    """Changes it and every subschema, the innermost first."""
    return change(with_subschemas(schema, lambda inner: throughout(inner, change)))
