"""From a type to its JSON Schema, and to the functions that convert its values both ways.

Bounds such as `Ge(0)` are only put into the schema. The server checks every argument, record and
result against that, whichever way it came in.
"""

import dataclasses
import inspect
import linecache
import re
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, TypeVar, Union
from uuid import UUID

from greenroom.app import values
from greenroom.app.errors import Mistake, Place, declared_at
from greenroom.app.values import SPELLINGS, Unfit, unfit

Schema = dict[str, Any]
# An event is a hook's argument. Its sender may add fields at any time, and those are ignored. So
# are the fields that a result has gained since the code that loads it was written.
Use = Literal["record", "argument", "event", "result"]

NO_DEFAULT: Any = object()


class Codec(NamedTuple):
    schema: Schema
    dump: Callable[[Any], Any]  # Checks the value's type, and gives JSON that shares nothing.
    load: Callable[[Any], Any]  # From JSON that fits the schema.
    members: Mapping[str, "Codec"] | None = None  # Of a dataclass or a TypedDict.
    item: "Codec | None" = None  # Of a list or a dict.
    # Refuses a Decimal argument that has too many digits. It takes the same JSON as `load`, but
    # with each fraction as its text. None if the type holds no such Decimal.
    check_digits: Callable[[Any], object] | None = None

    @property
    def kind(self) -> str | None:
        """Its JSON type, apart from null. None for `Any`."""
        kind = self.schema.get("type")
        return kind[0] if isinstance(kind, list) else kind


class Member(NamedTuple):
    codec: Codec
    is_required: bool = True
    default: Any = NO_DEFAULT  # As JSON.


def _same(value: Any) -> Any:
    return value


def _exactly(kind: type, wanted: str) -> Callable[[Any], Any]:
    def dump(value: Any) -> Any:
        if type(value) is kind:
            return value
        if isinstance(value, kind) and type(value) is not bool:  # Such as a StrEnum.
            return kind(value.value if isinstance(value, Enum) else value)
        raise unfit(value, wanted, "Convert it, or declare another type.")

    return dump


_ANY = Codec({}, values.copy_json, values.copy_json)
_SCALARS = {
    str: Codec({"type": "string"}, _exactly(str, "a str"), _same),
    int: Codec({"type": "integer"}, _exactly(int, "an int"), int),
    bool: Codec({"type": "boolean"}, _exactly(bool, "a bool"), _same),
    float: Codec({"type": "number"}, values.dump_float, float),
    Decimal: Codec({"type": "number"}, values.dump_decimal, values.load_decimal),
    NoneType: Codec({"type": "null"}, _exactly(NoneType, "None"), _same),
}
_DECIMAL_ARGUMENT = Codec(
    {"type": "number"},
    values.dump_decimal_argument,
    values.load_decimal_argument,
    check_digits=values.check_digits,
)
_FORMATS = {
    date: ("date", values.dump_date, values.load_date),
    datetime: ("date-time", values.dump_datetime, values.load_datetime),
    UUID: ("uuid", values.dump_uuid, values.load_uuid),
}
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", NoneType: "null"}
_CURES = {
    **dict.fromkeys(("set", "frozenset", "Sequence", "Iterable"), "Use a list."),
    "Mapping": "Use dict[str, X].",
    "bytes": "Use str, with base64 or hex.",
    "timedelta": "Use an int, such as a number of minutes.",
    "time": 'Use a str, such as "14:30".',
    "object": "Use Any.",
}
_SUPPORTED = (
    "Use a dataclass, a TypedDict, a list, a tuple, dict[str, X], a Literal, an Enum, "
    "str, int, float, bool, Decimal, date, datetime or UUID."
)


