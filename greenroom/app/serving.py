"""An app inside the sandbox: the JSON that it takes from the server, and that it gives back."""

import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

from greenroom.app.application import App
from greenroom.app.errors import Mistake

DESCRIBE = b"describe"  # The input to which an app answers with its description.

_decode = json.JSONDecoder().raw_decode
_encode = json.JSONEncoder(
    allow_nan=False, check_circular=False, ensure_ascii=False, separators=(",", ":")
).encode


class _Stopped(BaseException):
    """The server has no answer to a read. Whatever the function does next is thrown away."""


def _as_bytes(value: object) -> bytes:
    # Half a surrogate pair is passed on as its escape, for the server to refuse.
    return _encode(value).encode(errors="backslashreplace")


def serve(module: ModuleType, ask_server: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
    """Checks the app in the entry module, and gives the function that runs its calls."""
    apps = {id(each): each for each in vars(module).values() if isinstance(each, App)}
    if len(apps) != 1:
        raise Mistake("It must have one app, as in: app = App().")
    (app,) = apps.values()
    description = _as_bytes(app._describe())

    def ask(question: list[Any]) -> Any:
        if not (answer := ask_server(_as_bytes(question))):
            raise _Stopped
        return _decode(answer.decode())[0]

    def run(input: bytes) -> bytes:
        if input == DESCRIBE:
            return description
        call = _decode(input.decode())[0]
        if (function := app._functions.get(name := call["context"]["function"])) is None:
            raise Mistake(f"The app has no function named {name}.")
        tx = function._context(call["context"], ask)
        try:
            return _as_bytes(tx._output(function._run(tx, call["arguments"])))
        except _Stopped:  # Ending well is quicker than making a traceback that nobody reads.
            return b""

    return run
