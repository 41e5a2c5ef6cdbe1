"""Puts a machine's memory back as it was, at the cost of the pages that a run wrote.

All that an interpreter remembers is in its memory. wasmtime maps that copy-on-write, so the pages
that may differ from a fresh machine's are those that the kernel has had to copy, and Linux lists
them in /proc/self/pagemap. Elsewhere every page counts as written, which is only slower.
"""

import ctypes
import mmap
import os
import re
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from greenroom.runtime.limits import MIB
from greenroom.sandbox.native import Machine

PAGE = mmap.PAGESIZE

# A set of pages has one byte for each page of the memory: 1 if it is in the set, or else 0.
Pages = bytes
# Finds at least the pages that have been written since a machine was made.
FindWritten = Callable[[Machine], Pages]

# A copy holds the GIL, so none is longer than this.
_SPANS = re.compile(b"\x01{1,%d}" % (MIB // PAGE))

# The top byte of an entry of the page map.
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20
_IS_WRITTEN = bytes(
    bool(flags & (_PRESENT | _SWAPPED)) and not flags & _OF_A_FILE for flags in range(256)
)
_ENTRY_BYTES = 8


def _spans(pages: Pages) -> Iterator[slice]:
    return (slice(span.start() * PAGE, span.end() * PAGE) for span in _SPANS.finditer(pages))


class _PageMap:
    def __init__(self) -> None:
        self._descriptor = os.open("/proc/self/pagemap", os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        # os.pread would give up the GIL, and then wait far longer for it than a run takes.
        self._pread: Any = ctypes.PyDLL(None)["pread"]
        self._pread.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64
        self._pread.restype = ctypes.c_ssize_t

    def written(self, address: int, size: int) -> Pages | None:
        entries = ctypes.create_string_buffer(size // PAGE * _ENTRY_BYTES)
        offset = address // PAGE * _ENTRY_BYTES
        if self._pread(self._descriptor, entries, len(entries), offset) != len(entries):
            return None
        return entries.raw[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(_IS_WRITTEN)


@cache
def _page_map(_process: int) -> _PageMap | None:
    """Only one that is seen to report a write: some sandboxes have the file, and answer zeros."""
    if sys.platform == "linux" and sys.byteorder == "little":
        with suppress(OSError), mmap.mmap(-1, PAGE, flags=mmap.MAP_PRIVATE) as probe:
            probe[0] = 1
            page_map, address = _PageMap(), ctypes.addressof(ctypes.c_char.from_buffer(probe))
            if page_map.written(address, PAGE) == b"\x01":
                return page_map
    return None


def written_pages(machine: Machine) -> Pages:
    page_map, size = _page_map(os.getpid()), machine.memory_bytes
    return (page_map and page_map.written(machine.address, size)) or all_pages(machine)


def all_pages(machine: Machine) -> Pages:
    return b"\x01" * (machine.memory_bytes // PAGE)


def _xor(one: memoryview, other: memoryview) -> bytes:
    """`other` counts as zeros from its end on."""
    mixed = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return mixed.to_bytes(len(one), "little")


class Snapshot:
    """How a machine differs from a fresh one. It is kept small: most functions are mostly idle."""

    def __init__(self, machine: Machine, pristine: Machine, find_written: FindWritten) -> None:
        self.pristine = pristine
        self.find_written = find_written
        self.memory_bytes = machine.memory_bytes
        changed = bytearray(find_written(machine))
        with machine.view() as memory, pristine.view() as original:
            for page, is_written in enumerate(changed):
                if is_written:
                    span = slice(page * PAGE, (page + 1) * PAGE)
                    changed[page] = bytes(memory[span]) != (bytes(original[span]) or bytes(PAGE))
            self.pages: Pages = bytes(changed)
            differences = [_xor(memory[span], original[span]) for span in _spans(self.pages)]
        self.compressed = zlib.compress(b"".join(differences), 4)  # Higher levels gain under 1%.

    def unpack(self, into: memoryview) -> None:
        differences, at = memoryview(zlib.decompress(self.compressed)), 0
        with self.pristine.view() as original:
            for span in _spans(self.pages):
                difference = differences[at : (at := at + span.stop - span.start)]
                into[span] = _xor(difference, original[span])


class Resettable:
    """A machine that starts from a snapshot, and can go back to it."""

    def __init__(self, machine: Machine, snapshot: Snapshot) -> None:
        self.machine = machine
        self.snapshot = snapshot
        # The snapshot's own copy of each page in `_saved`. The others are never touched.
        self._copy = memoryview(mmap.mmap(-1, snapshot.memory_bytes, access=mmap.ACCESS_COPY))
        self._note_saved(snapshot.pages)
        snapshot.unpack(self._copy)
        machine.grow_to(snapshot.memory_bytes)
        self._write_back()

    def reset(self) -> bool:
        """False if the memory has grown, which cannot be undone."""
        if self.machine.memory_bytes != self.snapshot.memory_bytes:
            return False
        written = self.snapshot.find_written(self.machine)
        if written != self._saved:
            self._save(written)
        self._write_back()
        return True

    def _save(self, written: Pages) -> None:
        size, saved = len(written), int.from_bytes(self._saved)
        new = (int.from_bytes(written) & ~saved).to_bytes(size)
        with self.snapshot.pristine.view() as original:
            for span in _spans(new[: len(original) // PAGE]):  # The rest began as zeros.
                self._copy[span] = original[span]
        self._note_saved((int.from_bytes(written) | saved).to_bytes(size))

    def _note_saved(self, pages: Pages) -> None:
        self._saved = pages
        self._spans = list(_spans(pages))
        self.size_bytes = 2 * PAGE * pages.count(1)

    def _write_back(self) -> None:
        copy = self._copy
        with self.machine.view() as memory:
            for span in self._spans:
                memory[span] = copy[span]