def codec_of(hint: Any, use: Use, within: tuple[Any, ...] = ()) -> Codec:
    """`within` are the classes whose fields lead here."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)

    def inner(part: Any) -> Codec:
        return codec_of(part, use, within)

    if hint is Any:
        return _ANY
    if hint is None:
        return _SCALARS[NoneType]
    if origin is Annotated:
        return _annotated(inner(parts[0]), parts[1:])
    if origin in (Required, NotRequired):
        return inner(parts[0])
    if isinstance(hint, typing.NewType):
        return inner(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":  # From `type Sku = str`.
        return inner(hint.__value__)
    if origin in (Union, UnionType):
        if len(parts) != 2 or NoneType not in parts:
            cure = "For a choice, use a Literal, or one optional field for each case."
            raise Mistake(f"{_named(hint)} cannot be stored: the only union is X | None. {cure}")
        return _optional(inner(parts[parts[0] is NoneType]))
    if origin is Literal:
        return _choice(parts, _named(hint))
    if origin is list:
        return _sequence(inner(parts[0]) if parts else _ANY, list)
    if origin is tuple and (not parts or parts[-1] is ...):
        return _sequence(inner(parts[0]) if parts else _ANY, tuple)
    if origin is tuple:
        return _fixed_tuple([inner(part) for part in parts])
    if origin is dict:
        if parts and inner(parts[0]) is not _SCALARS[str]:
            raise Mistake(f"{_named(hint)} cannot be stored: keys are text. Use dict[str, X].")
        return _mapping(inner(parts[1]) if parts else _ANY)
    if isinstance(origin, type) and (codec := _of_class(hint, use, within)):
        return codec
    name = getattr(origin, "__name__", "")
    has_fields = isinstance(hint, type) and hints_of(hint)
    cure = "Make it a @dataclass." if has_fields else _CURES.get(name, _SUPPORTED)
    raise Mistake(f"The type {_named(hint)} cannot be stored or sent. {cure}")


def _named(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def _of_class(hint: Any, use: Use, within: tuple[Any, ...]) -> Codec | None:
    kind = typing.get_origin(hint) or hint
    if kind is Decimal and use in ("argument", "event"):
        return _DECIMAL_ARGUMENT
    if kind is Decimal and use == "record":
        return _SCALARS[kind]._replace(schema={"type": "number", "format": values.SHORT_DECIMAL})
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind in _FORMATS:
        format, dump, load = _FORMATS[kind]
        schema = {"type": "string", "format": format}
        return Codec(
            schema | ({"pattern": SPELLINGS[format]} if use == "record" else {}), dump, load
        )
    if issubclass(kind, Enum):
        return _choice(list(kind), f"a member of {kind.__name__}")
    if hint in within:
        cure = "Keep the inner ones as records of their own, and hold their keys."
        raise Mistake(f"{kind.__name__} contains itself, which no schema here can say. {cure}")
    if dataclasses.is_dataclass(kind):
        return _dataclass(hint, use, (*within, hint))
    return _typed_dict(hint, use, (*within, hint)) if typing.is_typeddict(kind) else None


def _optional(codec: Codec) -> Codec:
    schema, dump, load, check = dict(codec.schema), codec.dump, codec.load, codec.check_digits
    if isinstance(kinds := schema.get("type", []), str):
        kinds = [kinds]
    if kinds and "null" not in kinds:
        schema["type"] = [*kinds, "null"]
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
    return codec._replace(
        schema=schema,
        dump=lambda value: None if value is None else dump(value),
        load=lambda value: None if value is None else load(value),
        check_digits=check and (lambda value: None if value is None else check(value)),
    )


def _choice(options: Iterable[Any], wanted: str) -> Codec:
    # With the type in each key, since True equals 1.
    stored = {
        (type(each), each): each.value if isinstance(each, Enum) else each for each in options
    }
    loaded = {(type(value) is bool, value): each for (_, each), value in stored.items()}
    if not stored or not {*map(type, stored.values())} <= _JSON_TYPES.keys():
        raise Mistake(f"The values of {wanted.removeprefix('a member of ')} must be str or int.")
    kinds = [name for kind, name in _JSON_TYPES.items() if kind in map(type, stored.values())]

    def dump(value: Any) -> Any:
        try:
            return stored[type(value), value]
        except (KeyError, TypeError):
            raise Unfit(f"must be {wanted}.") from None

    schema = {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": [*stored.values()]}
    return Codec(schema, dump, lambda value: loaded[type(value) is bool, value])


def _each(convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    try:
        return [convert(item) for item in items]
    except Unfit as problem:
        problem.path.append("[…]")
        raise


def _sequence(item: Codec, kind: type) -> Codec:
    def dump(value: Any) -> list[Any]:
        if not isinstance(value, (list, tuple)):
            raise unfit(value, f"a {kind.__name__}", f"Wrap it in {kind.__name__}().")
        return _each(item.dump, value)

    def load(value: list[Any]) -> Any:
        return kind(_each(item.load, value))

    check = item.check_digits and partial(_each, item.check_digits)
    return Codec({"type": "array", "items": item.schema}, dump, load, item=item, check_digits=check)


def _fixed_tuple(items: list[Codec]) -> Codec:
    def dump(value: Any) -> list[Any]:
        if not isinstance(value, (list, tuple)) or len(value) != len(items):
            raise Unfit(f"must be a tuple of {len(items)} values.")
        return _each(lambda pair: pair[0].dump(pair[1]), zip(items, value, strict=True))

    def load(value: list[Any]) -> tuple[Any, ...]:
        return tuple(_each(lambda pair: pair[0].load(pair[1]), zip(items, value, strict=True)))

    checks = {at: item.check_digits for at, item in enumerate(items) if item.check_digits}

    def check(value: list[Any]) -> None:
        _each(lambda at: checks[at](value[at]), checks)

    schema: Schema = {"type": "array", "prefixItems": [item.schema for item in items]}
    schema |= {"minItems": len(items), "maxItems": len(items)}
    return Codec(schema, dump, load, check_digits=check if checks else None)


def _mapping(item: Codec) -> Codec:
    def dump(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise unfit(value, "a dict")
        keys = map(values.text_key, value)
        return dict(zip(keys, _each(item.dump, value.values()), strict=True))

    def load(value: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(value, _each(item.load, value.values()), strict=True))

    schema, check_item = {"type": "object", "additionalProperties": item.schema}, item.check_digits
    check = check_item and (lambda value: _each(check_item, value.values()))
    return Codec(schema, dump, load, item=item, check_digits=check)


def object_codec(members: Mapping[str, Member]) -> Codec:
    """For a dict with these members, of which those that are not required may be left out."""
    required = {name: None for name, member in members.items() if member.is_required}
    dumps = {name: member.codec.dump for name, member in members.items()}
    loads = {name: member.codec.load for name, member in members.items()}
    checks = {name: m.codec.check_digits for name, m in members.items() if m.codec.check_digits}

    def convert(converters: Mapping[str, Callable[[Any], Any]], value: Any) -> dict[str, Any]:
        converted = {}
        for name, member in value.items():
            try:
                converted[name] = converters[name](member)
            except Unfit as problem:
                problem.path.append(f".{name}")
                raise
        return converted

    def dump(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise unfit(value, "a dict")
        if not required.keys() <= value.keys():
            raise Unfit(f"lacks {', '.join(name for name in required if name not in value)}.")
        if not value.keys() <= dumps.keys():
            raise Unfit(f"has a key that its type lacks. The keys are {', '.join(dumps)}.")
        return convert(dumps, value)

    def check(value: dict[str, Any]) -> None:
        convert(checks, {name: value[name] for name in checks if name in value})

    properties = {
        name: codec.schema if default is NO_DEFAULT else codec.schema | {"default": default}
        for name, (codec, _, default) in members.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(required)}
    codecs = {name: member.codec for name, member in members.items()}
    return Codec(
        schema | {"additionalProperties": False},
        dump,
        lambda value: convert(loads, value),
        codecs,
        check_digits=check if checks else None,
    )


def _fields_codec(members: Mapping[str, Member], use: Use) -> Codec:
    codec = object_codec(members)
    if use in ("record", "argument"):
        return codec
    return codec._replace(
        schema=codec.schema | {"additionalProperties": use == "event"},
        load=lambda value: codec.load({name: value[name] for name in members if name in value}),
    )


def default_as_json(codec: Codec, default: Any, name: str) -> Any:
    try:
        return codec.dump(default)
    except Unfit as problem:
        cure = " Or add | None to its type." if default is None else ""
        raise Mistake(problem.told(f"The default of {name}") + cure) from None


def _class_and_hints(whole: Any) -> tuple[Any, dict[str, Any]]:
    """Of a generic class, such as `Page[Order]`, the hints have `Order` in place of `T`."""
    kind = typing.get_origin(whole) or whole
    given = dict(zip(getattr(kind, "__parameters__", ()), typing.get_args(whole), strict=False))

    def filled(hint: Any) -> Any:
        if isinstance(hint, TypeVar):
            return given.get(hint, hint)
        variables = getattr(hint, "__parameters__", ()) if typing.get_origin(hint) else ()
        return hint[tuple(map(filled, variables))] if variables else hint

    return kind, {name: filled(hint) for name, hint in hints_of(kind).items()}


def _typed_dict(whole: Any, use: Use, within: tuple[Any, ...]) -> Codec:
    (kind, hints), members = _class_and_hints(whole), {}
    for name, hint in hints.items():
        # `__required_keys__` is wrong under `from __future__ import annotations`.
        marker = typing.get_origin(hint)
        is_required = marker is Required or (
            marker is not NotRequired and name in kind.__required_keys__
        )
        with declared_at(_place_of(kind, name)):
            members[name] = Member(codec_of(hint, use, within), is_required)
    return _fields_codec(members, use)


def _dataclass(whole: Any, use: Use, within: tuple[Any, ...]) -> Codec:
    (kind, hints), members = _class_and_hints(whole), {}
    for name, hint in hints.items():
        with declared_at(_place_of(kind, name)):
            if isinstance(hint, dataclasses.InitVar):
                raise Mistake(f"{kind.__name__}.{name} is an InitVar. Make it a plain field.")
            if name not in kind.__dataclass_fields__:
                raise Mistake(f"{name} would not be stored. Put @dataclass above its class too.")
    for field in dataclasses.fields(kind):
        with declared_at(_place_of(kind, field.name)):
            name = f"{kind.__name__}.{field.name}"
            if not field.init:
                raise Mistake(f"{name} has init=False. Make it a @property, or a plain field.")
            members[field.name] = _member(
                field, name, codec_of(hints[field.name], use, within), use
            )
    as_dict = _fields_codec(members, use)
    load_members = as_dict.load
    dumps = [(name, member.codec.dump) for name, member in members.items()]
    # A record leaves these out while they are None, so that such a field can be removed later.
    optional = [name for name, each in members.items() if use == "record" and not each.is_required]
    # Any other attribute would be lost, also one that the class has as a value without a type.
    computed = (
        name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property)
    )
    declared = {*members, *computed, "__orig_class__"}

    def dump(value: Any) -> dict[str, Any]:
        if type(value) is not kind:
            raise unfit(value, f"of type {kind.__name__}")
        if not declared.issuperset(given := getattr(value, "__dict__", ())):
            stray = next(name for name in given if name not in declared)
            raise Unfit(
                f"was given the attribute {stray}. Its fields are {', '.join(members)}. "
                f"To add one, declare it with a type, as in {stray}: str."
            )
        dumped = {}
        for name, convert in dumps:
            try:
                dumped[name] = convert(getattr(value, name))
            except Unfit as problem:
                problem.path.append(f".{name}")
                raise
        for name in optional:
            if dumped[name] is None:
                del dumped[name]
        return dumped

    return as_dict._replace(dump=dump, load=lambda value: kind(**load_members(value)))


def _member(field: dataclasses.Field[Any], name: str, codec: Codec, use: Use) -> Member:
    default, has_default = field.default, field.default is not dataclasses.MISSING
    if field.default_factory is not dataclasses.MISSING:
        try:
            default, has_default = field.default_factory(), True
        except RuntimeError:  # It needs the time or randomness, which only a call has.
            return Member(codec, is_required=use in ("record", "result"))
    if not has_default:
        return Member(codec)
    # A query could not find a default that is not stored, so a record has all but None.
    is_required = use == "result" or (use == "record" and default is not None)
    return Member(codec, is_required, default_as_json(codec, default, name))


def hints_of(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except NameError as error:
        mistake = Mistake(
            f"{owner.__name__} has a type that cannot be found: {error}. Define or import it at "
            "the top level of the file, and not under TYPE_CHECKING."
        )
        mistake.place = _place_of(owner, None)
        raise mistake from None


def parameter_count(function: Any) -> int:
    """Evaluates no annotation: in Python 3.14 one may name a class that is defined further down."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return len(inspect.signature(function, annotation_format=Format.STRING).parameters)
    return len(inspect.signature(function).parameters)


