"""What belongs to the app changes only with a deploy of the app."""

from typing import Literal

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.schemas.shortcut import APP_MARK


def is_marked(schema: JsonObject | None) -> bool:
    """Whether this is the schema of one of the app's datastores."""
    return schema is not None and APP_MARK in schema


def without_mark(schema: JsonObject | None) -> JsonObject | None:
    return schema and {name: value for name, value in schema.items() if name != APP_MARK}


def require_unmarked(schema: JsonObject) -> None:
    if is_marked(schema):
        raise invalid("schema", f"{APP_MARK} marks the datastores of an app. Leave it out.")


def only_by_deploy(kind: Literal["function", "datastore"], name: str) -> GreenroomError:
    message = f"The {kind} {name!r} is part of the app. Change the app's code, and deploy that."
    return GreenroomError("in_use", message)
