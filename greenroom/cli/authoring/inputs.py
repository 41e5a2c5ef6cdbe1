"""What an author gives a command: a function, and JSON from the command line or from files."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from greenroom.manifests import MANIFEST, fields_and_module, read_module
from greenroom.runtime.documents import JsonObject, cleaned, parse
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import Limits

DEFAULTS = Limits()
_SOURCES = {".rs", ".ts", ".go", ".c", ".h"}
_CHECKOUT_SECONDS = 5  # Files that git has just written are of about one age.


def function_at(target: Path) -> Path:
    """Inside a function's folder, its name stands for that folder."""
    if not target.exists() and len(target.parts) == 1 and Path(MANIFEST).is_file():
        with suppress(GreenroomError):
            if fields_and_module(MANIFEST)[0]["name"] == target.name:
                return Path()
    return target


def read_function(path: Path) -> JsonObject:
    fields, module = fields_and_module(path)
    if module is None:
        return fields
    fields["module"] = read_module(module)
    warn_if_stale(module)
    return fields


def warn_if_stale(module: Path) -> None:
    """Of a module that is older than its source, since the old code would run."""
    for file in (*module.parent.glob("*"), *module.parent.glob("src/**/*")):
        is_source = file.suffix in _SOURCES and file.is_file()
        if is_source and file.stat().st_mtime > module.stat().st_mtime + _CHECKOUT_SECONDS:
            click.echo(f"Warning: {file} is newer than {module.name}. Run make.", err=True)
            break


def read_arguments(given: str | None, limits: Limits = DEFAULTS) -> JsonObject:
    if given and given.startswith("@"):
        with click.open_file(given[1:], "rb") as file:
            return read_object(file, limits)  # type: ignore[arg-type]
    if given and given.endswith(".json"):
        raise invalid(None, f"For arguments from a file, write @{given}")
    return _object((given or "{}").encode(errors="surrogateescape"), "ARGUMENTS", limits)


def read_object(file: BinaryIO, limits: Limits) -> JsonObject:
    name, content = getattr(file, "name", "<stdin>"), file.read(limits.input_bytes + 1)
    if len(content) > limits.input_bytes:
        message = f"{name} is larger than {limits.input_bytes} bytes (the limit input_bytes)."
        raise GreenroomError("too_large", message)
    return _object(content, name, limits)


def _object(content: bytes, name: str, limits: Limits) -> JsonObject:
    if not isinstance(document := parse(content, name), dict):
        raise invalid(None, f'{name} must be a JSON object, such as {{"quantity": 3}}.')
    checked: JsonObject = cleaned(document, limits.json_depth, as_written=True)
    return checked
