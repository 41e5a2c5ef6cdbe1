"""The little of the WebAssembly binary format that wasmtime does not show or do for us.

Every function here takes a module that has passed validation.
"""

from collections.abc import Iterator

from greenroom.runtime.sandbox.settings import PAGE_BYTES

HEADER = b"\0asm\x01\0\0\0"
DEFERRED_START = b"greenroom:start"

_MEMORY, _EXPORT, _START = 5, 7, 8
_FUNCTION_KIND = b"\0"


def essential_sections(module: bytes) -> dict[int, bytes]:
    """The sections by id, in order, without the custom ones (names and debugging information)."""
    return {section: body for section, body in _sections(module) if section}


def initial_memory_bytes(sections: dict[int, bytes]) -> int:
    body = sections.get(_MEMORY, b"\0")
    count, at = _read_number(body, 0)
    return _read_number(body, at + 1)[0] * PAGE_BYTES if count else 0


def defer_start(sections: dict[int, bytes]) -> bool:
    """Turns a start function, if there is one, into the export `DEFERRED_START`.

    It would otherwise run during instantiation, where its fuel cannot be told from the engine's.
    """
    function = sections.pop(_START, None)
    if function is None or _EXPORT not in sections:
        return False
    count, at = _read_number(sections[_EXPORT], 0)
    export = _sized(DEFERRED_START) + _FUNCTION_KIND + function
    sections[_EXPORT] = _number(count + 1) + sections[_EXPORT][at:] + export
    return True


def assemble(sections: dict[int, bytes]) -> bytes:
    return HEADER + b"".join(bytes([section]) + _sized(body) for section, body in sections.items())


def _sections(module: bytes) -> Iterator[tuple[int, bytes]]:
    at = len(HEADER)
    while at < len(module):
        size, start = _read_number(module, at + 1)
        yield module[at], module[start : start + size]
        at = start + size


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and where it ends."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data
