"""Which program a version runs. Versions that agree in all of this share one."""

from msgspec import Struct

from greenroom.runtime.source import Declarations
from greenroom.runtime.transactions.functions import Definition, FunctionLanguage, Wasi


class ModuleRef(Struct, frozen=True, cache_hash=True):
    """All that makes one program differ from another."""

    sha256: str
    wasi: Wasi
    memory_bytes: int
    language: FunctionLanguage = "wasm"
    declarations: Declarations = Declarations()


def app_ref(sha256: str, memory_bytes: int) -> ModuleRef:
    return ModuleRef(sha256, "strict", memory_bytes, "python", Declarations(is_app=True))


def module_ref(definition: Definition, memory_bytes: int) -> ModuleRef:
    if definition.language == "wasm":  # Told nothing, so that versions share one compilation.
        return ModuleRef(definition.module_sha256, definition.wasi, memory_bytes)
    if definition.app:  # All its functions share one program.
        return app_ref(definition.module_sha256, memory_bytes)
    counters = (read for read in definition.reads if read["kind"] == "counter")
    declarations = Declarations(
        definition.uses_datastores, tuple((read["as"], read["datastore"]) for read in counters)
    )
    return ModuleRef(
        definition.module_sha256, definition.wasi, memory_bytes, definition.language, declarations
    )
