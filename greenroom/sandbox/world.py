"""The random bytes that a run draws from its seed."""

import hashlib

from greenroom.runtime.runs import CONSTANT_SEED


class Streams:
    """Random bytes, in numbered streams. No draw tells anything of another, or of the seed.

    Each stream counts its own draws, so that drawing from one does not change what another gives.
    """

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        self._draws: dict[bytes, int] = {}

    def draw(self, stream: int, length: int) -> bytes:
        # The constants are one sequence for all streams. Stored data may depend on their values.
        key = b"" if self._seed == CONSTANT_SEED else self._seed + bytes([stream % 256])
        count = self._draws[key] = self._draws.get(key, 0) + 1
        return hashlib.shake_128(key + count.to_bytes(8, "little")).digest(length)
