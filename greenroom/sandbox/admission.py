"""Decides whether an upload can be a function, and says why not in its author's terms.

Never ask wasmtime for the kind or name of a value type in an upload: for `v128` its C API aborts
the process. The linker compares signatures instead.
"""

import re
from dataclasses import dataclass

import wasmtime

from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import MODULE_BYTES
from greenroom.sandbox import binary, native, wasi
from greenroom.sandbox.outcome import describe, size
from greenroom.sandbox.wasi import WasiMode

_BUILD = "Build it as a wasm32-wasip1 command."


@dataclass(frozen=True, slots=True)
class Admitted:
    """A module that is known to instantiate. Its parts keep each other alive inside wasmtime."""

    engine: wasmtime.Engine
    linked: wasmtime.InstancePre
    entry_points: tuple[bytes, ...]
    initial_memory_bytes: int
    size_bytes: int


def admit(engine: wasmtime.Engine, module: bytes, mode: WasiMode, memory_bytes: int) -> Admitted:
    _check_format(engine, module)
    sections = binary.essential_sections(module)
    initial_bytes = binary.initial_memory_bytes(sections)
    if initial_bytes > memory_bytes:
        raise _refusal(
            f"needs {size(initial_bytes)} of memory to start, and its limit is "
            f"{size(memory_bytes)}. Raise memory_limit_bytes, or build it with less."
        )
    has_start = binary.defer_start(sections)
    try:
        with wasmtime.Module(engine, binary.assemble(sections)) as compiled:
            _check_exports(compiled)
            linked = _link(engine, compiled, mode)
            size_bytes = native.code_bytes(compiled) + len(module)
        native.Instance(engine, linked, memory_bytes).close(release_gil=False)
    except wasmtime.WasmtimeError as error:
        raise _refusal(f"cannot be started: {_reason(error)}.") from None
    except native.Trapped as trap:
        raise _refusal(
            f"cannot be started: while loading its data, {describe(trap.code)}."
        ) from None
    entry_points = (binary.DEFERRED_START, b"_start") if has_start else (b"_start",)
    return Admitted(engine, linked, entry_points, initial_bytes, size_bytes)


def _check_format(engine: wasmtime.Engine, module: bytes) -> None:
    if len(module) > MODULE_BYTES:
        raise _refusal(f"is larger than {size(MODULE_BYTES)}. Build it for release and strip it.")
    if not module.startswith(b"\0asm"):
        raise _refusal(f"is not WebAssembly in the binary format. {_BUILD}")
    if not module.startswith(binary.HEADER):
        raise _refusal(f"is not a core WebAssembly module; it may be a component. {_BUILD}")
    try:
        wasmtime.Module.validate(engine, module)
    except wasmtime.WasmtimeError as error:
        raise _refusal(f"is not WebAssembly that can run here: {_reason(error)}.") from None


def _link(engine: wasmtime.Engine, module: wasmtime.Module, mode: WasiMode) -> wasmtime.InstancePre:
    # A set, because Go imports some functions twice.
    names = {_offered(wanted.module, wanted.name or "", mode) for wanted in module.imports}
    try:
        return native.link(engine, module, wasi.NAMESPACE, {n: _signature(n) for n in names})
    except wasmtime.WasmtimeError as error:
        culprit = str(error).partition("\n")[0]
        raise _refusal(f"does not match WASI preview 1: {culprit} ({_reason(error)}).") from None


def _offered(namespace: str, name: str, mode: WasiMode) -> str:
    imports = f"imports {f'{namespace}.{name}'[:200]!r}"
    if namespace != wasi.NAMESPACE or not (name in wasi.CORE or name in wasi.FILES):
        raise _refusal(f"{imports}, which is not offered: only WASI preview 1 is, without sockets.")
    if name in wasi.FILES and mode == "strict":
        raise _refusal(
            f'{imports}, and a function has no files. With "wasi": "frozen" it may link this, '
            "as Go and Zig programs need to."
        )
    return name


def _signature(name: str) -> wasmtime.FuncType:
    types = {"i": wasmtime.ValType.i32, "L": wasmtime.ValType.i64}
    parameters = [types[letter]() for letter in (wasi.CORE | wasi.FILES)[name]]
    return wasmtime.FuncType(parameters, [] if name == "proc_exit" else [wasmtime.ValType.i32()])


def _check_exports(module: wasmtime.Module) -> None:
    exports = {export.name: export for export in module.exports}
    if "_start" not in exports:
        raise _refusal(f"does not export `_start`. {_BUILD}")
    start = exports["_start"].type
    if not isinstance(start, wasmtime.FuncType) or start.params or start.results:
        raise _refusal("must export `_start` as a function without parameters or results.")
    if "memory" not in exports or not isinstance(exports["memory"].type, wasmtime.MemoryType):
        raise _refusal(f"does not export its memory as `memory`. {_BUILD}")


def _reason(error: wasmtime.WasmtimeError) -> str:
    """The last line of wasmtime's chain of causes, which may quote names from the module."""
    cause = re.sub(r"^\s*(\d+: )?", "", str(error).strip().splitlines()[-1])
    return "".join(filter(str.isprintable, cause[:300]))


def _refusal(predicate: str) -> GreenroomError:
    return invalid("module", f"The module {predicate}")