def _place_of(kind: Any, field: str | None) -> Place | None:
    """Python keeps the line of a class, but not those of its fields."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not file or not (first := getattr(kind, "__firstlineno__", 0)):
        return None
    for number, line in enumerate(linecache.getlines(file)[first:] if field else (), first + 1):
        if re.match(rf"\s+{field}\s*:", line):
            return file, number
    return file, first


_BOUNDS = {
    "Ge": ("ge", {"integer": "minimum", "number": "minimum"}),
    "Gt": ("gt", {"integer": "exclusiveMinimum", "number": "exclusiveMinimum"}),
    "Le": ("le", {"integer": "maximum", "number": "maximum"}),
    "Lt": ("lt", {"integer": "exclusiveMaximum", "number": "exclusiveMaximum"}),
    "MultipleOf": ("multiple_of", {"integer": "multipleOf", "number": "multipleOf"}),
    "MinLen": (
        "min_length",
        {"string": "minLength", "array": "minItems", "object": "minProperties"},
    ),
    "MaxLen": (
        "max_length",
        {"string": "maxLength", "array": "maxItems", "object": "maxProperties"},
    ),
}


def _annotated(codec: Codec, notes: Iterable[Any]) -> Codec:
    for note in notes:
        name = type(note).__name__
        added: Schema = {}
        if isinstance(note, str):
            added["description"] = note
        elif name in ("Interval", "Len"):
            codec = _annotated(codec, note)
        elif name not in _BOUNDS:
            raise Mistake(
                f"Annotated has a {name}, which would not be enforced. It takes a text that "
                f"describes the value, and from annotated_types {', '.join(_BOUNDS)}."
            )
        elif keyword := _BOUNDS[name][1].get(codec.kind or ""):
            bound = getattr(note, _BOUNDS[name][0])
            if type(bound) not in (int, float, Decimal):
                raise Mistake(f"{name} takes a number.")
            bound = values.dump_decimal(bound) if type(bound) is Decimal else bound
            if keyword in codec.schema:  # An alias has a bound of its own, and both must hold.
                added["allOf"] = [*codec.schema.get("allOf", ()), {keyword: bound}]
            else:
                added[keyword] = bound
        else:
            takes = "a number" if "integer" in _BOUNDS[name][1] else "a str, a list or a dict"
            raise Mistake(f"{name} bounds {takes}. Check other values in the function.")
        codec = codec._replace(schema=codec.schema | added)
    return codec
