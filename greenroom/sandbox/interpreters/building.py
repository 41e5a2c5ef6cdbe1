"""Compiles an interpreter into the cache: `python -m …building NAME ARCHIVE SPARE portable|native`.

It is a process of its own, so that it can use every core, be stopped at once, and give its half a
gigabyte back.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import wasmtime
from filelock import FileLock

from greenroom.sandbox import binary, native
from greenroom.sandbox.interpreters import cache, packages
from greenroom.sandbox.interpreters.build_javascript import with_rejections_reported
from greenroom.sandbox.interpreters.build_python import build_component
from greenroom.sandbox.interpreters.component import unbundle
from greenroom.sandbox.layout import HOST, Export, Layout

# QuickJS asks this in every loop, and an answer from Python would take the GIL each time.
_NEVER_INTERRUPT = '(module (func (export "host_interrupt") (result i32) i32.const 0))'

# In libc's sbrk: `memory.grow; local.tee 0; i32.const -1; i32.ne; br_if 0`, and then it has failed.
_GROWTH_FAILED = bytes.fromhex("4000 2200 417f 47 0d00")
# `f32.const nan; i32.trunc_f32_s; drop`: a trap that compiled C has no other way to cause.
_TRAP = bytes.fromhex("430000c07f a8 1a")

Built = tuple[list[wasmtime.Module], Layout]


def _python(engine: wasmtime.Engine) -> Built:
    with tempfile.TemporaryDirectory() as work:
        parts = unbundle(build_component(Path(work)), ["log", "zone", "now", "draw", "ask"])
    modules = _compile(engine, parts.modules)
    imports = [
        [arguments[wanted.module][wanted.name or ""] for wanted in module.imports]
        for module, arguments in zip(modules, parts.arguments, strict=True)
    ]
    (memory,) = {export for exports in imports for export in exports if export[1] == "memory"}
    names = "cabi_realloc", "load", "cabi_post_load", "run", "cabi_post_run"
    return modules, Layout(imports, memory, {name: parts.functions[name] for name in names})


def _packaged(file: str) -> bytes:
    return (packages.folder("quickjs_rs") / file).read_bytes()


def _quickjs(engine: wasmtime.Engine, code: bytes) -> Built:
    modules = _compile(engine, [bytes(wasmtime.wat2wasm(_NEVER_INTERRUPT)), code])
    imports: list[Export] = [
        (0 if wanted.name == "host_interrupt" else HOST, wanted.name or "")
        for wanted in modules[1].imports
    ]
    functions = {
        export.name: (1, export.name)
        for export in modules[1].exports
        if isinstance(export.type, wasmtime.FuncType)
    }
    return modules, Layout([[], imports], (1, "memory"), functions)


def _compile(engine: wasmtime.Engine, modules: list[bytes]) -> list[wasmtime.Module]:
    """Makes running out of memory a trap, which no `except` can hide from the host."""
    if sum(module.count(_GROWTH_FAILED) for module in modules) != 1:
        raise ValueError("The interpreter's sbrk is not the one that is known.")
    return [
        wasmtime.Module(
            engine, binary.with_code_replaced(module, _GROWTH_FAILED, _GROWTH_FAILED + _TRAP)
        )
        for module in modules
    ]


_BUILDERS: dict[str, Callable[[wasmtime.Engine], Built]] = {
    "python": _python,
    "javascript": lambda engine: _quickjs(
        engine, with_rejections_reported(_packaged("_guest.wasm"))
    ),
    "typescript": lambda engine: _quickjs(engine, _packaged("_transform.wasm")),
}


def main(name: str, archive: Path, spare: Path, *, portable: bool) -> None:
    """Writes to `spare` if the cache turns out not to take it, as when its disk is full."""
    engine = native.new_interpreter_engine(parallel_compilation=True, portable=portable)
    built: Built | None = None
    try:
        # Of several processes that start together, one builds and the others find its work.
        with FileLock(archive.with_name(f"{name}.lock"), mode=0o600):
            if cache.read(engine, archive) is None:
                built = _BUILDERS[name](engine)
                # Under that name, it would later be taken for a build of the earlier files.
                cache.write(spare if cache.is_outdated(archive) else archive, *built)
    except OSError:
        cache.write(spare, *(built or _BUILDERS[name](engine)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), portable=sys.argv[4] == "portable")
