"""JSON from the command line and from files."""

from typing import BinaryIO

import click

from greenroom.runtime.documents import JsonObject, cleaned, parse
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import Limits

DEFAULTS = Limits()


def read_arguments(given: str | None, limits: Limits = DEFAULTS) -> JsonObject:
    if given and given.startswith("@"):
        with click.open_file(given[1:], "rb") as file:
            return read_object(file, limits)  # type: ignore[arg-type]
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
    checked: JsonObject = cleaned(document, limits.json_depth)
    return checked
