"""An app inside the sandbox: the JSON that it takes from the server, and that it gives back."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from greenroom.app.application import App
from greenroom.app.errors import Mistake
from greenroom.app.flow import Flow
from greenroom.app.tracing import TracedTx
from greenroom.app.transaction import Tx

DESCRIBE = b"describe"  # The input to which an app answers with its description.
TRACE = b'{"trace":%d,'  # An input that begins so asks which line made that operation.
# If the arguments have a number that no float holds, this member of the input repeats them as text.
AS_WRITTEN = "arguments_as_written"

# The C functions behind the json module. Its own wrappers would set them up anew for each use,
# which takes longer than a small document does.
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
_WARM_UP_CALLS = 20


class _Stopped(BaseException):
    """The server has no answer to a read or a step. All that the code does next is dropped."""


def _as_bytes(value: object) -> bytes:
    # Half a surrogate pair is passed on as its escape, for the server to refuse.
    return "".join(_chunks(value, 0)).encode(errors="backslashreplace")


def serve(
    module: ModuleType, ask_server: Callable[[bytes], bytes], move_clock: Callable[[int], None]
) -> Callable[[bytes], bytes]:
    """Checks the app in the entry module, and gives the function that runs its calls."""
    apps = {id(each): each for each in vars(module).values() if isinstance(each, App)}
    if len(apps) != 1:
        raise Mistake("It must have one app, as in: app = App().")
    (app,) = apps.values()
    run = _runner(app, ask_server, move_clock)
    _warm_up()
    return run


def _runner(
    app: App, ask_server: Callable[[bytes], bytes], move_clock: Callable[[int], None]
) -> Callable[[bytes], bytes]:
    description = _as_bytes(app._describe())

    def ask(question: object) -> Any:
        if not (answer := ask_server(_as_bytes(question))):
            raise _Stopped
        return _scan(answer.decode(), 0)[0]

    def run(input: bytes) -> bytes:
        if input == DESCRIBE:
            return description
        call = _scan(input.decode(), 0)[0]
        if "migrate" in call:
            return _as_bytes(app._datastores[call["migrate"]]._migrate(call))
        if "check_digits" in call:
            app._functions[call["check_digits"]]._check_digits(call[AS_WRITTEN])
            return b"{}"
        if (function := app._functions.get(name := call["context"]["function"])) is None:
            raise Mistake(f"The app has no function named {name}.")
        if AS_WRITTEN in call:
            function._check_digits(call[AS_WRITTEN])
        tx: Any
        if function._context is Flow:
            tx = Flow(call["context"], ask, move_clock)
        elif "trace" in call:
            tx = TracedTx(call["context"], ask, call["trace"])
        else:
            tx = function._context(call["context"], ask)
        try:
            return _as_bytes(tx._output(function._run(tx, call["arguments"])))
        except _Stopped:  # Ending well is quicker than making a traceback that nobody reads.
            return b""

    return run


def _warm_up() -> None:
    """CPython rewrites code to suit it once it has run a few times. Every call starts from the
    memory that the load leaves, so unless that happens here, each call pays for it again."""
    app = App()

    @dataclass
    class Sample:
        name: str
        counts: list[int]

    samples = app.datastore("samples", Sample)

    @app.mutation(internal=True)
    def sample(tx: Tx, key: str) -> Sample:
        found = tx.get(samples, key) or Sample("", [])
        tx.get_many(samples, ["other"])
        tx.insert(samples, str(tx.next_number(samples)), found)
        tx.put(samples, key, found)
        tx.delete(samples, "other")
        return found

    @app.workflow(internal=True)
    def steps(flow: Flow) -> None:
        flow.run(sample.bind("k"))
        flow.run(sample.bind("stop"))

    def answer(asked: bytes) -> bytes:
        if b'"kind"' in asked:
            return b"" if b"stop" in asked else b'[1,{"result":{"name":"","counts":[1]}}]'
        return b"1" if b"counter" in asked else b'[{"name":"","counts":[1]}]'

    run = _runner(app, answer, lambda _: None)
    for _ in range(_WARM_UP_CALLS):
        run(b'{"arguments":{"key":"k"},"context":{"function":"sample"}}')
        run(b'{"arguments":{},"context":{"function":"steps","id":"","now":1}}')
