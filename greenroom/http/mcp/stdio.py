"""MCP over standard input and output, for `greenroom mcp`.

The SDK would round the numbers in a call's arguments to floats. So the arguments pass through it
as one text, and are parsed afterwards.
"""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from greenroom.http.mcp.bypass import with_arguments_replaced
from greenroom.http.mcp.server import tool_server
from greenroom.runtime.documents import JsonObject, parse
from greenroom.runtime.paging import Page
from greenroom.runtime.transactions.tools import Tool, ToolCall

_TEXT = "\0"  # The member that holds the text. No argument can have this name.


class _Input(anyio.AsyncFile[Any]):
    async def readline(self) -> str:
        line = (await super().readline()).decode(errors="replace").encode()
        return with_arguments_replaced(line, lambda text: {_TEXT: text.decode()}).decode()


async def serve_tools(
    list_tools: Callable[..., Awaitable[Page[Tool]]], call_tool: Callable[..., Awaitable[ToolCall]]
) -> None:
    """Returns when the input ends. The two functions are those of `tool_server`."""

    async def call(*, arguments: JsonObject | None, **fields: Any) -> ToolCall:
        if arguments and isinstance(text := arguments.get(_TEXT), str):
            arguments = parse(text.encode(), "The text of the arguments")
        return await call_tool(arguments=arguments, **fields)

    server = tool_server(list_tools, call)
    async with stdio_server(_Input(sys.stdin.buffer)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
