"""Which versions get the time and randomness, and the secret seed that a call's randomness has.

A seed is made once for a call, and is kept wherever the call may be run again: with its request for
approval, and in the journal. It is no part of the input, so what shows an input does not show it.
"""

import secrets

from greenroom.runtime.runs import CONSTANT_SEED, FROZEN_MS, World
from greenroom.runtime.transactions.functions import Definition


def new_seed(version: Definition, *, is_write_function: bool = False) -> str | None:
    """In hex. None for a version that gets constants, or no randomness at all."""
    # Go draws as it starts, whatever its code does. So a frozen module that stores nothing keeps
    # the constants, and its results can be cached.
    is_unasked = version.wasi == "frozen" and (
        version.language != "wasm" or bool(version.writes) or is_write_function
    )
    return secrets.token_hex(32) if is_unasked or "random" in version.context else None


def world_of(version: Definition, now: int, seed: str | None) -> World:
    """A kept call may have no seed, or one that this version may not use."""
    is_frozen = version.wasi == "frozen"
    if version.language == "wasm":
        time = FROZEN_MS if is_frozen else None
    else:
        time = now if is_frozen or "now" in version.context else None
    if not (is_frozen or "random" in version.context):
        return World(time)
    return World(time, bytes.fromhex(seed) if seed else CONSTANT_SEED)
