"""Modules for tests: small ones in WebAssembly text, and the paths of those built from Rust."""

import json
from pathlib import Path

import wasmtime

from greenroom import read_manifest

EXAMPLES = Path(__file__).parents[2] / "examples"
ADD_TO_CART = Path(__file__).with_name("add_to_cart")  # In Rust, and acts for a person.
PAGE = 65536


def puppet():
    """Does what its arguments say: see guests_rust/src/main.rs."""
    return (Path(__file__).parent / "guests_rust" / "puppet.wasm").read_bytes()


def example(name):
    """The arguments of `functions.create` for one of the examples."""
    return read_manifest(EXAMPLES / name)


def assemble(text):
    return bytes(wasmtime.wat2wasm(text))


def wasi_import(name, parameters, result="i32"):
    """Imports a WASI function as `$name`."""
    signature = f"(param {parameters}) (result {result})"
    return f'(import "wasi_snapshot_preview1" "{name}" (func ${name} {signature}))'


def data(at, content):
    escaped = "".join(f"\\{byte:02x}" for byte in content)
    return f'(data (i32.const {at}) "{escaped}")'


def command(body, *, imports="", definitions="", pages=1):
    """A module whose `_start` is `body`.

    It can call `$fd_write`, `$proc_exit` and `$write (fd, at, length)`, which uses bytes 0 to 11.
    """
    return assemble(f"""(module
        {imports}
        {wasi_import("fd_write", "i32 i32 i32 i32")}
        {wasi_import("proc_exit", "i32", result="")}
        (memory (export "memory") {pages})
        (func $write (param $fd i32) (param $at i32) (param $length i32)
            (i32.store (i32.const 0) (local.get $at))
            (i32.store (i32.const 4) (local.get $length))
            (drop (call $fd_write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))
        {definitions}
        (func (export "_start") {body}))""")


def printing(output, *, first="", imports="", definitions=""):
    """Runs `first`, which may use the first page, and then writes `output`."""
    return command(
        f"{first} (call $write (i32.const 1) (i32.const {PAGE}) (i32.const {len(output)}))",
        imports=imports,
        definitions=data(PAGE, output) + definitions,
        pages=2 + len(output) // PAGE,
    )


def answering(document, **parts):
    return printing(json.dumps(document).encode(), **parts)


def revealing(length, *, first="", imports="", definitions=""):
    """Runs `first`, and answers `{"hex": ...}` with the `length` bytes from address 1024."""
    digit = "(i32.load8_u offset=16 ({} (i32.load8_u offset=1024 (local.get $i)) (i32.const {})))"
    place = f"(i32.add (i32.const {PAGE + 9}) (i32.shl (local.get $i) (i32.const 1)))"
    to_hex = f"""(func $to_hex (local $i i32)
        (loop $next
            (i32.store8 {place} {digit.format("i32.shr_u", 4)})
            (i32.store8 offset=1 {place} {digit.format("i32.and", 15)})
            (local.set $i (i32.add (local.get $i) (i32.const 1)))
            (br_if $next (i32.lt_u (local.get $i) (i32.const {length})))))"""
    return answering(
        {"hex": "00" * length},
        first=f"{first} (call $to_hex)",
        imports=imports,
        definitions=data(16, b"0123456789abcdef") + to_hex + definitions,
    )


def echo():
    return command(
        """(loop $more
            (i32.store (i32.const 0) (i32.const 1024))
            (i32.store (i32.const 4) (i32.const 32768))
            (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 12)))
            (call $write (i32.const 1) (i32.const 1024) (i32.load (i32.const 12)))
            (br_if $more (i32.load (i32.const 12))))""",
        imports=wasi_import("fd_read", "i32 i32 i32 i32"),
    )


def spinner():
    return command("(loop $again (br $again))")


def flooder(fd=1):
    return command(
        f"(loop $again (call $write (i32.const {fd}) (i32.const 0) (i32.const {PAGE})) (br $again))"
    )


def recurser():
    return command("(call $deeper)", definitions="(func $deeper (call $deeper))")


def memory_eater():
    """Grows until it is refused, and then aborts without a word."""
    return command(
        "(loop $more (br_if $more (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) unreachable"
    )


def exiting(code):
    """Writes `{}` first, so that only the exit code decides."""
    return command(
        f"""(call $write (i32.const 1) (i32.const 16) (i32.const 2))
            (call $proc_exit (i32.const {code}))""",
        definitions=data(16, b"{}"),
    )
