"""A query as a version declares it, with expressions where the route has values."""

from collections.abc import Callable, Iterator
from typing import Any

from greenroom.runtime.documents import JsonObject, field_name, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.expressions import Expression
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE
from greenroom.runtime.queries.query import (
    EVERY_MATCH,
    Query,
    checked_limit,
    condition,
    make_query,
)

Path = tuple[str, ...]


class DeclaredQuery:
    def __init__(self, read: JsonObject) -> None:
        self._read = read
        self._expressions = {source: Expression(source) for _, source in expressions_in(read)}
        self._fleeting = {
            (path[1], path[2])
            for path, source in expressions_in(read)
            if path[0] == "where" and any(map(_is_fleeting, self._expressions[source].roots()))
        }

    def bound(
        self, evaluate: Callable[[Expression], Any], may_be_null: Callable[[Expression], bool]
    ) -> Query:
        """`may_be_null` is asked about each required operand that gives null."""

        def value_of(given: Any) -> Any:
            if type(given) is list:
                return [value_of(each) for each in given]
            if type(given) is not str:
                return given
            try:
                return evaluate(self._expressions[given])
            except ValueError as error:
                problem = f"`{printable(given)}` could not be evaluated: {error}."
                raise invalid(None, problem) from None

        def operand_of(field: str, test: str, given: Any) -> Any:
            operand = value_of(given)
            if read["where"][field].get("optional"):
                return operand
            pairs = zip(given, operand, strict=True) if type(given) is list else [(given, operand)]
            for source, value in pairs:
                has_null = value is None or (type(value) is list and None in value)
                if has_null and not may_be_null(self._expressions[source]):
                    raise _null_operand(("where", field, test), source)
            return operand

        read = self._read
        where = {
            field: {test: operand_of(field, test, given) for test, given in conditions.items()}
            for field, conditions in (read.get("where") or {}).items()
        }
        paging = {name: value_of(read.get(name)) for name in ("limit", "cursor")}
        fields = read | paging | {"where": where}
        return make_query(read["datastore"], fields, self._fleeting, _default_limit(read))


def _null_operand(path: Path, source: str) -> GreenroomError:
    return _fault(
        path,
        f"needs a value, but `{printable(source)}` gave null. That would match nothing, and a "
        "write must not rest on it. Give the value, or make the condition optional",
    )


def _default_limit(read: JsonObject) -> int:
    """A read without a cursor cannot ask for a second page, so its first must be whole."""
    return EVERY_MATCH if read.get("cursor") is None else DEFAULT_PAGE_SIZE


def sample_of(read: JsonObject) -> Query:
    """With made-up operands, which is enough to tell which indexes serve it."""
    samples = {"in": ["a"], "exists": True}
    where = {
        field: {test: samples.get(test, "a") for test in conditions if test != "optional"}
        for field, conditions in (read.get("where") or {}).items()
    }
    limit = _default_limit(read) if read.get("limit") is None else DEFAULT_PAGE_SIZE
    fields = read | {"where": where, "limit": None, "cursor": None}
    return make_query(read["datastore"], fields, default_limit=limit)


def check_query(read: JsonObject) -> None:
    """Its expressions are known to compile. The error's field is from the read on."""
    if type(read.get("limit")) is not str:
        checked_limit(read.get("limit"))
    for path, operand in _operands_in(read):
        _check_constant(path, operand)
    for path, source in expressions_in(read):
        is_optional = path[0] == "where" and read["where"][path[1]].get("optional")
        roots = Expression(source).roots()
        if is_optional and any(root == ("context", "subject")[: len(root)] for root in roots):
            problem = "uses context.subject, so it cannot be optional: it would list everyone's"
            raise _fault(path, f"{problem} records to a caller who is no person")


def _check_constant(path: Path, operand: Any) -> None:
    _, field, test = path
    if operand is None or (type(operand) is list and None in operand):
        raise _fault(path, "has null, which matches nothing. To find what is absent, use exists")
    if type(operand) is not str:
        condition(field, test, operand)


def _fault(path: Path, problem: str) -> GreenroomError:
    return invalid(field_name(path), f"{field_name(path)} {problem}.")


def _is_fleeting(root: Path) -> bool:
    return root[:1] == ("context",) and root != ("context", "subject")


def _operands_in(read: JsonObject) -> Iterator[tuple[Path, Any]]:
    for field, conditions in (read.get("where") or {}).items():
        yield from (
            (("where", field, t), each) for t, each in conditions.items() if t != "optional"
        )


def expressions_in(read: JsonObject) -> Iterator[tuple[Path, str]]:
    paging = [((name,), read.get(name)) for name in ("limit", "cursor")]
    for path, given in (*_operands_in(read), *paging):
        for each in given if type(given) is list else [given]:
            if type(each) is str:
                yield path, each
