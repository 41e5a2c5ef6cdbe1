"""Puts a machine's memory back as it was, at the cost of the pages that a run wrote.

All that an interpreter remembers is in its memory, so putting that back undoes a run. wasmtime maps
a fresh interpreter's memory copy-on-write, and the large regions of the snapshot are mapped over it
in the same way. Only the pages that the system lists as written can differ from what was mapped,
so only those are copied back: the snapshot's own from a copy, and the rest from a fresh machine.

Where the system has no such list, every page is copied back, which is only slower. Mapping the
whole memory anew would do as well, but its page faults cost as much as the copying.
"""

import mmap
import re
import zlib

from greenroom.sandbox.interpreters.pages import PAGE, FindWritten, Pages, map_from_a_file, spans
from greenroom.sandbox.native import Machine

# Each mapping makes the list of written pages slower to read, so a short region is cheaper to copy.
_WORTH_MAPPING = re.compile(b"\x01{16,}")
# A large load changes pages all over the heap. With the few between them, they make such a region.
_WORTH_JOINING = re.compile(b"\x01(?:\x00{0,12}\x01){15,}")
# A region adds up to four mappings to the 65,000 or so that Linux allows a process.
_MOST_MAPPED_REGIONS = 32


def _xor(one: memoryview, other: memoryview) -> bytes:
    """`other` counts as zeros from its end on."""
    mixed = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return mixed.to_bytes(len(one), "little")


def _all_pages(machine: Machine) -> Pages:
    return b"\x01" * (machine.memory_bytes // PAGE)


def _joined(pages: Pages) -> Pages:
    return _WORTH_JOINING.sub(lambda run: b"\x01" * len(run[0]), pages)


def _regions_to_map(pages: Pages) -> list[slice]:
    found = [slice(run.start() * PAGE, run.end() * PAGE) for run in _WORTH_MAPPING.finditer(pages)]
    return sorted(found, key=lambda region: region.stop - region.start)[-_MOST_MAPPED_REGIONS:]


class Snapshot:
    """How a machine differs from a fresh one. It is kept small: most functions are mostly idle."""

    def __init__(self, machine: Machine, pristine: Machine, find_written: FindWritten) -> None:
        self.pristine = pristine
        self.find_written = find_written
        self.memory_bytes = machine.memory_bytes
        written = find_written(machine)
        changed = bytearray(written or _all_pages(machine))
        with machine.view() as memory, pristine.view() as original:
            for page, is_written in enumerate(changed):
                if is_written:
                    span = slice(page * PAGE, (page + 1) * PAGE)
                    changed[page] = bytes(memory[span]) != (bytes(original[span]) or bytes(PAGE))
            self._changed = bytes(changed)
            differences = [_xor(memory[span], original[span]) for span in spans(self._changed)]
        self.pages = _joined(self._changed) if written else self._changed
        self.compressed = zlib.compress(b"".join(differences), 4)  # Higher levels gain under 1%.
        self.regions_to_map = _regions_to_map(self.pages) if written else []

    def unpack(self, into: memoryview) -> None:
        """Into the memory of a fresh machine."""
        differences, at = memoryview(zlib.decompress(self.compressed)), 0
        with self.pristine.view() as original:
            for span in spans(self._changed):
                difference = differences[at : (at := at + span.stop - span.start)]
                into[span] = _xor(difference, original[span])


class Resettable:
    """A machine that starts from a snapshot, and can go back to it."""

    def __init__(self, machine: Machine, snapshot: Snapshot) -> None:
        self.machine = machine
        self.snapshot = snapshot
        self.size_bytes = 0  # It is known after the first reset.
        self._written = b""
        self._to_write_back: list[tuple[slice, memoryview]] = []
        # It holds the snapshot's own pages. The rest are zeros, and take no room.
        self._copy = memoryview(mmap.mmap(-1, snapshot.memory_bytes, access=mmap.ACCESS_COPY))
        machine.grow_to(snapshot.memory_bytes)
        with machine.view() as memory:
            snapshot.unpack(memory)
            for span in spans(snapshot.pages):
                self._copy[span] = memory[span]
            map_from_a_file(snapshot.regions_to_map, memory, self._copy)

    def reset(self) -> bool:
        """False if the memory has grown, which cannot be undone."""
        with self.machine.view() as memory:
            if len(memory) != self.snapshot.memory_bytes:
                return False
            written = self.snapshot.find_written(self.machine) or _all_pages(self.machine)
            # A page stays on the list once it is written, so the list soon stops changing.
            if written != self._written:
                self._plan_writing_back(written)
            for span, content in self._to_write_back:
                memory[span] = content
        return True

    def _plan_writing_back(self, written: Pages) -> None:
        original = self.snapshot.pristine.view()  # The snapshot keeps that machine open.
        size, end = len(written), len(original) // PAGE
        # A fresh machine has nothing past its end. What is not the snapshot's is zeros there.
        in_copy = int.from_bytes(self.snapshot.pages[:end].ljust(size, b"\x01"))
        bits = int.from_bytes(written)
        self._to_write_back = [
            (span, source[span])
            for source, chosen in [(self._copy, bits & in_copy), (original, bits & ~in_copy)]
            for span in spans(chosen.to_bytes(size))
        ]
        self._written = written
        self.size_bytes = PAGE * (self.snapshot.pages.count(1) + written.count(1))
