"""Keywords in place of the library's that are inexact (`multipleOf`), are quadratic
(`uniqueItems`), run a pattern without a time limit, or need the resolver.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import ValidationError

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.schemas.messages import quote
from greenroom.runtime.schemas.walker import Keyword, Walker

Errors = Iterator[ValidationError]

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def _type(walker: Walker, names: str | list[str], value: Any, schema: JsonObject) -> Errors:
    names = [names] if isinstance(names, str) else names
    for name in names:
        if walker.is_type(value, name):
            return
    yield ValidationError(f"{quote(value)} is not of type {' or '.join(names)}")


def _multiple_of(walker: Walker, step: float, value: Any, schema: JsonObject) -> Errors:
    # A float's shortest decimal form is the number that its author wrote.
    def exact(number: float) -> Fraction | int:
        return Fraction(repr(number)) if isinstance(number, float) else number

    if walker.is_type(value, "number") and exact(value) % exact(step):
        yield ValidationError(f"{quote(value)} is not a multiple of {step}")


def _unique_items(walker: Walker, wanted: bool, value: Any, schema: JsonObject) -> Errors:
    if wanted and isinstance(value, list):
        seen: dict[str, int] = {}
        for index, item in enumerate(value):
            walker.deadline.check()
            first = seen.setdefault(_fingerprint(item), index)
            if first != index:
                yield ValidationError(f"items {first} and {index} are equal, but must be unique")


def _fingerprint(value: Any) -> str:
    """Equal for equal JSON values. Text, because the hashes of numbers can be made to collide."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key!r}:{_fingerprint(value[key])}' for key in sorted(value))}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_fingerprint, value))}]"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return hex(value) if type(value) is int else repr(value)


def _pattern(walker: Walker, pattern: str, value: Any, schema: JsonObject) -> Errors:
    if isinstance(value, str) and not walker.matches(pattern, value):
        yield ValidationError(f"{quote(value)} does not match the pattern {pattern}")


def _pattern_properties(
    walker: Walker, rules: JsonObject, value: Any, schema: JsonObject
) -> Errors:
    if isinstance(value, dict):
        for pattern, rule in rules.items():
            for key in value:
                if walker.matches(pattern, key):
                    yield from walker.descend(value[key], rule, key, pattern)


def _additional_properties(walker: Walker, rule: Any, value: Any, schema: JsonObject) -> Errors:
    if isinstance(value, dict):
        for key in _undeclared(walker, schema, value):
            yield from _extra_property(walker, rule, value, key)


def _extra_property(walker: Walker, rule: Any, value: JsonObject, key: str) -> Errors:
    if rule is False:
        yield ValidationError(f"the property {quote(key)} is not allowed")
    else:
        yield from walker.descend(value[key], rule, key)


def _undeclared(walker: Walker, schema: JsonObject, keys: Iterable[str]) -> list[str]:
    named = schema.get("properties", ())
    left = [key for key in keys if key not in named]
    for pattern in schema.get("patternProperties", ()):
        left = [key for key in left if not walker.matches(pattern, key)]
    return left


def _unevaluated_properties(walker: Walker, rule: Any, value: Any, schema: JsonObject) -> Errors:
    if not isinstance(value, dict):
        return
    left = list(value)
    for _, applied in _satisfied(walker, schema, value):
        if "additionalProperties" in applied:
            return
        if "unevaluatedProperties" in applied and applied is not schema:
            return
        left = _undeclared(walker, applied, left)
    for key in left:
        yield from _extra_property(walker, rule, value, key)


def _unevaluated_items(walker: Walker, rule: Any, value: Any, schema: JsonObject) -> Errors:
    if not isinstance(value, list):
        return
    left = list(range(len(value)))
    for inner, applied in _satisfied(walker, schema, value):
        modern = "prefixItems" in inner.draft.keywords
        prefix, rest = applied.get("prefixItems", ()) if modern else (), "items"
        if isinstance(applied.get("items"), list):
            prefix, rest = applied["items"], "additionalItems"
        if rest in applied or ("unevaluatedItems" in applied and applied is not schema):
            return
        left = [index for index in left if index >= len(prefix)]
        if modern and "contains" in applied:
            left = [index for index in left if inner.descend(value[index], applied["contains"])]
    for index in left:
        yield from walker.descend(value[index], rule, index)


def _satisfied(walker: Walker, schema: Any, value: Any) -> Iterator[tuple[Walker, Any]]:
    """The schema, and the subschemas whose work on the same value counts as evaluation."""
    walker.deadline.check()
    if isinstance(schema, bool):
        return
    schema = walker.draft.in_force(schema)
    yield walker, schema
    # Where one of the first kind fails so does the schema, and that is the error to report.
    required = list(schema.get("allOf", ()))
    optional = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if isinstance(value, dict):
        required += [
            rule for key, rule in schema.get("dependentSchemas", {}).items() if key in value
        ]
    if "if" in schema:
        if walker.evolve(schema["if"]).is_valid(value):
            required += [schema["if"], schema.get("then", True)]
        else:
            required.append(schema.get("else", True))
    for inner in (
        *(walker.follow(keyword, schema[keyword]) for keyword in references(walker, schema)),
        *map(walker.evolve, required),
        *(branch for branch in map(walker.evolve, optional) if branch.is_valid(value)),
    ):
        yield from _satisfied(*inner, value)


def _additional_items(walker: Walker, rule: Any, value: Any, schema: JsonObject) -> Errors:
    # The library's raises beside `"items": true`.
    if isinstance(value, list) and isinstance(schema.get("items"), list):
        for index in range(len(schema["items"]), len(value)):
            yield from walker.descend(value[index], rule, index)


def _reference(keyword: str) -> Keyword:
    def apply(walker: Walker, reference: str, value: Any, schema: JsonObject) -> Errors:
        walker, target = walker.follow(keyword, reference)
        if error := walker.first_error(value, target):
            yield error

    return apply


def references(walker: Walker, schema: JsonObject) -> list[str]:
    return [name for name in _REFERENCES if name in schema and name in walker.draft.keywords]


REPLACEMENTS: dict[str, Keyword] = {
    "type": _type,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "additionalItems": _additional_items,
    "unevaluatedProperties": _unevaluated_properties,
    "unevaluatedItems": _unevaluated_items,
    **{keyword: _reference(keyword) for keyword in _REFERENCES},
}
