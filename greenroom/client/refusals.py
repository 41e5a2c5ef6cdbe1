"""Turning an answer that is no success back into the error that the handle raised."""

from collections.abc import Mapping
from typing import Any

from msgspec import DecodeError, Struct, json

from greenroom.runtime.chat.conversations import TurnFailed
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.transactions.tools import ToolCall


class _Error(Struct):
    code: str
    type: str
    message: str
    field: str | None = None
    tool_runs: list[ToolCall] | None = None


class _Refusal(Struct):
    error: _Error


def refusal_in(body: bytes, headers: Mapping[str, str]) -> GreenroomError | None:
    """None if the body is not one of Greenroom's errors."""
    try:
        sent = json.decode(body, type=_Refusal).error
    except (DecodeError, UnicodeDecodeError):
        return None
    code: Any = sent.code  # A later server may have new ones.
    wait = headers.get("retry-after", "")
    retry_after = int(wait) if wait.isdecimal() else None
    error = GreenroomError(code, sent.message, field=sent.field, retry_after=retry_after)
    if sent.tool_runs is None:
        return error
    failed = TurnFailed(error, sent.tool_runs, wrote=False)  # The message says so already.
    failed.is_final = headers.get("x-should-retry") == "false"
    return failed


def foreign_answer(status: int) -> GreenroomError:
    if status == 413:
        return GreenroomError("too_large", "A proxy refused the request as too large.")
    message = f"The answer (status {status}) is not Greenroom's. Check the url."
    return GreenroomError("outcome_unknown", message)
