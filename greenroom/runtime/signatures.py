"""A method's signature is the one definition of its request.

The same signature types the embedded API, validates arguments from every caller, and is rendered
as the request's JSON Schema.
"""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from types import NoneType
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator, core_schema
from typing_extensions import TypedDict

from greenroom.runtime.documents import cleaned, field_name
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import NAME_PATTERN, NAME_RULE, open_ended, strict
from greenroom.runtime.limits import Limits

_DISCRIMINATORS = ("op", "kind", "type")


@dataclass(frozen=True)
class AsJson:
    """Annotates a field that an embedding program may give in a form that JSON lacks."""

    convert: Callable[[Any], Any]


class Signature:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._parameters = list(inspect.signature(method).parameters.values())[1:]
        self.positional = [p.name for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self._method, include_extras=True)

    @property
    def returns(self) -> Any:
        return self._hints["return"]

    @cached_property
    def is_open_ended(self) -> bool:
        """Whether it ends in `**others: Any`, and so takes fields that it does not know."""
        return any(p.kind is p.VAR_KEYWORD and self._hints[p.name] is Any for p in self._parameters)

    @cached_property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for parameter in self._parameters:
            hint = self._hints[parameter.name]
            if parameter.kind is parameter.VAR_KEYWORD and hint is Any:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:  # **fields: Unpack[SomeTypedDict]
                (members,) = typing.get_args(hint)
                fields |= typing.get_type_hints(members, include_extras=True)
            elif parameter.default is parameter.empty:
                fields[parameter.name] = hint
            else:
                default = Field(json_schema_extra={"default": parameter.default})
                fields[parameter.name] = NotRequired[Annotated[hint, default]]
        return fields

    @cached_property
    def adapter(self) -> TypeAdapter[dict[str, Any]]:
        name = "".join(
            part.title().replace("_", "") for part in self._method.__qualname__.split(".")
        )
        configure = open_ended if self.is_open_ended else strict
        return TypeAdapter(configure(TypedDict(name, self.fields)))  # type: ignore[operator]

    @cached_property
    def _conversions(self) -> dict[str, AsJson]:
        def notes(hint: Any) -> Any:
            inner = typing.get_args(hint)[0] if typing.get_origin(hint) is NotRequired else hint
            return getattr(inner, "__metadata__", ())

        fields = self.fields.items()
        return {name: note for name, hint in fields for note in notes(hint) if type(note) is AsJson}

    def validate(self, values: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
        """Checked copies of `values`, which the caller is then free to change."""
        for name, conversion in self._conversions.items():
            if name in values:
                values = {**values, name: conversion.convert(values[name])}
        copies = dict(values)
        for name, value in values.items():
            if type(value) not in (NoneType, bool, bytes):
                copies[name] = cleaned(value, limits.json_depth, inside=name)
        return validated(self.adapter, copies, limits)


def validated(adapter: TypeAdapter[dict[str, Any]], value: Any, limits: Limits) -> dict[str, Any]:
    try:
        checked: dict[str, Any] = _validator(adapter).validate_python(value, context=limits)
    except ValidationError as error:
        raise _explain(error, value) from None
    return checked


@cache
def _validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    return SchemaValidator(_adjusted(adapter.core_schema))


def _adjusted(schema: Any) -> Any:
    """A copy of pydantic's core schema, with two rules that hold in every request."""
    if isinstance(schema, list):
        return [_adjusted(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    parts: Any = {name: _adjusted(part) for name, part in schema.items()}
    match schema.get("type"):
        case "list":  # An error for each bad item would take hundreds of times the body's size.
            return parts | {"fail_fast": True}
        case "int":  # To JSON Schema, and so to the OpenAPI document, 5.0 is an integer.
            return core_schema.no_info_before_validator_function(_exactly_whole, parts)
    return parts


def _exactly_whole(value: Any) -> Any:
    is_whole = type(value) is float and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value


def _explain(error: ValidationError, value: Any) -> GreenroomError:
    problems = error.errors(include_url=False, include_input=False)
    # A misspelt field is also a missing one; the misspelling is the cause.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    path = _path_in(value, problem)
    match problem["type"]:
        case "missing":
            complaint = "is required"
        case "extra_forbidden":
            complaint = "is not a known field"
        case "value_error":
            complaint = str(problem["ctx"]["error"])
        case "string_pattern_mismatch" if problem["ctx"]["pattern"] == NAME_PATTERN:
            complaint = NAME_RULE
        case "union_tag_invalid" | "union_tag_not_found":
            path.append(problem["ctx"]["discriminator"].strip("'"))
            tags = problem["ctx"].get("expected_tags")
            complaint = f"must be one of {tags}" if tags else "is required"
        case "dict_type" | "model_attributes_type":
            complaint = "must be a JSON object"
        case _:
            complaint = f"is not valid: {problem['msg'][0].lower()}{problem['msg'][1:]}"
    field = field_name(path)
    return invalid(field or None, f"{field or 'The document'} {complaint}.")


def _path_in(value: Any, problem: ErrorDetails) -> list[str | int]:
    """The problem's location, without the names that pydantic adds for branches of a union."""
    path: list[str | int] = []
    tags: tuple[object, ...] = ()
    for step in problem["loc"]:
        if step in tags:
            tags = ()
        elif step in (range(len(value)) if isinstance(value, list) else _keys_of(value)):
            path.append(step)
            value = value[step]
            tags = tuple(value[name] for name in _keys_of(value) if name in _DISCRIMINATORS)
    return [*path, problem["loc"][-1]] if problem["type"] == "missing" else path


def _keys_of(value: Any) -> Collection[str]:
    return value if isinstance(value, dict) else ()
