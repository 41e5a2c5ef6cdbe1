"""Turning `lambda o: o.customer == name` into conditions that the server can look up.

The lambda is called once, with a stand-in for the record. Python lets a stand-in see `==` and `&`,
but not `and`, `or`, `not` or `is`. So each field that the lambda touches is noted, and one that
ends up in no condition is an error. Or `o.a is None or o.b == 1` would quietly mean `o.b == 1`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar, cast

from greenroom.app.codecs import Codec
from greenroom.app.errors import Mistake
from greenroom.app.values import Unfit

T = TypeVar("T")

Test = tuple[str, str, Any]  # A field's path, the test's name, and its operand as JSON.

_HOW = (
    "A condition compares a field with a value. Join several as (a) & (b), and not with `and`. "
    "For `or` and `in`, write one_of(o.field, values) or has(o.field, value). For `is None`, write "
    "== None. For `not`, write !=."
)
_PLAIN = ("string", "integer", "number", "boolean")


class _Unsupported(Mistake):
    pass


def _unsupported(*_: object) -> NoReturn:
    raise _Unsupported(_HOW)


class _Condition:
    def __init__(self, tests: list[tuple["Field", str, Any]]) -> None:
        self.tests = tests

    def __and__(self, other: object) -> "_Condition":
        if not isinstance(other, _Condition):
            _unsupported()
        return _Condition(self.tests + other.tests)

    __bool__ = __rand__ = __or__ = __ror__ = __invert__ = _unsupported


class Field:
    """Stands for a record, or a field of one. Its own names begin with _, to leave others free."""

    def __init__(self, path: str, codec: Codec, touched: list["Field"]) -> None:
        self._path, self._codec, self._touched = path, codec, touched
        self._is_entered = False
        touched.append(self)

    def __getattr__(self, name: str) -> Any:
        if self._codec.members is not None:
            return self[name]
        if name == "startswith" and self._codec.kind in ("string", None):
            return lambda prefix: self._test("prefix", _text(prefix, "startswith"))
        raise Mistake(f"A condition cannot use {self._path}.{name}. {_HOW}")

    def __getitem__(self, name: str) -> "Field":
        self._is_entered = True
        path = f"{self._path}.{name}" if self._path else name
        return Field(path, member_of(self._codec, name, self._path), self._touched)

    def __eq__(self, value: object) -> Any:
        return self._test("exists", False) if value is None else self._compare("eq", value)

    def __ne__(self, value: object) -> Any:
        return self._test("exists", True) if value is None else self._compare("ne", value)

    def __lt__(self, value: object) -> Any:
        return self._compare("lt", value)

    def __le__(self, value: object) -> Any:
        return self._compare("lte", value)

    def __gt__(self, value: object) -> Any:
        return self._compare("gt", value)

    def __ge__(self, value: object) -> Any:
        return self._compare("gte", value)

    __bool__ = __hash__ = __contains__ = __iter__ = __len__ = __str__ = __format__ = _unsupported
    __and__ = __rand__ = __or__ = __ror__ = __invert__ = __neg__ = __call__ = _unsupported
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unsupported
    __truediv__ = __floordiv__ = __mod__ = _unsupported

    def _compare(self, test: str, value: object) -> _Condition:
        return self._test(test, _operand(self._path, self._codec, value))

    def _test(self, test: str, operand: object) -> _Condition:
        if not self._path:
            _unsupported()
        return _Condition([(self, test, operand)])


def member_of(codec: Codec, name: object, path: str) -> Codec:
    """`path` leads to the value that `codec` is of."""
    if not isinstance(name, str) or not name or "." in name or name.startswith("$"):
        raise Mistake("A query names a field by text, with no dot in it and no $ in front.")
    if codec.members is not None:
        if name not in codec.members:
            whole = path or "The record"
            raise Mistake(f"{whole} has no field {name}. It has {', '.join(codec.members)}.")
        return codec.members[name]
    if codec.kind is None:
        return codec
    if codec.kind == "object" and codec.item:
        return codec.item
    raise Mistake(f"{path} has no fields. To look in a list, write has(o.{path}, value).")


def _operand(path: str, codec: Codec, value: object) -> Any:
    if isinstance(value, (Field, _Condition)):
        raise Mistake("A field can be compared with a value, but not with another field.")
    if value is None:
        raise Mistake(f"{path} is compared with None, which only == and != can do.")
    if codec.kind not in (*_PLAIN, None):
        cure = f"Compare one of its fields, or for a list write has(o.{path}, value)."
        raise Mistake(f"{path} cannot be compared as a whole. {cure}")
    try:
        return codec.dump(value)
    except Unfit as problem:
        raise Mistake(problem.told(f"The value that is compared with {path}")) from None


def _text(value: object, taker: str) -> str:
    if not isinstance(value, str):
        raise Mistake(f"{taker} takes one text.")
    return value


def _field(field: object, taker: str) -> Field:
    if not isinstance(field, Field):
        raise Mistake(f"{taker} takes the field first, as in lambda o: {taker}(o.field, …).")
    return field


def one_of(field: T, values: Iterable[T]) -> bool:
    """The field equals one of the values."""
    at = _field(field, "one_of")
    if isinstance(values, str):
        raise Mistake("one_of takes a list of values, and not one text.")
    return cast(bool, at._test("in", [_operand(at._path, at._codec, each) for each in values]))


def has(field: Sequence[T], value: T) -> bool:
    """The field is a list that holds the value."""
    at = _field(field, "has")
    item = at._codec.item if at._codec.kind == "array" else None
    if item is None and at._codec.kind is not None:
        raise Mistake(f"has looks in a list, and {at._path} is none. For text, use words.")
    return cast(bool, at._test("has", _operand(at._path, item or at._codec, value)))


def words(field: str | Sequence[str], text: str) -> bool:
    """Each word of the text begins a word of the field, whatever their case and accents."""
    at = _field(field, "words")
    require_text(at._codec, at._path)
    return cast(bool, at._test("words", _text(text, "words")))


def require_text(codec: Codec, path: str) -> None:
    if (codec.item if codec.kind == "array" and codec.item else codec).kind not in ("string", None):
        raise Mistake(f"words needs a str or a list of str, and {path} is neither.")


def require_plain(codec: Codec, path: str, taker: str) -> None:
    if codec.kind not in (*_PLAIN, None):
        raise Mistake(f"{taker} needs a field with one plain value, and {path} has several.")


def tests_in(condition: Callable[[Any], object], record: Codec) -> list[Test]:
    touched: list[Field] = []
    if not callable(condition):
        raise Mistake("where takes a lambda, as in .where(lambda o: o.state == 'paid').")
    made = condition(Field("", record, touched))
    if isinstance(made, Field) and made._codec.kind == "boolean":
        raise Mistake(f"Compare the field, as in o.{made._path} == True.")
    if not isinstance(made, _Condition):
        _unsupported()
    used = {id(field) for field, _, _ in made.tests}
    if any(id(field) not in used and not field._is_entered for field in touched):
        _unsupported()
    return [(field._path, test, operand) for field, test, operand in made.tests]


def field_in(pick: Callable[[Any], object], record: Codec, taker: str) -> tuple[str, Codec]:
    touched: list[Field] = []
    picked = None
    with suppress(_Unsupported):
        picked = pick(Field("", record, touched)) if callable(pick) else None
    # With a second field, as in `o.a if o.b is None else o.c`, one branch would be taken for all.
    is_alone = all(field is picked or field._is_entered for field in touched)
    if not (isinstance(picked, Field) and picked._path and is_alone):
        cure = "For the largest first, add descending=True. " if taker == "order_by" else ""
        raise Mistake(
            f"{taker} takes a lambda that gives one field, such as lambda o: o.total. "
            f"{cure}Store a value that must be worked out as a field of its own."
        )
    require_plain(picked._codec, picked._path, taker)
    return picked._path, picked._codec
