"""QuickJS's side: the exports and imports of quickjs-rs's module, around `prelude.js`.

That interface is private to the package, so `pyproject.toml` admits one release of it. Values in
the guest are known here by their handles. None is freed, since the memory is about to be reset.
"""

import posixpath
import re
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from greenroom.runtime.runs import Budget, World
from greenroom.sandbox import outcome
from greenroom.sandbox.interpreters.guest import Guest
from greenroom.sandbox.native import Machine
from greenroom.sandbox.watchdog import Watchdog

_PRELUDE = b"".join(
    Path(__file__).with_name(f"{n}.js").read_bytes() for n in ("locales", "prelude")
)
_JOBS_PER_CALL = 100_000  # Where `execute_pending_jobs` stops.
_PENDING, _FULFILLED = 0, 1
_STEPS_PER_IMPORT = 20
_RANDOM_BLOCK_BYTES = 7 * 32  # For 32 calls of `Math.random`.
# A value is an address and a tag. A handle points at one, and an object starts with its count of
# references.
_VALUE, _OBJECT_TAG = struct.Struct("<Ii"), -1
_LONGEST_PATH = 1024
# A run that grows the memory costs a new machine, so ordinary ones should find room.
_SPARE_HEAP_BYTES = 1 << 20

_LONG_DIGITS = re.compile(rb"\d{16}")
_STRING_OR_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[-+.\deE]++')
_LARGEST_EXACT = 2**53 - 1


