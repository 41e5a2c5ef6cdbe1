"""How a function says no, and how its author is told of a mistake."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

Place = tuple[str, int]  # A file and a line.


class Refuse(Exception):
    """Ends the call and writes nothing. The caller gets `code` and `message`."""

    code: str
    message: str

    def __init__(self, code: str, message: str) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[\w.:-]{1,64}", code)):
            raise Mistake("The code of a Refuse is a word such as 'sold_out', and comes first.")
        if not isinstance(message, str):
            raise Mistake("The message of a Refuse is text.")
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class Mistake(TypeError):
    """The code misuses Greenroom. Callers see the message, so it names types and never values."""

    hint = "mistake"  # How the sandbox tells it from the function's own exceptions.
    place: Place | None = None  # Where that is not on the traceback.


class BadArguments(Mistake):
    """They fit the function's schema, and yet cannot be made into its parameters' types."""

    hint = "arguments"


class NoAttribute(Mistake, AttributeError):
    """Also an AttributeError, for `hasattr`, `copy` and `pickle`."""


def caller_place() -> Place:
    """Where the function that calls this was called from."""
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno


@contextmanager
def declared_at(place: Place | None) -> Iterator[None]:
    """Types are looked at once all files are loaded, when their lines are on no traceback."""
    try:
        yield
    except Mistake as mistake:
        mistake.place = mistake.place or place
        raise
