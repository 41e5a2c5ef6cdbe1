"""The little of the WebAssembly binary format that wasmtime does not show or do for us.

Every function here takes a module that has passed validation.
"""

from collections.abc import Iterator

from greenroom.sandbox.settings import PAGE_BYTES

HEADER = b"\0asm\x01\0\0\0"
DEFERRED_START = b"greenroom:start"

_MEMORY, _EXPORT, _START, _CODE = 5, 7, 8, 10
_FUNCTION_KIND = b"\0"


class Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data = data
        self.at = at

    def byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]

    def number(self) -> int:
        """Unsigned, in LEB128."""
        value = shift = 0
        while (byte := self.byte()) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def sized(self) -> bytes:
        size = self.number()
        self.at += size
        return self._data[self.at - size : self.at]

    def name(self) -> str:
        return self.sized().decode()

    def items(self) -> range:
        """One turn for each item of the vector that starts here."""
        return range(self.number())


def sections(module: bytes) -> Iterator[tuple[int, bytes]]:
    """Of a component too."""
    reader = Reader(module, len(HEADER))
    while reader.at < len(module):
        yield reader.byte(), reader.sized()


def essential_sections(module: bytes) -> dict[int, bytes]:
    """The sections by id, in order, without the custom ones (names and debugging information)."""
    return {section: body for section, body in sections(module) if section}


def initial_memory_bytes(sections: dict[int, bytes]) -> int:
    reader = Reader(sections.get(_MEMORY, b"\0"))
    if not reader.items():
        return 0
    reader.byte()  # Whether there is a maximum.
    return reader.number() * PAGE_BYTES


def defer_start(sections: dict[int, bytes]) -> bool:
    """Turns a start function, if there is one, into the export `DEFERRED_START`.

    It would otherwise run during instantiation, where its fuel cannot be told from the engine's.
    """
    function = sections.pop(_START, None)
    if function is None or _EXPORT not in sections:
        return False
    reader = Reader(sections[_EXPORT])
    count = reader.number()
    export = sized(DEFERRED_START) + _FUNCTION_KIND + function
    sections[_EXPORT] = number(count + 1) + sections[_EXPORT][reader.at :] + export
    return True


def with_code_replaced(module: bytes, old: bytes, new: bytes) -> bytes:
    """Replaces instructions wherever a function has them, and leaves out the custom sections."""
    sections = essential_sections(module)
    if old in module:
        reader = Reader(sections[_CODE])
        bodies = [sized(reader.sized().replace(old, new)) for _ in reader.items()]
        sections[_CODE] = number(len(bodies)) + b"".join(bodies)
    return assemble(sections)


def assemble(sections: dict[int, bytes]) -> bytes:
    return HEADER + b"".join(bytes([section]) + sized(body) for section, body in sections.items())


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def sized(data: bytes) -> bytes:
    return number(len(data)) + data
