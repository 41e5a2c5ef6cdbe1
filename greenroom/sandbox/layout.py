"""How several modules make up one program."""

from msgspec import Struct

# A module's place in the order of instantiation, or HOST, and the name of something it exports.
Export = tuple[int, str]
HOST = -1


class Layout(Struct, frozen=True):
    imports: list[list[Export]]  # What each module is given, in the order that it asks.
    memory: Export
    functions: dict[str, Export]  # Those that the host may call.
