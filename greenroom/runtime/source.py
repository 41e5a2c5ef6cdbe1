"""A function's source, as an interpreter is given it."""

from typing import Literal

from msgspec import Struct

Language = Literal["python", "typescript", "javascript"]


class Source(Struct, frozen=True):
    language: Language
    entry: str
    files: dict[str, str]


class Declarations(Struct, frozen=True):
    """What the guest's `call` must know of the definition."""

    # Whether the output is `{"result", "operations"}`, or the result alone.
    transactional: bool = False
    # The name and the datastore of each read of a counter.
    counters: tuple[tuple[str, str], ...] = ()
    # Whether the source is an app, which has no `call`, and reads through its world.
    is_app: bool = False
