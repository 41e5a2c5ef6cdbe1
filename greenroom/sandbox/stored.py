"""From a version's stored bytes, a module's or a source's, to a program in the sandbox."""

import ctypes
import sys

from greenroom.runtime.runs import Program
from greenroom.runtime.transactions.programs import ModuleRef
from greenroom.runtime.transactions.sources import unpack_source
from greenroom.sandbox.program import Sandbox


def load_program(sandbox: Sandbox, ref: ModuleRef, stored: bytes) -> Program:
    """Blocks, for a minute if an interpreter must be built. Raises what saving is refused with."""
    if ref.language == "wasm":
        program = sandbox.compile(stored, wasi=ref.wasi, memory_bytes=ref.memory_bytes)
        _return_free_memory()
        return program
    source = unpack_source(stored)
    assert source.language == ref.language
    return sandbox.load(source, ref.declarations, wasi=ref.wasi, memory_bytes=ref.memory_bytes)


def _return_free_memory() -> None:
    """The compiler frees megabytes, which glibc would keep for the thread that ran it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
