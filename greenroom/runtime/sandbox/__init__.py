"""Runs untrusted WebAssembly, from bytes to bytes, within a budget. Synchronous and thread-safe.

`program` is the way in. `admission` and `binary` examine an upload and `modules` runs it, while
`interpreters` runs source. `wasi` is all that a guest can reach, and `world` is its time and
randomness. `outcome` says how a run ended and `watchdog` ends those that are late. `settings`
configures wasmtime, and only `native` touches its C API.
"""

from greenroom.runtime.sandbox.outcome import Budget, Run
from greenroom.runtime.sandbox.program import Program, Sandbox
from greenroom.runtime.sandbox.wasi import WasiMode
from greenroom.runtime.sandbox.world import World
from greenroom.runtime.source import Declarations, Language, Source

__all__ = [
    "Budget",
    "Declarations",
    "Language",
    "Program",
    "Run",
    "Sandbox",
    "Source",
    "WasiMode",
    "World",
]
