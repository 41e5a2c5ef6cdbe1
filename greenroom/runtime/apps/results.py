"""Calling an app's function by what `bind` gave, and getting back what it returned."""

from typing import Any, TypeVar

from greenroom.app import Bound, Refuse
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.tools import ToolCall

R = TypeVar("R")


class RunFailed(GreenroomError):
    """From `run`: the call was made, and failed or waits for approval. Nothing was written.

    `code` is the call's `error_code`, and `call` is its whole answer.
    """

    code: str  # type: ignore[assignment]  # A call has other codes than a request.

    def __init__(self, call: ToolCall) -> None:
        super().__init__(call.error_code, call.text)  # type: ignore[arg-type]
        self.call = call
        self.args = (call,)  # So that it can be pickled and copied.


def tool_and_arguments(call: Bound[Any, Any]) -> tuple[str, JsonObject]:
    if not isinstance(call, Bound):
        raise TypeError("run takes a function with its arguments, as in run(buy.bind('MUG')).")
    return TOOL_PREFIX + call.function.name, call.arguments


def returned_by(call: Bound[Any, R], answer: ToolCall) -> R:
    if answer.refusal:
        raise Refuse(answer.refusal.code, answer.refusal.message)
    if answer.error_code:
        raise RunFailed(answer)
    return call.result_from(answer.result)
