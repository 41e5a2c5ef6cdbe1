"""From a version's stored bytes, a module's or a source's, to a program in the sandbox."""

from msgspec import Struct

from greenroom.runtime.sandbox import Program, Sandbox
from greenroom.runtime.source import Declarations
from greenroom.runtime.transactions.functions import Definition, FunctionLanguage, Wasi
from greenroom.runtime.transactions.sources import unpack_source


class ModuleRef(Struct, frozen=True, cache_hash=True):
    """All that makes one program differ from another."""

    sha256: str
    wasi: Wasi
    memory_bytes: int
    language: FunctionLanguage = "wasm"
    declarations: Declarations = Declarations()


def module_ref(definition: Definition, memory_bytes: int) -> ModuleRef:
    if definition.language == "wasm":  # Told nothing, so that versions share one compilation.
        return ModuleRef(definition.module_sha256, definition.wasi, memory_bytes)
    counters = (read for read in definition.reads if read["kind"] == "counter")
    declarations = Declarations(
        definition.uses_datastores, tuple((read["as"], read["datastore"]) for read in counters)
    )
    return ModuleRef(
        definition.module_sha256, definition.wasi, memory_bytes, definition.language, declarations
    )


def load_program(sandbox: Sandbox, ref: ModuleRef, stored: bytes) -> Program:
    """Blocks, for a minute if an interpreter must be built. Raises what saving is refused with."""
    if ref.language == "wasm":
        return sandbox.compile(stored, wasi=ref.wasi, memory_bytes=ref.memory_bytes)
    source = unpack_source(stored)
    assert source.language == ref.language
    return sandbox.load(source, ref.declarations, wasi=ref.wasi, memory_bytes=ref.memory_bytes)