class JavaScriptGuest(Guest):
    def __init__(
        self,
        machine: Machine,
        budget: Budget,
        deadline: float,
        watchdog: Watchdog,
        world: World,
        *,
        scripts: Mapping[str, str] | None = None,
        slots: int = 0,
        rejected: Iterable[int] = (),
    ) -> None:
        """A run is given the `scripts`, `slots` and `rejected` that the load ended with."""
        super().__init__(machine, budget, deadline, watchdog, world)
        self.scripts = scripts or {}
        # The address of three words: a result, an argument, and the prelude's `enter`.
        self.slots = slots
        # QuickJS's error for a missing import does not say which file asked.
        self.failed_importer: str | None = None
        # The addresses of the promises that are rejected and have no handler, oldest first.
        self.rejected = dict.fromkeys(rejected)
        self._has_late_operation = False

    def load(self, files: Mapping[str, str], settings: dict[str, object]) -> bytes:
        self.scripts, self.slots = files, self._allocate(12)
        prelude = self._handle("eval_code", *self._put(_PRELUDE))
        host = self._call("new_function", *self._put(b"host"))
        self._write_word(self.slots + 8, self._apply(prelude, host))
        reply = self._enter(self._string(msgspec.json.encode(settings)))
        self._work("run_gc")
        self._call("qjs_free", self._allocate(_SPARE_HEAP_BYTES), _SPARE_HEAP_BYTES)
        return reply

    def run(self, stdin: bytes) -> bytes:
        if _LONG_DIGITS.search(stdin):
            stdin = b" " + _STRING_OR_NUMBER.sub(_mark_if_inexact, stdin)
        reply = self._enter(self._string(stdin))
        if self.rejected and reply[:1] in (b"R", b"P"):
            return self._enter(self._handle_of(next(iter(self.rejected))))
        return b"L" if self._has_late_operation and reply.startswith(b"R") else reply

    def host_call(self, name: int, size: int, this: int, _count: int, arguments: int) -> int:
        """The prelude's `host(request)`. Without a name it comes from `build_javascript.py`."""
        if not name:
            self._track(this, is_handled=bool(size))
            return 0
        request = self._text(self._read_word(arguments))
        match request[:1]:
            case b"P":
                self.process.log(request[1:])
            case b"L":
                self._has_late_operation = True
            case b"T":
                return self._string(self._time())
            case b"R":
                return self._string(self._random_bytes(0, _RANDOM_BLOCK_BYTES).hex().encode())
        return self._call("new_undefined")

    def host_module_normalize(
        self, base: int, base_size: int, name: int, name_size: int, size_at: int
    ) -> int:
        self.process.spend(_STEPS_PER_IMPORT)
        importer = self._path(base, base_size)
        path = resolve(self._path(name, name_size), importer, self.scripts)
        self.failed_importer = importer if path is None and importer in self.scripts else None
        return self._give(path, size_at)

    def host_module_load(self, name: int, size: int, size_at: int) -> int:
        path = self._path(name, size)
        text = self.scripts.get(path)
        if text is not None and path.endswith(".json"):
            text = f"export default JSON.parse({msgspec.json.encode(text).decode()})"
        return self._give(text, size_at)

    def _enter(self, request: int) -> bytes:
        promise = self._apply(self._read_word(self.slots + 8), request)
        while self._work("execute_pending_jobs") == _JOBS_PER_CALL:
            pass
        if (state := self._handle("promise_state", promise)) != _FULFILLED:
            return b"P" if state == _PENDING else b""
        return self._text(self._handle("promise_result", promise))

    def _apply(self, function: int, argument: int) -> int:
        self._write_word(at := self.slots + 4, argument)
        self._check(self._work("call_function", function, function, at, 1, self.slots))
        return self._read_word(self.slots)

    def _track(self, promise: int, *, is_handled: bool) -> None:
        """Holds a reference to each promise in `rejected`, so that its error can be reported."""
        if not is_handled:
            self.rejected[promise] = None
            self._write_word(promise, self._read_word(promise) + 1)
        elif promise in self.rejected:
            del self.rejected[promise]
            self._write_word(promise, max(self._read_word(promise) - 1, 1))

    def _handle_of(self, address: int) -> int:
        handle = self._call("new_undefined")
        self._write(handle, _VALUE.pack(address, _OBJECT_TAG))
        return handle

    def _string(self, text: bytes) -> int:
        return self._call("new_string", *self._put(text))

    def _handle(self, name: str, *arguments: int) -> int:
        self._check(self._call(name, *arguments, self.slots))
        return self._read_word(self.slots)

    def _text(self, handle: int) -> bytes:
        self._check(self._work("get_string", handle))
        return self._read_reply(self._call("qjs_last_ptr"), self._call("qjs_last_len"))

    def _check(self, status: int) -> None:
        if status:  # The prelude catches all that a function throws.
            raise outcome.trapped("it has broken the built-in objects that report its result")

    def _path(self, at: int, size: int) -> str:
        return self._read(at, min(size, _LONGEST_PATH)).decode(errors="replace")

    def _give(self, text: str | None, size_at: int) -> int:
        if text is None:
            return 0
        at, size = self._put(text.encode() or b" ")
        self._write_word(size_at, size)
        return at

    def _allocate(self, size: int) -> int:
        return self._call("qjs_alloc", size)


def resolve(specifier: str, importer: str, paths: Mapping[str, object]) -> str | None:
    """As bundlers do, with the root of the files in place of node_modules."""
    is_relative = specifier.partition("/")[0] in (".", "..")
    folder = posixpath.dirname(importer) if is_relative else ""
    path = posixpath.normpath(posixpath.join(folder, specifier))
    as_typescript = re.sub(r"\.(m?)js$", r".\1ts", path)
    endings = (".ts", ".js", ".mjs", "/index.ts", "/index.js", "/index.mjs")
    spellings = (path, as_typescript, *(posixpath.normpath(path + ending) for ending in endings))
    return next((spelling for spelling in spellings if spelling in paths), None)


def _mark_if_inexact(token: re.Match[bytes]) -> bytes:
    """`prelude.js` explains the mark."""
    digits = token[0].removeprefix(b"-")
    is_inexact = digits.isdigit() and (len(digits) > 16 or int(digits) > _LARGEST_EXACT)
    return b'"\\udc00%s"' % token[0] if is_inexact else token[0]
