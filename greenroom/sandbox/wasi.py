"""The world as a guest sees it: three streams, and the time and randomness that it is given."""

import struct
import time
from collections.abc import Callable
from typing import Literal

from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import KIB
from greenroom.runtime.runs import Budget, World
from greenroom.sandbox import outcome
from greenroom.sandbox.watchdog import Watchdog
from greenroom.sandbox.world import Streams

WasiMode = Literal["strict", "frozen"]

NAMESPACE = "wasi_snapshot_preview1"

# Parameters by function: `i` is an i32 and `L` an i64. All but `proc_exit` return an i32.
CORE = {
    "args_get": "ii",
    "args_sizes_get": "ii",
    "clock_res_get": "ii",
    "clock_time_get": "iLi",
    "environ_get": "ii",
    "environ_sizes_get": "ii",
    "fd_close": "i",
    "fd_fdstat_get": "ii",
    "fd_fdstat_set_flags": "ii",
    "fd_fdstat_set_rights": "iLL",
    "fd_prestat_dir_name": "iii",
    "fd_prestat_get": "ii",
    "fd_read": "iiii",
    "fd_seek": "iLii",
    "fd_write": "iiii",
    "poll_oneoff": "iiii",
    "proc_exit": "i",
    "proc_raise": "i",
    "random_get": "ii",
    "sched_yield": "",
}
FILES = {
    "fd_advise": "iLLi",
    "fd_allocate": "iLL",
    "fd_datasync": "i",
    "fd_filestat_get": "ii",
    "fd_filestat_set_size": "iL",
    "fd_filestat_set_times": "iLLi",
    "fd_pread": "iiiLi",
    "fd_pwrite": "iiiLi",
    "fd_readdir": "iiiLi",
    "fd_renumber": "ii",
    "fd_sync": "i",
    "fd_tell": "ii",
    "path_create_directory": "iii",
    "path_filestat_get": "iiiii",
    "path_filestat_set_times": "iiiiLLi",
    "path_link": "iiiiiii",
    "path_open": "iiiiiLLii",
    "path_readlink": "iiiiii",
    "path_remove_directory": "iii",
    "path_rename": "iiiiii",
    "path_symlink": "iiiii",
    "path_unlink_file": "iii",
}

# Host calls burn no fuel, so they have an allowance of their own, worth about a second. A call is
# one step, and so is each buffer that it names and each 16 random bytes. Copying is bounded by the
# sizes of the input, the output and STDERR_BYTES, and past that by STDERR_END_BYTES a step.
HOST_STEPS = 500_000
STDERR_BYTES = 64 * KIB
STDERR_END_BYTES = 8 * KIB
RANDOM_BYTES_PER_STEP = 16

_OK, _EBADF, _EINVAL, _ESPIPE = 0, 8, 28, 70
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_LAST_CLOCK = 3
_RIGHT_TO_READ, _RIGHT_TO_WRITE = 1 << 1, 1 << 6

_U32 = struct.Struct("<I")
_U64 = struct.Struct("<Q")
_IOVEC = struct.Struct("<II")
# The file type stays "unknown": a C library would take a terminal's output line by line.
_FDSTAT = struct.Struct("<8xQ8x")
_FILESTAT_BYTES = 64


