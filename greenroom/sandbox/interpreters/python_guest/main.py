"""The interpreter's two entry points. `interpreters/replies.py` describes what they return.

The top level of this module runs once, during the build. Every function starts from the memory
that it leaves.
"""

import gc
import json
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from types import CoroutineType, ModuleType
from typing import Any

import wit_world

from . import world
from .call import Call, CounterNotRead, EmptyCondition, NotJson, as_json
from .hashing import complete_hashlib
from .importing import FunctionFiles, Library

# Loaded ahead, so that importing them costs a function nothing, even inside `run`.
_PRELOADED = """
    __future__ _strptime annotationlib ast base64 bisect calendar collections.abc contextlib copy
    csv dataclasses decimal difflib encodings.ascii encodings.latin_1 encodings.unicode_escape
    encodings.utf_8_sig enum fractions functools hashlib heapq hmac inspect itertools math operator
    re statistics string struct textwrap typing unicodedata urllib.parse uuid warnings
"""
_HINTS: dict[type, str] = {
    world.NoClock: "clock",
    world.NoRandomness: "randomness",
    CounterNotRead: "counter",
    EmptyCondition: "condition",
    NotJson: "json",
}
_TRACEBACK_FRAMES = 30
_SPARE_HEAP_BYTES = 4 << 20
_SMALLEST_BLOCK_BYTES = 16  # What the allocator sets aside for an `object()`.
_HOLE_BYTES = 16 * 1024
_MOST_FILLERS = 50_000

_DECODER = json.JSONDecoder()

_files = FunctionFiles()
_settings: dict[str, Any] = {}
_run: Callable[[Call], object]
_serve_app: Callable[[bytes], bytes] | None = None
_fillers: list[object] = [None] * _MOST_FILLERS


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def load(self, request: bytes) -> bytes:
        return _reply(_load, request)

    def run(self, input: bytes) -> bytes:
        return _reply(_call, input)


def _load(request: bytes) -> bytes:
    global _run, _serve_app
    _settings.update(json.loads(request))
    for path, text in _settings.pop("files").items():
        _files.add(path, text)
    entry = _settings["entry"]
    module = import_module(entry.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    if _settings["is_app"]:
        serve = import_module("greenroom.app.serving").serve
        _serve_app = serve(module, wit_world.ask, world.move_clock)
    else:
        _run = getattr(module, "run", None)  # type: ignore[assignment]
        if not callable(_run):
            raise SyntaxError("it must define a function run(call)", (entry, None, None, None))
    world.end_loading()
    gc.collect()
    gc.freeze()  # So that no run's collector walks over, and so writes to, what is already here.
    return b"R"


def _call(input: bytes) -> bytes:
    if _serve_app:
        return b"R" + _serve_app(input)
    # The host writes the input, so it needs none of the checks that `json.loads` would add.
    call = Call(_DECODER.raw_decode(input.decode())[0], _settings["counters"])
    result = _run(call)
    if isinstance(result, CoroutineType):
        raise NotJson("a coroutine (run must not be async)")
    if _settings["transactional"]:
        operations = call._operations_as_json()
        output = f'{{"result":{as_json(result)},"operations":{operations}}}'
    elif call.operations:
        return b"W"
    else:
        output = as_json(result)
    # Half a surrogate pair is passed on as its escape, for the host to refuse.
    return b"R" + output.encode(errors="backslashreplace")


def _reply(work: Callable[[bytes], bytes], request: bytes) -> bytes:
    try:
        return work(request)
    except MemoryError:
        return b"M"
    except BaseException as error:
        errors = sys.modules.get("greenroom.app.errors")
        if errors and isinstance(error, errors.Refuse) and work is _call:
            refusal = {name: getattr(error, name, None) for name in ("code", "message")}
            return b"F" + json.dumps(refusal, default=repr).encode()
        return b"E" + json.dumps(_report(error)).encode(errors="replace")


def _report(error: BaseException) -> dict[str, Any]:
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in _files.paths
    ]
    file, line = frames[-1] if frames else (None, None)
    hint = _HINTS.get(type(error))
    if (errors := sys.modules.get("greenroom.app.errors")) and isinstance(error, errors.Mistake):
        hint, (file, line) = error.hint, error.place or (file, line)
    if isinstance(error, SyntaxError) and error.filename in _files.paths:
        file, line, message = error.filename, error.lineno or None, error.msg
    else:
        message = "".join(traceback.format_exception_only(error)[:1]).partition(": ")[2].strip()
    return {
        "type": type(error).__name__,
        "message": message[:1000],
        "file": file,
        "line": line,
        "hint": hint,
        "traceback": _traceback(error)[-16_000:],
    }


def _traceback(error: BaseException) -> str:
    """With only the function's own frames, also for the exceptions that led to this one."""
    whole = traceback.TracebackException.from_exception(
        error, limit=-_TRACEBACK_FRAMES, lookup_lines=False
    )
    parts = [whole]
    for part in parts:
        part.stack[:] = [frame for frame in part.stack if frame.filename in _files.paths]
        parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(whole.format())


def _warm_up() -> None:
    """Makes the imports that happen late, and lets CPython specialise the code of every call."""
    global _run

    def sample(call: Call) -> object:
        call.put("a", "b", call.arguments, if_absent=True)
        call.delete("a", "b")
        return {"number": call.counter("a", "b")}

    _run = sample
    _settings.update(counters={"n": "a"}, transactional=True)
    for _ in range(100):
        WitWorld().run(b'{"arguments":{"a":[1]},"reads":{"n":{"counter":"b","next":1}}}')
    _reply(lambda _: [].apend, b"")  # type: ignore[attr-defined]


def _fill_holes() -> None:
    """Takes up the small free blocks that the build has left all over the heap.

    A function's objects would be put there, and each page that it writes has to be kept in its
    snapshot or put back after its run. The allocator uses its smallest holes first, so they are
    all gone once it hands out a long row of neighbouring blocks.
    """
    in_a_row = 0
    for index in range(_MOST_FILLERS):
        _fillers[index] = object()
        is_next = id(_fillers[index]) - id(_fillers[index - 1]) == _SMALLEST_BLOCK_BYTES
        in_a_row = in_a_row + 1 if is_next else 0
        if in_a_row * _SMALLEST_BLOCK_BYTES >= _HOLE_BYTES:
            break
    del _fillers[index:]


def _from_app(name: str) -> object:
    if name != "Refuse":
        raise AttributeError(
            f"In a function, greenroom has no {name}. An app imports greenroom.app"
        )
    return import_module("greenroom.app.errors").Refuse


def _build() -> None:
    for name in _PRELOADED.split():
        import_module(name)
    complete_hashlib()
    _warm_up()
    sys.modules["greenroom"] = ModuleType("greenroom")
    vars(sys.modules["greenroom"]).update(__path__=[], __getattr__=_from_app)
    for kind in Call, *_HINTS:  # Tracebacks name them by their module.
        kind.__module__ = "greenroom"
        setattr(sys.modules["greenroom"], kind.__name__, kind)
    # In place of the finder that looks at the disk, and after those for built-in modules.
    sys.meta_path[2:] = [Library(), _files]
    world.seal()
    # A run that grows the memory costs a new instance, so ordinary ones should find room.
    bytes(_SPARE_HEAP_BYTES)
    gc.collect()
    gc.freeze()
    _fill_holes()


_build()
