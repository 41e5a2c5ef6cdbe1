"""Runs untrusted WebAssembly, from bytes to bytes, within a budget. Synchronous and thread-safe.

`program` is the way in. `admission` and `binary` examine an upload and `modules` runs it, while
`interpreters` runs source. `wasi` is all that a guest can reach, and `world` is its
randomness. `outcome` says how a run ended and `watchdog` ends those that are late. `settings`
configures wasmtime, and only `native` touches its C API, which `c_api` checks.
"""

from greenroom.sandbox.interpreters.loading import KeptLoads
from greenroom.sandbox.interpreters.pages import lists_written_pages
from greenroom.sandbox.program import Sandbox

__all__ = ["KeptLoads", "Sandbox", "lists_written_pages"]