class Exit(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Process:
    """One run's side of WASI. A method ends the run by raising `Exit` or `CallFailed`."""

    def __init__(
        self, stdin: bytes, world: World, budget: Budget, deadline: float, watchdog: Watchdog
    ) -> None:
        self.stdout = bytearray()
        self.stderr = bytearray()
        self._stdin = stdin
        self._position = 0
        self._now = world.now
        self._streams = None if world.seed is None else Streams(world.seed)
        self._budget = budget
        self._deadline = deadline
        self._watchdog = watchdog
        self._steps = 0

    def serve(self, name: str, memory: memoryview, arguments: list[int]) -> int:
        self.check_deadline()
        self.spend(1)
        return _FUNCTIONS.get(name, _no_such_file)(self, memory, *arguments)

    def check_deadline(self) -> None:
        if self._watchdog.interrupted:
            raise outcome.interrupted()
        if time.monotonic() >= self._deadline:
            raise outcome.timed_out(self._budget)

    def log(self, text: bytes | memoryview) -> None:
        """Of a flood it keeps the start and the end, where a panic's message is."""
        room = STDERR_BYTES - len(self.stderr)
        self.stderr += text[:room]
        if end := text[room:][-STDERR_END_BYTES:]:
            cut = STDERR_BYTES - STDERR_END_BYTES
            del self.stderr[cut : cut + len(end)]
            self.stderr += end

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > HOST_STEPS:
            raise outcome.too_many_host_steps(HOST_STEPS)

    def fd_read(self, memory: memoryview, fd: int, iovecs: int, count: int, result: int) -> int:
        if fd != _STDIN:
            return _EBADF
        start = self._position
        for at, length in self._buffers(memory, iovecs, count):
            chunk = self._stdin[self._position : self._position + length]
            memory[at : at + len(chunk)] = chunk
            self._position += len(chunk)
        return _store(memory, result, _U32.pack(self._position - start))

    def fd_write(self, memory: memoryview, fd: int, iovecs: int, count: int, result: int) -> int:
        if fd not in (_STDOUT, _STDERR):
            return _EBADF
        written = 0
        for at, length in self._buffers(memory, iovecs, count):
            written += length
            if fd == _STDERR:
                self.log(memory[at : at + length])
            elif len(self.stdout) + length <= self._budget.output_bytes:
                self.stdout += memory[at : at + length]
            else:
                raise outcome.too_much_output(self._budget)
        return _store(memory, result, _U32.pack(written)) if written < 2**32 else _EINVAL

    def fd_fdstat_get(self, memory: memoryview, fd: int, result: int) -> int:
        if fd > _STDERR:
            return _EBADF
        rights = _RIGHT_TO_READ if fd == _STDIN else _RIGHT_TO_WRITE
        return _store(memory, result, _FDSTAT.pack(rights))

    def fd_filestat_get(self, memory: memoryview, fd: int, result: int) -> int:
        return _EBADF if fd > _STDERR else _store(memory, result, bytes(_FILESTAT_BYTES))

    def empty_list_sizes(self, memory: memoryview, count: int, size: int) -> int:
        _store(memory, count, _U32.pack(0))
        return _store(memory, size, _U32.pack(0))

    def clock_time_get(self, memory: memoryview, clock: int, _precision: int, result: int) -> int:
        return self._clock(memory, clock, result, (self._now or 0) * 10**6)

    def clock_res_get(self, memory: memoryview, clock: int, result: int) -> int:
        return self._clock(memory, clock, result, 1)

    def random_get(self, memory: memoryview, at: int, length: int) -> int:
        if self._streams is None:
            raise outcome.trapped(
                "it asked for random bytes, as Rust's default HashMap does (BTreeMap does not). "
                'Declare "context": ["random"], pass a seed as an argument, '
                'or register it with "wasi": "frozen"'
            )
        check_bounds(memory, at, length)
        self.spend(length // RANDOM_BYTES_PER_STEP)
        return _store(memory, at, self._streams.draw(0, length))

    def poll_oneoff(self, _memory: memoryview, *_arguments: int) -> int:
        # Go sleeps on its way down from any fatal error, so this is as far as it gets.
        if outcome.ALLOCATION_FAILED.search(self.stderr):
            raise outcome.out_of_memory(self._budget)
        raise outcome.trapped(
            "it tried to sleep (poll_oneoff), which no function may. A panic in Go also does this"
        )

    def proc_raise(self, _memory: memoryview, signal: int) -> int:
        raise outcome.trapped(f"it raised signal {signal}")

    def proc_exit(self, _memory: memoryview, status: int) -> int:
        raise Exit(status)

    def _clock(self, memory: memoryview, clock: int, result: int, nanoseconds: int) -> int:
        if self._now is None:
            raise outcome.trapped(
                'it asked the clock for the time. Pass the time as an argument, declare "context": '
                '["now"], or register it with "wasi": "frozen" for a constant time'
            )
        return _EINVAL if clock > _LAST_CLOCK else _store(memory, result, _U64.pack(nanoseconds))

    def _buffers(self, memory: memoryview, iovecs: int, count: int) -> list[tuple[int, int]]:
        """The address and length of each buffer, all of which are within the memory."""
        size, end = len(memory), iovecs + count * _IOVEC.size
        if end > size:
            raise _outside_memory()
        self.spend(count)
        buffers = list(_IOVEC.iter_unpack(memory[iovecs:end]))
        for at, length in buffers:
            if at + length > size:
                raise _outside_memory()
        return buffers


def _outside_memory() -> CallFailed:
    return outcome.trapped("it gave a WASI call an address outside its memory")


def check_bounds(memory: memoryview, at: int, length: int) -> None:
    if at + length > len(memory):
        raise _outside_memory()


def _store(memory: memoryview, at: int, data: bytes) -> int:
    if (end := at + len(data)) > len(memory):
        raise _outside_memory()
    memory[at:end] = data
    return _OK


def _nothing_to_do(*_arguments: object) -> int:
    return _OK


def _no_such_file(*_arguments: object) -> int:
    """Also how a C library learns, from `fd_prestat_get`, that no directory is open."""
    return _EBADF


def _on_streams(errno: int) -> Callable[..., int]:
    return lambda _process, _memory, fd, *_arguments: errno if fd <= _STDERR else _EBADF


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "args_get": _nothing_to_do,
    "args_sizes_get": Process.empty_list_sizes,
    "clock_res_get": Process.clock_res_get,
    "clock_time_get": Process.clock_time_get,
    "environ_get": _nothing_to_do,
    "environ_sizes_get": Process.empty_list_sizes,
    "fd_close": _on_streams(_OK),
    "fd_datasync": _on_streams(_OK),
    "fd_fdstat_get": Process.fd_fdstat_get,
    "fd_fdstat_set_flags": _on_streams(_OK),
    "fd_fdstat_set_rights": _on_streams(_OK),
    "fd_filestat_get": Process.fd_filestat_get,
    # ESPIPE is what makes Zig fall back to plain reads and writes.
    "fd_pread": _on_streams(_ESPIPE),
    "fd_pwrite": _on_streams(_ESPIPE),
    "fd_read": Process.fd_read,
    "fd_seek": _on_streams(_ESPIPE),
    "fd_sync": _on_streams(_OK),
    "fd_tell": _on_streams(_ESPIPE),
    "fd_write": Process.fd_write,
    "poll_oneoff": Process.poll_oneoff,
    "proc_exit": Process.proc_exit,
    "proc_raise": Process.proc_raise,
    "random_get": Process.random_get,
    "sched_yield": _nothing_to_do,
}
