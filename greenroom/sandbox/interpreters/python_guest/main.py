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
from .call import Call, CounterNotRead, EmptyCondition, NotJson, as_json, check_conditions
from .importing import FunctionFiles, StandardLibrary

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

_files = FunctionFiles()
_settings: dict[str, Any] = {}
_run: Callable[[Call], object]


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def load(self, request: bytes) -> bytes:
        return _reply(_load, request)

    def run(self, input: bytes) -> bytes:
        return _reply(_call, input)


def _load(request: bytes) -> bytes:
    global _run
    _settings.update(json.loads(request))
    for path, text in _settings.pop("files").items():
        _files.add(path, text)
    entry = _settings["entry"]
    module = import_module(entry.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    _run = getattr(module, "run", None)  # type: ignore[assignment]
    if not callable(_run):
        raise SyntaxError("it must define a function run(call)", (entry, None, None, None))
    world.end_loading()
    gc.collect()
    gc.freeze()  # So that no run's collector walks over, and so writes to, what is already here.
    return b"R"


def _call(input: bytes) -> bytes:
    call = Call(json.loads(input), _settings["counters"])
    result = _run(call)
    if isinstance(result, CoroutineType):
        raise NotJson("a coroutine (run must not be async)")
    if _settings["transactional"]:
        for operation in call.operations:  # The list may have been replaced, or an item changed.
            check_conditions(operation)
        result = {"result": result, "operations": call.operations}
    elif call.operations:
        return b"W"
    # Half a surrogate pair is passed on as its escape, for the host to refuse.
    return b"R" + as_json(result).encode(errors="backslashreplace")


def _reply(work: Callable[[bytes], bytes], request: bytes) -> bytes:
    try:
        return work(request)
    except MemoryError:
        return b"M"
    except BaseException as error:
        return b"E" + json.dumps(_report(error)).encode(errors="replace")


def _report(error: BaseException) -> dict[str, Any]:
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in _files.paths
    ]
    file, line = frames[-1] if frames else (None, None)
    if isinstance(error, SyntaxError) and error.filename in _files.paths:
        file, line, message = error.filename, error.lineno or None, error.msg
    else:
        message = "".join(traceback.format_exception_only(error)[:1]).partition(": ")[2].strip()
    return {
        "type": type(error).__name__,
        "message": message[:1000],
        "file": file,
        "line": line,
        "hint": _HINTS.get(type(error)),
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
    _run = lambda call: call.put("a", "b", call.arguments)  # noqa: E731
    _settings.update(counters={}, transactional=True)
    for _ in range(100):
        _reply(_call, b'{"arguments":{"a":[1]}}')
    _reply(lambda _: [].apend, b"")  # type: ignore[attr-defined]


def _build() -> None:
    for name in _PRELOADED.split():
        import_module(name)
    _warm_up()
    sys.modules["greenroom"] = ModuleType("greenroom")
    for kind in Call, *_HINTS:  # Tracebacks name them by their module.
        kind.__module__ = "greenroom"
        setattr(sys.modules["greenroom"], kind.__name__, kind)
    # In place of the finder that looks at the disk, and after those for built-in modules.
    sys.meta_path[2:] = [StandardLibrary(), _files]
    world.seal()
    # A run that grows the memory costs a new instance, so ordinary ones should find room.
    bytes(_SPARE_HEAP_BYTES)
    gc.collect()
    gc.freeze()


_build()
