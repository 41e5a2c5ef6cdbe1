"""Mistakes in a version that would give a wrong result and no error.

A read with a misspelt name gives null, and a guard that asks "has this been claimed?" then lets
everybody through. An approver is shown null for an amount. So a new version is refused for these.
A stored one is not judged again: it still opens, imports and can be made live, and
`greenroom check` lists it.
"""

from collections.abc import Iterator, Mapping, Sequence

from greenroom.runtime.documents import JsonObject, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.expressions import EACH, Expression, Path, explain_root
from greenroom.runtime.schemas.paths import SchemaPaths
from greenroom.runtime.transactions.approval_rule import expressions_in
from greenroom.runtime.transactions.functions import (
    Definition,
    VersionFields,
    expressions_of,
    quoting_hint,
)


def _object(*names: str, **described: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {name: {} for name in names} | described}


_RECORD = _object("data", "etag", "key")
_RECORDS = {"type": "array", "items": _RECORD}
_ENTRIES = {  # What each kind of read puts under `reads`.
    "record": SchemaPaths(_RECORD),
    "records": SchemaPaths(_RECORDS),
    "counter": SchemaPaths(_object("counter", "datastore", "next")),
    "query": SchemaPaths(_object("count", "next_cursor", "sums", records=_RECORDS)),
}
_DECLARED_IN = {"arguments": "parameters", "result": "output_schema"}


def first_pitfall(definition: Definition, fields: VersionFields) -> GreenroomError | None:
    """`fields` are those from which it was defined."""
    return next(pitfalls(definition, states_runs_as="runs_as" in fields), None)


def pitfalls(definition: Definition, *, states_runs_as: bool) -> Iterator[GreenroomError]:
    if not (definition.reads or definition.approval):
        return
    schemas = {"arguments": SchemaPaths(definition.parameters)}
    for index, read in enumerate(definition.reads):
        earlier = definition.reads[:index]
        for field, source in expressions_of(index, read):
            if problem := _unknown_name(field, source, schemas, definition.context, earlier):
                yield invalid(field, f"{field} {problem}")
    schemas["result"] = SchemaPaths(definition.output_schema or {})
    for field, source in expressions_in(definition.approval or {}):
        if problem := _unknown_name(field, source, schemas, definition.context, definition.reads):
            yield invalid(field, f"{field} {problem}")
    if not states_runs_as and (datastore := _queried_and_written(definition)):
        yield invalid(
            "runs_as",
            f"This version queries and writes {datastore!r}, and persons can call it, so it must "
            'state runs_as. With "backend" all callers work on the same records, as a booking '
            'needs. With "caller" each person has records of their own, and no query sees '
            'another person\'s. Or close it to persons with callers = ["backend"].',
        )


def _unknown_name(
    field: str,
    source: str,
    schemas: Mapping[str, SchemaPaths],
    context: Sequence[str],
    earlier: Sequence[JsonObject],
) -> str | None:
    expression = Expression(source)
    entries = {read["as"]: _ENTRIES[read["kind"]] for read in earlier}
    shown = [name for name in context if name != "random"]  # The seed is in no input.
    readable = {**dict.fromkeys(schemas), "context": shown, "reads": entries}
    if root := expression.unknown_root(readable):
        may_be_text = root[0] not in readable or len(root) == 1
        hint = quoting_hint(field, source) if may_be_text else ""
        return f"{explain_root(root, readable)}.{hint}"
    for path in expression.paths():
        match path:
            case (str(name), *rest) if name in schemas:
                start, unlisted, lacker = 1, schemas[name].unlisted(rest), _DECLARED_IN[name]
            case ("reads", str(alias), *rest):
                start, unlisted, lacker = 2, entries[alias].unlisted(rest), "that read"
            case _:
                continue
        if unlisted:
            name = _spelt(path[: start + unlisted.position + 1])
            listed = printable(", ".join(unlisted.listed)) or "no fields"
            return f"reads {name}, which {lacker} does not have (there it has {listed})."
    return None


def _spelt(path: Path) -> str:
    steps = ("[]" if step is EACH else f".{step}" for step in path)
    return printable("".join(steps).removeprefix("."))


def _queried_and_written(definition: Definition) -> str | None:
    if definition.internal or "persons" not in definition.admitted:
        return None
    queried = (read["datastore"] for read in definition.reads if read["kind"] == "query")
    return next((name for name in queried if name in definition.writes), None)
