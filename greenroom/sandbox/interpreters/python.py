"""CPython's side of `python_guest/guest.wit`, in the canonical ABI of components."""

import struct
from collections.abc import Mapping
from functools import cache
from importlib import resources

import msgspec

from greenroom.sandbox.interpreters.guest import Guest
from greenroom.sandbox.wasi import STDERR_BYTES

_LIST = struct.Struct("<II")  # The address and the size of a `list<u8>`.
_STEPS_PER_FILE = 200
_LONGEST_NAME = 100


class PythonGuest(Guest):
    def load(self, files: Mapping[str, str], settings: dict[str, object]) -> bytes:
        return self._enter("load", msgspec.json.encode(settings | {"files": files}))

    def run(self, stdin: bytes) -> bytes:
        return self._enter("run", stdin)

    def log(self, at: int, size: int) -> None:
        self.process.log(self._read(at, min(size, STDERR_BYTES)))

    def zone(self, at: int, size: int, result: int) -> None:
        """A time zone's rules, nothing if there is none, or the list of zones for no name."""
        self.process.spend(_STEPS_PER_FILE)
        name = self._read(at, min(size, _LONGEST_NAME)).decode(errors="replace")
        if not name:
            found = _zone_list()
        elif name in _zone_names():
            found = resources.files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()
        else:
            found = b""
        self._give(found, result)

    def now(self, result: int) -> None:
        self._give(self._time(), result)

    def draw(self, stream: int, count: int, result: int) -> None:
        self._give(self._random_bytes(stream, count), result)

    def ask(self, at: int, size: int, result: int) -> None:
        self._give(self._ask(self._read_reply(at, size)) if self._ask else b"", result)

    def _give(self, data: bytes, result: int) -> None:
        at = self._room_for(data)
        self._write_each((at, data), (result, _LIST.pack(at, len(data))))

    def _enter(self, export: str, request: bytes) -> bytes:
        result = self._work(export, *self._put(request))
        reply = self._read_reply(*_LIST.unpack(self._read(result, _LIST.size)))
        # The result lies on the stack until this, and resetting the memory would not pop it.
        self._call(f"cabi_post_{export}", result)
        return reply

    def _allocate(self, size: int) -> int:
        return self._call("cabi_realloc", 0, 0, 1, size)


@cache
def _zone_list() -> bytes:
    return resources.files("tzdata").joinpath("zones").read_bytes()


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(_zone_list().decode().split())
