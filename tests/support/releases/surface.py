"""The public surface as a set of statements, so that a break is a statement that stops holding."""

import inspect
from dataclasses import fields
from functools import cached_property
from importlib import import_module

import click

from greenroom.actors.handle.service import Service
from greenroom.cli import main
from greenroom.runtime.limits import Limits

MODULES = ("greenroom", "greenroom.app", "greenroom.http", "greenroom.testing")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
DEMANDS = " :: "  # Before what a caller must do. Offers may be added, and demands only dropped.


def breaks(released, current):
    released, current = set(released), set(current)
    gone = [f"gone: {line}" for line in released - current if DEMANDS not in line]
    demanded = [
        f"new demand: {line}"
        for line in current - released
        if DEMANDS in line and line.partition(DEMANDS)[0] in released
        if not _loosens_a_bound(line, released)
    ]
    return sorted(gone + demanded)


def _loosens_a_bound(line, released):
    bound, _, value = line.rpartition(" ")
    if not bound.endswith(UPPER_BOUNDS + LOWER_BOUNDS):
        return False
    earlier = [float(old.rpartition(" ")[2]) for old in released if old.startswith(f"{bound} ")]
    is_upper = bound.endswith(UPPER_BOUNDS)
    return any(float(value) >= old if is_upper else float(value) <= old for old in earlier)


def of_openapi(document):
    def describe(place, schema, is_input, within=()):
        if reference := schema.get("$ref"):
            if reference not in within:
                named = document["components"]["schemas"][reference.rpartition("/")[2]]
                yield from describe(place, named, is_input, (*within, reference))
            return
        yield place
        # What one kind of a tagged union demands is not demanded of the others.
        tags = schema.get("discriminator", {}).get("mapping", {}) if is_input else {}
        for option in schema.get("anyOf", schema.get("oneOf", [])):
            tag = "".join(f"<{tag}>" for tag in tags if tags[tag] == option.get("$ref"))
            yield from describe(place + tag, option, is_input, within)
        if kind := schema.get("type"):
            yield f"{place} as {kind}" if is_input else f"{place}{DEMANDS}expect {kind}"
        if is_input:
            yield from (f"{place} as {value!r}" for value in schema.get("enum", []))
            for bound in {*UPPER_BOUNDS, *LOWER_BOUNDS, "pattern"} & schema.keys():
                yield f"{place}{DEMANDS}{bound} {schema[bound]}"
        for name in schema.get("required", []):
            yield f"{place}{DEMANDS}send {name}" if is_input else f"{place} always with {name}"
        for name, member in schema.get("properties", {}).items():
            yield from describe(f"{place}.{name}", member, is_input, within)
        if isinstance(items := schema.get("items"), dict):
            yield from describe(f"{place}[]", items, is_input, within)

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}")
            for parameter in operation.get("parameters", []):
                yield from describe(f"{route} takes {parameter['name']}", parameter["schema"], True)
                if parameter["required"]:
                    yield f"{route}{DEMANDS}send {parameter['name']}"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from describe(f"{route} takes body", body["schema"], True)
            for status, response in operation["responses"].items():
                for body in response.get("content", {}).values() if status < "300" else ():
                    yield from describe(f"{route} gives {status}", body.get("schema", {}), False)


def of_python_and_commands():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from _of_object(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"limit {limit.name}" for limit in fields(Limits))
    yield from _of_commands("greenroom", main)


def _of_commands(above, group):
    for name, command in group.commands.items():
        yield (place := f"{above} {name}")
        if isinstance(command, click.Group):
            yield from _of_commands(place, command)
        for parameter in command.params:
            is_option = isinstance(parameter, click.Option)
            yield from (f"{place} {flag}" for flag in parameter.opts if is_option)
            if parameter.required:
                yield f"{place}{DEMANDS}give {parameter.name}"


def _of_object(place, thing):
    yield place
    if isinstance(thing, cached_property) and (part := part_behind(thing)):
        thing = part
    if inspect.isclass(thing):
        for name in dir(thing):
            if not name.startswith("_") and not hasattr(Exception, name):
                yield from _of_object(f"{place}.{name}", inspect.getattr_static(thing, name))
    elif inspect.isfunction(thing) or inspect.ismethod(thing):
        parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        for position, parameter in enumerate(parameters):
            if parameter.kind is not parameter.VAR_KEYWORD:
                where = f" at {position}" if parameter.kind < parameter.KEYWORD_ONLY else ""
                yield from {f"{place}({parameter.name})", f"{place}({parameter.name}){where}"}
                if parameter.default is parameter.empty:
                    yield f"{place}{DEMANDS}pass {parameter.name}"


def part_behind(attribute):
    """The class of `handle.records` and its like."""
    held = inspect.getclosurevars(attribute.func).nonlocals.values()
    return next(
        (each for each in held if inspect.isclass(each) and issubclass(each, Service)), None
    )
