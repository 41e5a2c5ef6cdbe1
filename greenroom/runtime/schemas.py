"""JSON Schema checks that fetch nothing and cannot stall.

The jsonschema library supplies the metaschemas and the meaning of each keyword, as functions
that call back into a validator to apply subschemas. `_Walker` stands in for that validator. The
library's own has no place for a deadline, builds a new validator for every subschema, and goes
back to its stock keywords wherever a subschema names `$schema`.

The keywords written here replace those that are inexact (`multipleOf`), quadratic
(`uniqueItems`) or run a pattern without a time limit, and those that need the resolver.
"""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NamedTuple

import jsonschema
from jsonschema import ValidationError
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import lookup_recursive_ref, specification_with

from greenroom.runtime.errors import invalid
from greenroom.runtime.patterns import compile_pattern

if TYPE_CHECKING:
    from referencing._core import Resolver

# Processor time of the checking thread, so that a busy server does not fail good values.
MAX_CHECK_SECONDS = 1.0

_Object = dict[str, Any]
_Errors = Iterator[ValidationError]
_Keyword = Callable[["_Walker", Any, Any, _Object], Iterable[ValidationError]]


class Schema:
    """A document that passed `check_schema`. Any number of threads may use it at once."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._draft = _draft_of(document, _DEFAULT_DRAFT)
        self._resolver = _resolver_for(document, self._draft)

    def violation(self, value: Any) -> str | None:
        """What is wrong with `value` and where, or None. Never raises."""
        try:
            walker = _Walker(self._draft, self._resolver, _Deadline())
            error = walker.first_error(value, self._document)
            return None if error is None else _describe(error)
        except TimeoutError:
            return f"the check against the schema takes too long (over {MAX_CHECK_SECONDS:g} s)"
        except RecursionError:
            return "the check against the schema is nested too deeply"
        except Exception as error:
            return f"the value cannot be checked against the schema ({type(error).__name__})"


def check_schema(document: dict[str, Any], field: str) -> None:
    """Refuse a schema that could not be applied to every value."""
    try:
        # Subschemas are told apart by identity, and a Python caller may use one object twice.
        _audit(json.loads(json.dumps(document)))
    except ValueError as error:
        raise invalid(field, f"The schema is not valid: {error}.") from error
    except TimeoutError as error:
        raise invalid(field, "The schema takes too long to check. Make it smaller.") from error
    except RecursionError as error:
        raise invalid(field, "The schema is nested too deeply.") from error
    except (AttributeError, TypeError) as error:
        # The resolver reads identifiers before any metaschema of an inner draft has seen them.
        raise invalid(field, "The schema has a part that does not fit its $schema.") from error


# Applying a schema


@dataclass(frozen=True, eq=False)
class _Draft:
    metaschema: _Object
    specification: Specification[Any]
    keywords: Mapping[str, _Keyword]
    ref_hides_siblings: bool

    def in_force(self, schema: _Object) -> _Object:
        return {"$ref": schema["$ref"]} if self.ref_hides_siblings and "$ref" in schema else schema


class _Deadline:
    __slots__ = ("_processor", "_wall")

    def __init__(self) -> None:
        self._wall = time.monotonic() + MAX_CHECK_SECONDS
        self._processor = time.thread_time() + MAX_CHECK_SECONDS

    def check(self) -> None:
        # The wall clock is the cheaper one to read, and is never behind.
        if time.monotonic() > self._wall:
            self.seconds_left()

    def seconds_left(self) -> float:
        left = self._processor - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left


_CLASSES: dict[str, type | tuple[type, ...]] = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "null": type(None),
    "number": (int, float),
    "integer": int,
}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class _Walker:
    """Applies the subschemas that share a draft and a base URI, during one check."""

    __slots__ = ("_targets", "deadline", "draft", "resolver")

    def __init__(self, draft: _Draft, resolver: "Resolver[Any]", deadline: _Deadline) -> None:
        self.draft = draft
        self.resolver = resolver
        self.deadline = deadline
        self._targets: dict[tuple[str, str], _Place] = {}

    def first_error(self, value: Any, schema: _Object | bool) -> ValidationError | None:
        self.deadline.check()
        if isinstance(schema, bool):
            return None if schema else ValidationError(f"{_quote(value)} is not allowed")
        keywords = self.draft.keywords
        for name, setting in self.draft.in_force(schema).items():
            if keyword := keywords.get(name):
                for error in keyword(self, setting, value, schema):
                    if not isinstance(error.validator, str):  # Else it came from a subschema.
                        error.validator, error.instance = name, value
                        _narrow(error)
                    return error
        return None

    def enter(self, schema: _Object | bool) -> "_Walker":
        if isinstance(schema, bool) or not (
            "$id" in schema or "$schema" in schema or "id" in schema
        ):
            return self
        draft = _draft_of(schema, self.draft)
        resolver = self.resolver.in_subresource(draft.specification.create_resource(schema))
        return _Walker(draft, resolver, self.deadline)

    def follow(self, keyword: str, reference: str) -> "_Place":
        if (keyword, reference) not in self._targets:
            if keyword == "$recursiveRef":
                found = lookup_recursive_ref(self.resolver)
            else:
                found = self.resolver.lookup(reference)
            walker = _Walker(_draft_of(found.contents, self.draft), found.resolver, self.deadline)
            self._targets[keyword, reference] = _Place(walker, found.contents)
        return self._targets[keyword, reference]

    def matches(self, pattern: str, text: str) -> bool:
        self.deadline.check()
        compiled = compile_pattern(pattern)
        if len(text) <= 1024:
            # Taking the GIL back can cost a thousand times what an ordinary match does.
            with suppress(TimeoutError):
                return bool(compiled.search(text, concurrent=False, timeout=0.002))
        return bool(compiled.search(text, concurrent=True, timeout=self.deadline.seconds_left()))

    # What the library's keywords call, under the library's names.

    def descend(
        self, instance: Any, schema: Any, path: str | int | None = None, schema_path: object = None
    ) -> tuple[ValidationError, ...]:
        error = self.enter(schema).first_error(instance, schema)
        if error is None:
            return ()
        if path is not None:
            error.path.appendleft(path)
        return (error,)

    def evolve(self, schema: Any) -> "_Place":
        return _Place(self.enter(schema), schema)

    @staticmethod
    def is_type(instance: Any, name: str) -> bool:
        if isinstance(instance, bool):
            return name == "boolean"
        if name == "integer" and isinstance(instance, float):
            return instance.is_integer()
        return isinstance(instance, _CLASSES[name])


class _Place(NamedTuple):
    """A subschema, with the walker that applies it."""

    walker: _Walker
    schema: Any

    def is_valid(self, value: Any) -> bool:
        return self.walker.first_error(value, self.schema) is None


def _resolver_for(document: _Object, draft: _Draft) -> "Resolver[Any]":
    """Resolves within the document alone: a registry without `retrieve` fetches nothing."""
    # Without a base URI, the root would be left out of the scope that `$dynamicRef` searches.
    base = "urn:greenroom:schema"
    root = draft.specification.create_resource(document)
    registry: Registry[Any] = Registry().with_resource(base, root)
    # Indexing anchors now spares every check from doing so. It trips over a `dependencies` that
    # mixes schemas and lists, where references by JSON pointer still work.
    with suppress(AttributeError):
        registry = registry.crawl()
    return registry.resolver(base).in_subresource(root)


# Keywords


def _type(walker: _Walker, names: str | list[str], value: Any, schema: _Object) -> _Errors:
    names = [names] if isinstance(names, str) else names
    for name in names:
        if walker.is_type(value, name):
            return
    yield ValidationError(f"{_quote(value)} is not of type {' or '.join(names)}")


def _multiple_of(walker: _Walker, step: float, value: Any, schema: _Object) -> _Errors:
    # A float's shortest decimal form is the number that its author wrote.
    def exact(number: float) -> Fraction | int:
        return Fraction(repr(number)) if isinstance(number, float) else number

    if walker.is_type(value, "number") and exact(value) % exact(step):
        yield ValidationError(f"{_quote(value)} is not a multiple of {step}")


def _unique_items(walker: _Walker, wanted: bool, value: Any, schema: _Object) -> _Errors:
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


def _pattern(walker: _Walker, pattern: str, value: Any, schema: _Object) -> _Errors:
    if isinstance(value, str) and not walker.matches(pattern, value):
        yield ValidationError(f"{_quote(value)} does not match the pattern {pattern}")


def _pattern_properties(walker: _Walker, rules: _Object, value: Any, schema: _Object) -> _Errors:
    if isinstance(value, dict):
        for pattern, rule in rules.items():
            for key in value:
                if walker.matches(pattern, key):
                    yield from walker.descend(value[key], rule, key)


def _additional_properties(walker: _Walker, rule: Any, value: Any, schema: _Object) -> _Errors:
    if isinstance(value, dict):
        for key in _undeclared(walker, schema, value):
            yield from _extra_property(walker, rule, value, key)


def _extra_property(walker: _Walker, rule: Any, value: _Object, key: str) -> _Errors:
    if rule is False:
        yield ValidationError(f"the property {_quote(key)} is not allowed")
    else:
        yield from walker.descend(value[key], rule, key)


def _undeclared(walker: _Walker, schema: _Object, keys: Iterable[str]) -> list[str]:
    named = schema.get("properties", ())
    left = [key for key in keys if key not in named]
    for pattern in schema.get("patternProperties", ()):
        left = [key for key in left if not walker.matches(pattern, key)]
    return left


def _unevaluated_properties(walker: _Walker, rule: Any, value: Any, schema: _Object) -> _Errors:
    if not isinstance(value, dict):
        return
    left = list(value)
    for _, applied in _satisfied(_Place(walker, schema), value):
        if "additionalProperties" in applied:
            return
        if "unevaluatedProperties" in applied and applied is not schema:
            return
        left = _undeclared(walker, applied, left)
    for key in left:
        yield from _extra_property(walker, rule, value, key)


def _unevaluated_items(walker: _Walker, rule: Any, value: Any, schema: _Object) -> _Errors:
    if not isinstance(value, list):
        return
    left = list(range(len(value)))
    for inner, applied in _satisfied(_Place(walker, schema), value):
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


def _satisfied(place: _Place, value: Any) -> Iterator[_Place]:
    """The schema, and the subschemas whose work on the same value counts as evaluation."""
    walker, schema = place
    walker.deadline.check()
    if isinstance(schema, bool):
        return
    schema = walker.draft.in_force(schema)
    yield _Place(walker, schema)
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
        *(walker.follow(keyword, schema[keyword]) for keyword in _references(walker, schema)),
        *map(walker.evolve, required),
        *(branch for branch in map(walker.evolve, optional) if branch.is_valid(value)),
    ):
        yield from _satisfied(inner, value)


def _additional_items(walker: _Walker, rule: Any, value: Any, schema: _Object) -> _Errors:
    # The library's raises beside `"items": true`.
    if isinstance(value, list) and isinstance(schema.get("items"), list):
        for index in range(len(schema["items"]), len(value)):
            yield from walker.descend(value[index], rule, index)


def _reference(keyword: str) -> _Keyword:
    def apply(walker: _Walker, reference: str, value: Any, schema: _Object) -> _Errors:
        walker, target = walker.follow(keyword, reference)
        if error := walker.first_error(value, target):
            yield error

    return apply


def _references(walker: _Walker, schema: _Object) -> list[str]:
    return [name for name in _REFERENCES if name in schema and name in walker.draft.keywords]


_REPLACEMENTS: dict[str, _Keyword] = {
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


# Drafts


def _adapt(stock: Any) -> _Draft:
    keywords = {name: _REPLACEMENTS.get(name, rule) for name, rule in stock.VALIDATORS.items()}
    del keywords["format"]  # An annotation, as the specification has it by default.
    return _Draft(
        metaschema=stock.META_SCHEMA,
        specification=specification_with(stock.META_SCHEMA["$schema"]),
        keywords=keywords,
        ref_hides_siblings="unevaluatedItems" not in keywords,  # Both changed in 2019-09.
    )


_DRAFTS = {
    stock.META_SCHEMA["$schema"].rstrip("#"): _adapt(stock)
    for stock in (
        jsonschema.Draft202012Validator,
        jsonschema.Draft201909Validator,
        jsonschema.Draft7Validator,
        jsonschema.Draft6Validator,
        jsonschema.Draft4Validator,
    )
}
_DEFAULT_DRAFT = _DRAFTS["https://json-schema.org/draft/2020-12/schema"]


def _draft_of(schema: Any, inherited: _Draft) -> _Draft:
    if not isinstance(schema, dict) or "$schema" not in schema:
        return inherited
    if draft := _DRAFTS.get(str(schema["$schema"]).rstrip("#")):
        return draft
    raise ValueError(f"$schema {_quote(schema['$schema'])} is not one of {', '.join(_DRAFTS)}")


# Checking a schema


def _audit(document: _Object) -> None:
    """Visit every subschema that a check could reach, and raise ValueError at the first fault."""
    deadline = _Deadline()
    draft = _draft_of(document, _DEFAULT_DRAFT)
    _conform(document, draft, deadline)
    root = _Place(_Walker(draft, _resolver_for(document, draft), deadline), document)

    # A cycle among schemas that apply to the same value never ends. Any other uses the value up.
    same_value: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
    seen = set()
    # Each place comes with whether a metaschema has seen it. References wait at the far end, so
    # that they need one only if they lead outside the known keywords.
    queue = deque([(root, True)])
    while queue:
        deadline.check()
        (walker, schema), conforms = queue.pop()
        if isinstance(schema, bool) or (id(schema), walker.draft) in seen:
            continue
        seen.add((id(schema), walker.draft))
        if not conforms:
            _conform(schema, walker.draft, deadline)
        _check_patterns(schema, deadline)
        for inner in _subschemas(schema, walker.draft):
            draft = _draft_of(inner, walker.draft)
            if draft is not walker.draft:
                _conform(inner, draft, deadline)
            queue.append((walker.evolve(inner), True))

        same_value[id(schema)] += map(id, _in_place(walker.draft.in_force(schema), walker.draft))
        if anchor := _dynamic_anchor(schema):
            same_value[anchor].append(id(schema))
        for keyword in _references(walker, schema):
            target = _target(walker, keyword, schema[keyword])
            queue.appendleft((target, False))
            same_value[id(schema)].append(id(target.schema))
            anchor = _dynamic_anchor(target.schema)
            if keyword != "$ref" and anchor == (schema[keyword].partition("#")[2] or "#"):
                same_value[id(schema)].append(anchor)  # It may land on any anchor of that name.
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        raise ValueError(
            "a $ref is endless: it leads back to itself without entering a property or an item"
        ) from None


def _conform(schema: Any, draft: _Draft, deadline: _Deadline) -> None:
    walker = _Walker(draft, METASCHEMAS.resolver(draft.metaschema["$schema"].rstrip("#")), deadline)
    if error := walker.first_error(schema, draft.metaschema):
        raise ValueError(_describe(error))


def _check_patterns(schema: _Object, deadline: _Deadline) -> None:
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        deadline.check()
        try:
            compile_pattern(pattern)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"the pattern {_quote(pattern)} cannot be used: {error}") from error


def _target(walker: _Walker, keyword: str, reference: Any) -> _Place:
    try:
        target = walker.follow(keyword, reference)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        # A pointer that leads through a list or a scalar raises whatever Python does.
        target = None
    if target is None or not isinstance(target.schema, dict | bool):
        raise ValueError(
            f"{keyword} {_quote(reference)} names no schema in this document (none is fetched)"
        )
    return target


def _subschemas(schema: _Object, draft: _Draft) -> list[_Object]:
    # The specification's list has `dependencies` only when the first of them is a schema.
    found = (*draft.specification.subresources_of(schema), *_in_place(schema, draft))
    return [inner for inner in found if isinstance(inner, dict)]


def _in_place(schema: _Object, draft: _Draft) -> list[_Object]:
    """The subschemas that apply to the very value that `schema` applies to."""
    found = []
    for keyword in draft.keywords.keys() & schema.keys():
        match keyword:
            case "allOf" | "anyOf" | "oneOf":
                found += schema[keyword]
            case "dependentSchemas" | "dependencies":
                found += schema[keyword].values()
            case "if":
                found += [schema["if"], schema.get("then"), schema.get("else")]
            case "not":
                found.append(schema["not"])
    return [inner for inner in found if isinstance(inner, dict)]


def _dynamic_anchor(schema: Any) -> str | None:
    """The name by which a dynamic reference finds this schema. Draft 2019-09 has only "#"."""
    if isinstance(schema, bool):
        return None
    name = "#" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
    return name if isinstance(name, str) else None


# Messages


def _narrow(error: ValidationError) -> None:
    """Keep the few failed alternatives worth telling of. All of them can be exponentially many."""
    # An alternative of another type altogether is seldom the one that was meant.
    meant = [each for each in error.context if each.path or each.validator != "type"]
    error.context = (meant or error.context)[:4]
    if len(error.context) > 1:
        for each in error.context:
            each.context = []


def _describe(error: ValidationError) -> str:
    if error.context:
        return _shorten("; or ".join(dict.fromkeys(map(_describe, error.context))), 400)

    message = error.message
    if error.validator not in _REPLACEMENTS:
        # The library quotes the whole value, and as Python would write it.
        rest = message.removeprefix(f"{error.instance!r} ")
        message = message if rest == message else f"{_quote(error.instance)} {rest}"
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{_quote(step)}]"
        for step in error.absolute_path
    )
    where = _shorten("".join(steps).removeprefix("."), 120)
    return f"{where}: {_shorten(message, 270)}" if where else _shorten(message, 270)


def _quote(value: Any) -> str:
    """The start of a value as JSON. The rest of a large one is never rendered."""
    text = ""
    for chunk in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += chunk
        if len(text) > 60:
            break
    return _shorten(text, 60)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
