"""Finding the faults of a schema before it is saved."""

from collections import defaultdict, deque
from collections.abc import Hashable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from referencing.exceptions import Unresolvable

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.schemas.drafts import DEFAULT_DRAFT
from greenroom.runtime.schemas.keywords import references
from greenroom.runtime.schemas.messages import describe, quote
from greenroom.runtime.schemas.patterns import compile_pattern
from greenroom.runtime.schemas.walker import Deadline, Draft, Place, Walker, resolver_for


def require_sound(document: JsonObject) -> None:
    """Visit every subschema that a check could reach, and raise ValueError at the first fault."""
    deadline = Deadline()
    draft = DEFAULT_DRAFT.of(document)
    _conform(document, draft, deadline)
    root = Place(Walker(draft, resolver_for(document, draft), deadline), document)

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
            draft = walker.draft.of(inner)
            if draft is not walker.draft:
                _conform(inner, draft, deadline)
            queue.append((walker.evolve(inner), True))

        same_value[id(schema)] += map(id, _in_place(walker.draft.in_force(schema), walker.draft))
        if anchor := _dynamic_anchor(schema):
            same_value[anchor].append(id(schema))
        for keyword in references(walker, schema):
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


def _conform(schema: Any, draft: Draft, deadline: Deadline) -> None:
    walker = Walker(draft, METASCHEMAS.resolver(draft.metaschema["$schema"].rstrip("#")), deadline)
    if error := walker.first_error(schema, draft.metaschema):
        raise ValueError(describe(error))


def _check_patterns(schema: JsonObject, deadline: Deadline) -> None:
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        deadline.check()
        try:
            compile_pattern(pattern)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"the pattern {quote(pattern)} cannot be used: {error}") from error


def _target(walker: Walker, keyword: str, reference: Any) -> Place:
    try:
        target = walker.follow(keyword, reference)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        # A pointer that leads through a list or a scalar raises whatever Python does.
        target = None
    if target is None or not isinstance(target.schema, dict | bool):
        raise ValueError(
            f"{keyword} {quote(reference)} names no schema in this document (none is fetched)"
        )
    return target


def _subschemas(schema: JsonObject, draft: Draft) -> list[JsonObject]:
    # The specification's list has `dependencies` only when the first of them is a schema.
    found = (*draft.specification.subresources_of(schema), *_in_place(schema, draft))
    return [inner for inner in found if isinstance(inner, dict)]


def _in_place(schema: JsonObject, draft: Draft) -> list[JsonObject]:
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
