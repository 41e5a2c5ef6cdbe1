"""Finding the line that made a write.

The server refuses a write only after the function has returned. It then runs the call once more,
with a `TracedTx`, so calls that succeed pay nothing for this.
"""

import sys
from collections.abc import Callable
from typing import Any

from greenroom.app.transaction import Json, Tx

Origin = tuple[str, str, int]  # The method of `Tx`, and the file and line that called it.


def _origin() -> Origin:
    """For a function that a method of `Tx` has called."""
    method, author = sys._getframe(2), sys._getframe(3)
    return method.f_code.co_name, author.f_code.co_filename, author.f_lineno


class _Effects(list[Json]):
    def __init__(self) -> None:
        self.origins: list[list[Origin]] = []

    def append(self, effect: Json) -> None:
        super().append(effect)
        self.origins.append([_origin()])


class TracedTx(Tx):
    """Its output is the origins of one operation. A key that was written twice has two."""

    _effects: _Effects

    def __init__(self, context: Json, ask: Callable[[list[Any]], Any], operation: int) -> None:
        super().__init__(context, ask)
        self._operation = operation
        self._effects = _Effects()
        self._origins: dict[tuple[str, str], list[Origin]] = {}

    def _write(self, place: tuple[str, str], data: Json | None) -> None:
        super()._write(place, data)
        self._origins.setdefault(place, []).append(_origin())

    def _output(self, result: Json) -> Json:
        origins = [*self._origins.values(), *self._effects.origins][self._operation]
        return {"first": origins[0], "last": origins[-1]}
