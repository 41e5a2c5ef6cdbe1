"""Carries a call's arguments and its large result past the SDK.

The SDK parses, validates and dumps a whole message on the loop, several times over, and rounds its
numbers to floats. So it is given `{}` in place of either, and still decides all else about the
request and its answer.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from greenroom.actors.handle.chat.tools import Tools
from greenroom.actors.handle.service import Service, operation_of
from greenroom.http.replies import Reply
from greenroom.runtime.documents import JsonObject, decode, encode, parse, raw_members
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.runtime.weights import LIGHT, weight_of, weight_of_json


def with_arguments_replaced(body: bytes, stand_in: Callable[[bytes], JsonObject]) -> bytes:
    """Changes only a tool's call. What is wrong with any other message is for the SDK to say."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError, KeyError):
        message = raw_members(body)
        params = raw_members(message["params"])
        arguments = bytes(params["arguments"])
        if decode(message["method"]) == "tools/call" and arguments.startswith(b"{"):
            return encode({**message, "params": {**params, "arguments": stand_in(arguments)}})
    return body


class Bypass:
    """For one request."""

    def __init__(self, caller: Service) -> None:
        self._caller = caller
        self._arguments: bytes | None = None
        self._result: str | None = None

    def lightened(self, body: bytes) -> bytes:
        def hold(arguments: bytes) -> JsonObject:
            self._arguments = arguments
            return {}

        return with_arguments_replaced(body, hold)

    async def call(self, **fields: Any) -> ToolCall:
        held = self._arguments
        await operation_of(Tools.call).admit(self._caller)

        def whole() -> JsonObject:
            return fields | {"arguments": parse(held, "The body")} if held else fields

        weight = weight_of_json(held) if held else weight_of(fields)
        call: ToolCall = await operation_of(Tools.call).perform(self._caller, whole, weight)
        if call.error_code or weight_of_json(call.text.encode()) <= LIGHT:
            return call
        self._result = call.text
        return replace(call, text="{}")

    def completed(self, reply: Reply) -> Reply:
        if (
            self._result is None
            or (result := (message := decode(reply.body)).get("result")) is None
        ):
            return reply
        result["content"][0]["text"] = self._result
        if "structuredContent" in result:
            result["structuredContent"] = Raw(self._result)
        return reply._replace(body=encode(message))
