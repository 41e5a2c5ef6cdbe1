"""How wasmtime is configured. The names are those of its C API."""

from greenroom.runtime.limits import KIB, MIB

PAGE_BYTES = 64 * KIB
TABLES = 4
TABLE_ELEMENTS = 100_000

# All that a 32-bit pointer can reach: a second wall, behind the checks in the compiled code.
# These are addresses only: memory is used when a guest touches it.
_RESERVATION_BYTES = 4096 * MIB
_GUARD_BYTES = 32 * MIB
ADDRESSES_PER_RUN = _RESERVATION_BYTES + _GUARD_BYTES

ENGINE: dict[str, int] = {
    # Limits. The stack is part of the calling thread's, and must fit well within it.
    "consume_fuel": True,
    "epoch_interruption": True,
    "max_wasm_stack": 512 * KIB,
    # Checks in the code, in place of signal handlers that would be the host program's business:
    # once it set its own, as `faulthandler.enable()` does, a guest's panic would end the process.
    "signals_based_traps": False,
    # The same answer on every processor.
    "cranelift_nan_canonicalization": True,
    "wasm_relaxed_simd_deterministic": True,
    "wasm_threads": False,
    "shared_memory": False,
    # What compilers emit for wasm32-wasip1.
    "wasm_bulk_memory": True,
    "wasm_multi_value": True,
    "wasm_reference_types": True,
    "wasm_relaxed_simd": True,
    "wasm_simd": True,
    "wasm_tail_call": True,
    "wasm_wide_arithmetic": True,
    # One 32-bit memory in pages of 64 KiB, and no heap or stack beside it to escape the limit.
    "gc_support": False,
    "wasm_component_model": False,
    "wasm_custom_page_sizes": False,
    "wasm_exceptions": False,
    "wasm_function_references": False,
    "wasm_gc": False,
    "wasm_memory64": False,
    "wasm_multi_memory": False,
    "wasm_stack_switching": False,
    # `native` relies on memory staying where it is as it grows.
    "memory_may_move": False,
    "memory_reservation": _RESERVATION_BYTES,
    "memory_guard_size": _GUARD_BYTES,
    "memory_init_cow": True,
    # Its threads would take every core from the server, and outlive the sandbox.
    "parallel_compilation": False,
}

# An interpreter's frames are large, and a guest's recursion is often the interpreter's own.
INTERPRETER_ENGINE = ENGINE | {"max_wasm_stack": 768 * KIB}


def pool(*, slots: int, memory_bytes: int) -> dict[str, int]:
    """Instances reuse prepared slots, which saves mapping and unmapping memory for each run."""
    return {
        "total_core_instances": slots,
        "total_memories": slots,
        "total_tables": slots * TABLES,
        "total_stacks": 0,
        "total_gc_heaps": 0,
        "max_memory_size": -(-memory_bytes // PAGE_BYTES) * PAGE_BYTES,
        "max_tables_per_module": TABLES,
        "table_elements": TABLE_ELEMENTS,
        "max_core_instance_size": 16 * MIB,
        # Wiping this much is cheaper than faulting it in again. The rest goes back to the system.
        "linear_memory_keep_resident": 256 * KIB,
        "table_keep_resident": 4 * KIB,
    }
