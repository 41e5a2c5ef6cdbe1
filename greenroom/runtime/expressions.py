"""JMESPath expressions that are refused early and cannot run away.

The library parses and evaluates. Left to itself it finds a misspelt function only when a search
reaches it, and lets `[@,@] | [@,@] | ...` double a value at every step. So an expression is
inspected when it is compiled, and each search pays for its work from a fixed number of steps.
Steps, not seconds: the same search has the same outcome on every machine.
"""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta, tzinfo
from itertools import takewhile
from typing import Any, TypeAlias

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from greenroom.runtime.dates import read_date, read_millis
from greenroom.runtime.documents import encode, printable

MAX_LENGTH = 4096
MAX_DEPTH = 64
# A fraction of a second, and enough to filter the largest record several times over.
MAX_STEPS = 1_000_000
_CHARACTERS_PER_STEP = 16
_ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_ORDERING_FUNCTIONS = {"max", "min", "sort", "max_by", "min_by", "sort_by"}
_NUMBER_AS_TEXT = re.compile(r"[+-]?[.,]?\d[\d.,_]*+(e[+-]?\d+)?", re.IGNORECASE)  # Or 1,000.00.
# Such as "€1000", "US$ 1 000" or "1000kr". One letter needs a space, so "B2" stays a plain text.
_UNIT = r"(?:[A-Z]{0,2}[$¢-¥\u20a0-\u20cf%]|[^\W\d]{2,}+\.?|(?<!\S)[^\W\d]\.?(?!\S))"
_AMOUNT_AS_TEXT = re.compile(rf"[+-]?(?:{_UNIT}\s?)?[+-]?[.,]?\d[\d.,_'’\s]*+{_UNIT}?")

# The names in a document, each with the names in it, or None where any will do.
Readable = Mapping[str, Collection[str] | None]

EACH = None  # In a path, the step from a list to its elements.
Path = tuple[str | None, ...]  # `arguments.lines[].sku` is ("arguments", "lines", EACH, "sku").

_Node: TypeAlias = Any  # The library's {"type", "children", "value"} dictionaries.


