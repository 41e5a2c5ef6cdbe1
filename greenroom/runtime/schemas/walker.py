"""Applying a schema to a value.

The jsonschema library supplies the metaschemas and the meaning of each keyword, as functions
that call back into a validator to apply subschemas. `Walker` stands in for that validator. The
library's own has no place for a deadline, builds a new validator for every subschema, and goes
back to its stock keywords wherever a subschema names `$schema`.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jsonschema import ValidationError
from referencing import Registry, Specification
from referencing.jsonschema import lookup_recursive_ref

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.schemas.messages import narrow, quote
from greenroom.runtime.schemas.patterns import compile_pattern

if TYPE_CHECKING:  # The library documents this class, but exports it from nowhere public.
    from referencing._core import Resolver


# Processor time of the checking thread, so that a busy server does not fail good values.
MAX_CHECK_SECONDS = 1.0


Keyword = Callable[["Walker", Any, Any, JsonObject], Iterable[ValidationError]]


@dataclass(frozen=True, eq=False)
class Draft:
    """One version of the JSON Schema specification."""

    metaschema: JsonObject
    specification: Specification[Any]
    keywords: Mapping[str, Keyword]
    ref_hides_siblings: bool
    known: Mapping[str, "Draft"]  # Those that a subschema can switch to, by their URI.

    def in_force(self, schema: JsonObject) -> JsonObject:
        return {"$ref": schema["$ref"]} if self.ref_hides_siblings and "$ref" in schema else schema

    def of(self, schema: Any) -> "Draft":
        """The draft that the schema names, or else this one."""
        if not isinstance(schema, dict) or "$schema" not in schema:
            return self
        if draft := self.known.get(str(schema["$schema"]).rstrip("#")):
            return draft
        known = ", ".join(self.known)
        raise ValueError(f"$schema {quote(schema['$schema'])} is not one of {known}")


class Deadline:
    __slots__ = ("_processor", "_wall")

    def __init__(self, seconds: float = float("inf")) -> None:
        seconds = min(seconds, MAX_CHECK_SECONDS)
        self._wall = time.monotonic() + seconds
        self._processor = time.thread_time() + seconds

    @property
    def has_passed(self) -> bool:
        return time.thread_time() >= self._processor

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


class Walker:
    """Applies the subschemas that share a draft and a base URI, during one check."""

    __slots__ = ("_targets", "deadline", "draft", "resolver")

    def __init__(self, draft: Draft, resolver: "Resolver[Any]", deadline: Deadline) -> None:
        self.draft = draft
        self.resolver = resolver
        self.deadline = deadline
        self._targets: dict[tuple[str, str], Place] = {}

    def first_error(self, value: Any, schema: JsonObject | bool) -> ValidationError | None:
        self.deadline.check()
        if isinstance(schema, bool):
            return None if schema else ValidationError(f"{quote(value)} is not allowed")
        keywords = self.draft.keywords
        for name, setting in self.draft.in_force(schema).items():
            if keyword := keywords.get(name):
                for error in keyword(self, setting, value, schema):
                    if not isinstance(error.validator, str):  # Else it came from a subschema.
                        error.validator, error.instance = name, value
                        narrow(error)
                    if name != "if":  # Its errors come with "then" or "else".
                        error.schema_path.appendleft(name)
                    return error
        return None

    def enter(self, schema: JsonObject | bool) -> "Walker":
        if isinstance(schema, bool) or not (
            "$id" in schema or "$schema" in schema or "id" in schema
        ):
            return self
        draft = self.draft.of(schema)
        resolver = self.resolver.in_subresource(draft.specification.create_resource(schema))
        return Walker(draft, resolver, self.deadline)

    def follow(self, keyword: str, reference: str) -> "Place":
        if (keyword, reference) not in self._targets:
            if keyword == "$recursiveRef":
                found = lookup_recursive_ref(self.resolver)
            else:
                found = self.resolver.lookup(reference)
            walker = Walker(self.draft.of(found.contents), found.resolver, self.deadline)
            self._targets[keyword, reference] = Place(walker, found.contents)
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
        self, instance: Any, schema: Any, path: str | int | None = None, schema_path: Any = None
    ) -> tuple[ValidationError, ...]:
        error = self.enter(schema).first_error(instance, schema)
        if error is None:
            return ()
        if path is not None:
            error.path.appendleft(path)
        if schema_path is not None:
            error.schema_path.appendleft(schema_path)
        return (error,)

    def evolve(self, schema: Any) -> "Place":
        return Place(self.enter(schema), schema)

    @staticmethod
    def is_type(instance: Any, name: str) -> bool:
        if isinstance(instance, bool):
            return name == "boolean"
        if name == "integer" and isinstance(instance, float):
            return instance.is_integer()
        return isinstance(instance, _CLASSES[name])


class Place(NamedTuple):
    """A subschema, with the walker that applies it."""

    walker: Walker
    schema: Any

    def is_valid(self, value: Any) -> bool:
        return self.walker.first_error(value, self.schema) is None


def resolver_for(document: JsonObject, draft: Draft) -> "Resolver[Any]":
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