class _Functions(Functions):
    """Null gives null, so that an argument which was left out stays so. No error quotes a value."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone

    @signature({"types": ["string", "null"]}, {"types": ["number", "null"]})
    def _func_add_days(self, text: str | None, days: float | None) -> str | None:
        if text is None or days is None:
            return None
        if (day := read_date(text)) is None:
            raise ValueError("add_days() needs a date, such as 2027-01-05")
        if days % 1:
            raise ValueError("add_days() needs a whole number of days")
        try:
            return (day + timedelta(days)).isoformat()
        except OverflowError:
            raise ValueError("add_days() would leave the years 1 to 9999") from None

    @signature({"types": ["string", "null"]})
    def _func_to_millis(self, text: str | None) -> int | None:
        if text is None:
            return None
        if (millis := read_millis(text, self._zone)) is None:
            raise ValueError("to_millis() needs a date or a time, such as 2027-01-05T14:30")
        return millis


class Expression:
    """A compiled expression, which any number of threads may search with at once.

    JMESPath gives null where it has no answer, and a filter, `==` or `||` makes a "no" of that
    null. An expression that guards something can ask for an error instead:

    strict    when it compares a text with a number, or orders texts that are numbers
    complete  when it meets a missing field or element, or a value that it cannot order or convert
    """

    def __init__(self, source: str, *, strict: bool = False, complete: bool = False) -> None:
        if len(source) > MAX_LENGTH:
            raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
        try:
            self._tree: _Node = jmespath.compile(source).parsed
        except Exception as error:
            raise ValueError(_explain(error)) from error
        _inspect(self._tree, depth=1)
        self._strict, self._complete = strict, complete
        # Documents hold whole characters only, so half of one can come only from an escape here.
        self._has_escapes = "\\u" in source
        self._walk = None if complete or self._has_escapes else _as_path(self._tree)
        # Like `reads.cart.data.lines[*].sku`, or a fixed text. Its search visits no value twice.
        self.is_path = self._walk is not None

    def search(self, document: dict[str, Any], zone: tzinfo) -> Any:
        """The result shares its parts with `document`. Every failure is a ValueError."""
        if self._walk:
            return self._walk(document)
        try:
            result = _Search(zone, self._strict, self._complete).visit(self._tree, document)
            if self._has_escapes:
                encode(result)
        except Exception as error:
            raise ValueError(_explain(error)) from error
        return result

    def paths(self) -> list[Path]:
        """The ways by which it goes into the document, as far as they can be told in advance."""
        found: list[Path] = []
        _note(_follow(self._tree, (), found), found)
        return found

    def roots(self) -> list[tuple[str, ...]]:
        """Its paths, each up to the first list."""
        return [tuple(map(str, takewhile(lambda s: s is not EACH, path))) for path in self.paths()]

    def unknown_root(self, readable: Readable) -> tuple[str, ...] | None:
        """The first of its roots that leads to nothing."""
        for root in filter(None, self.roots()):
            known = readable.get(root[0], ())
            if known is not None and not (known and {*root[1:2]} <= {*known}):
                return root
        return None


def _as_path(node: _Node) -> Callable[[Any], Any] | None:
    """Most expressions only pick fields, which needs no interpreter and no count of steps."""
    kind, children = node["type"], node["children"]
    if kind == "literal" and isinstance(text := node["value"], str):
        return lambda _: text
    if kind not in ("identity", "field", "subexpression", "projection"):
        return None
    parts = [part for child in children if (part := _as_path(child))]
    if len(parts) < len(children):
        return None
    steps = children or [node]
    names = [step["value"] for step in steps if step["type"] == "field"]

    def fields(value: Any) -> Any:
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def in_turn(value: Any) -> Any:
        for part in parts:
            value = part(value)
        return value

    def of_each(value: Any) -> Any:
        if not isinstance(items := parts[0](value), list):
            return None
        return [found for found in map(parts[1], items) if found is not None]

    if kind == "projection":
        return of_each
    return fields if len(names) == len(steps) else in_turn


def explain_root(root: tuple[str, ...], readable: Readable) -> str:
    if root[0] not in readable:
        *others, last = readable
        return f"begins with {printable(root[0])}, and not {', '.join(others)} or {last}"
    where = "no earlier read has" if root[0] == "reads" else "the version's context does not have"
    return f"reads {printable('.'.join(root))}, which {where}"


def _follow(node: _Node, at: Path | None, found: list[Path]) -> Path | None:
    """The path of the node's result, if it is applied to the value `at`. None stands for a value
    that is computed. Paths that end inside the node are added to `found`."""
    children = node["children"]
    match node["type"]:
        case "field":
            return None if at is None else (*at, node["value"])
        case "index":
            return _each(at)
        case "current" | "identity" | "slice":
            return at
        case "flatten":
            return _follow(children[0], at, found)
        case "subexpression" | "pipe" | "index_expression":
            for child in children:
                at = _follow(child, at, found)
            return at
        case "projection" | "filter_projection":
            listed = _follow(children[0], at, found)
            for child in children[1:]:
                _note(_follow(child, _each(listed), found), found)
            return listed if children[1]["type"] == "identity" else None
        case "value_projection":
            _note(_follow(children[0], at, found), found)
            return None
    # What follows & is applied to each element of the function's other argument.
    given = [_follow(child, at, found) for child in children if child["type"] != "expref"]
    for path in given:
        _note(path, found)
    for child in children:
        if child["type"] == "expref":
            _note(_follow(child["children"][0], _each(given[0]), found), found)
    return None


def _each(listed: Path | None) -> Path | None:
    return None if listed is None else (*listed, EACH)


def _note(path: Path | None, found: list[Path]) -> None:
    if path is not None:
        found.append(path)


def _inspect(node: _Node, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError("the expression is nested too deeply")
    children = node["children"]
    match node["type"]:
        case "slice":  # Its children are numbers.
            return
        case "expref":
            raise ValueError("& may only mark the expression of map, sort_by, min_by or max_by")
        case "function_expression":
            children = _arguments(node["value"], children)
    for child in children:
        _inspect(child, depth + 1)


def _arguments(function: str, given: list[_Node]) -> list[_Node]:
    """Check a call against its signature, and unwrap each `&` that belongs there."""
    if function not in _Functions.FUNCTION_TABLE:
        raise ValueError(f"JMESPath has no function {function!s:.60}()")
    parameters: Any = _Functions.FUNCTION_TABLE[function]["signature"]
    variadic = parameters[-1].get("variadic")
    if len(given) < len(parameters) or (len(given) > len(parameters) and not variadic):
        count = f"at least {len(parameters)}" if variadic else len(parameters)
        noun = "argument" if len(parameters) == 1 else "arguments"
        raise ValueError(f"{function}() takes {count} {noun}, not {len(given)}")
    arguments = list(given)
    for position, parameter in enumerate(parameters):
        if "expref" in parameter["types"]:
            if given[position]["type"] != "expref":
                raise ValueError(f"argument {position + 1} of {function}() must start with &")
            arguments[position] = given[position]["children"][0]
    return arguments


def _explain(error: Exception) -> str:
    match error:
        case RecursionError():
            return "the expression is nested too deeply"
        case UnicodeEncodeError():
            return "it gives text with half of a surrogate pair"
        case JMESPathTypeError():  # Its own text quotes the whole value.
            expected = " or ".join(error.expected_types)
            return f"{error.function_name}() needs {expected}, not {error.actual_type}"
    # A syntax error goes on to draw the expression with a caret under it.
    line = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")[:200]
    return line.encode(errors="backslashreplace").decode()


class _Search(TreeInterpreter):
    """One search, and the steps that it has left.

    Repeating a value costs the interpreter one reference, but costs whoever later flattens,
    compares or prints it the full size. So the few nodes that can repeat a value pay that size
    at once, and no value ever outgrows the document by more than the budget.
    """

    _dict_cls = dict

    def __init__(self, zone: tzinfo, strict: bool, complete: bool) -> None:
        # The base class would build a function table and a dispatch cache for every search.
        self._steps = MAX_STEPS
        self._strict = strict
        self._complete = complete
        self._zone = zone

    def visit(self, node: _Node, value: Any) -> Any:
        self._steps -= 1
        if self._steps < 0:
            self._spend(0)
        result = _VISITORS[node["type"]](self, node, value)
        if self._complete and _is_no_answer(node, value, result):
            raise ValueError("it meets something that is missing, or of the wrong type")
        return result

    def visit_comparator(self, node: _Node, value: Any) -> Any:
        operands = [self.visit(child, value) for child in node["children"]]
        kinds, is_ordering = set(map(type, operands)), node["value"] in _ORDERINGS
        is_mixed = _has_text_and_number(operands)
        if self._strict and (is_ordering or is_mixed):
            self._refuse_numbers_as_text(operands)
            if is_ordering and is_mixed:
                raise ValueError("it compares a text with a number")
        if not is_ordering:
            return self.COMPARATOR_FUNC[node["value"]](*operands)
        if kinds <= {int, float} or kinds == {str}:
            return _ORDERINGS[node["value"]](*operands)
        return None

    def visit_literal(self, node: _Node, value: Any) -> Any:
        return self._copied(node["value"])

    def visit_multi_select_list(self, node: _Node, value: Any) -> Any:
        return self._copied(super().visit_multi_select_list(node, value))

    def visit_multi_select_dict(self, node: _Node, value: Any) -> Any:
        return self._copied(super().visit_multi_select_dict(node, value))

    def visit_function_expression(self, node: _Node, value: Any) -> Any:
        function = node["value"]
        arguments = [self.visit(child, value) for child in node["children"]]
        self._spend(sum(map(_breadth, arguments)))
        if function == "join":  # It repeats its separator.
            self._spend(_breadth(arguments[0]) * _breadth(arguments[1]))
        result = _Functions(self._zone).call_function(function, arguments)
        self._spend(_breadth(result))
        if self._strict and function in _ORDERING_FUNCTIONS:
            ordered = arguments[0]
            if function.endswith("_by"):
                ordered = [self.visit(arguments[1].expression, each) for each in ordered]
            self._refuse_numbers_as_text(ordered)
        if self._strict and function == "contains" and isinstance(arguments[0], list):
            for each in arguments[0]:
                if _has_text_and_number(pair := [each, arguments[1]]):
                    self._refuse_numbers_as_text(pair)
        return self._copied(result) if function == "merge" else result

    def _refuse_numbers_as_text(self, values: list[Any]) -> None:
        """As texts, "1000" is less than "500"."""
        for value in values:
            if isinstance(value, str):
                self._spend(_breadth(value))
                if _NUMBER_AS_TEXT.fullmatch(value.strip()):
                    raise ValueError("it compares a text that is a number, which needs to_number()")
                if self._complete and _AMOUNT_AS_TEXT.fullmatch(value.strip()):
                    raise ValueError("it compares a text that is an amount")

    def _copied(self, value: Any) -> Any:
        parts = [value]
        while parts:
            part = parts.pop()
            self._spend(1 + _breadth(part))
            if isinstance(part, list):
                parts += part
            elif isinstance(part, dict):
                parts += [*part, *part.values()]
        return value

    def _spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise ValueError(f"the expression takes more than {MAX_STEPS:,} steps")


_VISITORS: dict[str, Callable[[_Search, _Node, Any], Any]] = {
    name.removeprefix("visit_"): getattr(_Search, name)
    for name in dir(_Search)
    if name.startswith("visit_")
}


def _has_text_and_number(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    return str in kinds and not kinds.isdisjoint((int, float))


def _is_no_answer(node: _Node, value: Any, result: Any) -> bool:
    """Whether a node gave `result` for lack of an answer. A null that is in the data is one."""
    if node["type"] == "function_expression" and node["value"] == "to_number":
        return result is None or (isinstance(result, float) and not math.isfinite(result))
    if result is not None:
        return False
    match node["type"]:
        case "field":
            return not (isinstance(value, dict) and node["value"] in value)
        case "index":
            return not (isinstance(value, list) and -len(value) <= node["value"] < len(value))
        case "comparator" | "flatten" | "slice" | "multi_select_list" | "multi_select_dict":
            return True
        case "projection" | "filter_projection" | "value_projection":
            return True
    return False


def _breadth(value: Any) -> int:
    """The steps that one pass over a value takes, not counting what is nested in it."""
    if isinstance(value, str):
        return len(value) // _CHARACTERS_PER_STEP
    if isinstance(value, list | dict):
        return len(value)
    if isinstance(value, int):
        return value.bit_length() // _CHARACTERS_PER_STEP
    return 0
