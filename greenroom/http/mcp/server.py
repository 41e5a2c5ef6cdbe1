"""Greenroom's tools as an MCP server, for any transport. Importing the SDK takes a second."""

import sys
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import mcp_types as mcp
import trio
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from greenroom.http.exchange import Message
from greenroom.http.replies import Reply
from greenroom.runtime.chat.tool_formats import mcp_definition_of
from greenroom.runtime.documents import JsonObject, decode
from greenroom.runtime.errors import GreenroomError, idempotency_conflict, invalid
from greenroom.runtime.paging import Page
from greenroom.runtime.transactions.tools import Tool, ToolCall

IDEMPOTENCY_KEY = "greenroom/idempotency-key"
PAGE_SIZE = 200

_VERSION = version("greenroom")
# Most clients can only set headers that go with every request. Such a client's next call has to
# learn why it was refused, or was not carried out.
_NEW_HEADER = (
    "Each new call needs a new Idempotency-Key. A client that sends the same header with every "
    "request must leave it out."
)
_REPEAT = "This is the answer of an earlier call with this key. The tool did not run again."


def tool_server(
    list_tools: Callable[..., Awaitable[Page[Tool]]],
    call_tool: Callable[..., Awaitable[ToolCall]],
    in_thread: Callable[[Callable[[], Any]], Awaitable[Any]] = trio.to_thread.run_sync,
    header_key: str | None = None,
) -> Server[Any]:
    """The first two take the fields of `GET /tools` and of a call, and check all of them.

    `header_key` is the Idempotency-Key of the one HTTP request that this server answers.
    """

    async def on_list_tools(
        _: Any, params: mcp.PaginatedRequestParams | None
    ) -> mcp.ListToolsResult:
        try:
            page = await list_tools(limit=PAGE_SIZE, cursor=params.cursor if params else None)
            tools = await in_thread(lambda: [*map(_described, page.data)])
        except GreenroomError as error:
            code = mcp.INVALID_PARAMS if error.code == "validation_error" else mcp.INTERNAL_ERROR
            raise MCPError(code, error.message) from None
        return mcp.ListToolsResult(tools=tools, next_cursor=page.next_cursor)

    async def on_call_tool(_: Any, params: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        meta: JsonObject = dict(params.meta or {})
        try:
            call = await call_tool(
                name=params.name,
                arguments=params.arguments,
                idempotency_key=_agreed_key(meta.get(IDEMPOTENCY_KEY), header_key),
                listed_only=True,
            )
        except GreenroomError as error:
            if error.field in ("name", "toolset"):
                raise MCPError(mcp.INVALID_PARAMS, error.message) from None
            if header_key and error.code == "idempotency_conflict":
                error = idempotency_conflict(f"was used for a different request. {_NEW_HEADER}")
            call = ToolCall.refused(params.name, 0, error)
        content: list[mcp.ContentBlock] = [mcp.TextContent(text=call.text_for_model)]
        if call.error_code:
            return mcp.CallToolResult(content=content, is_error=True)
        if header_key and call.idempotent_replay:
            content.append(mcp.TextContent(text=f"{_REPEAT} {_NEW_HEADER}"))
        return mcp.CallToolResult(content=content, structured_content=decode(call.text))

    return Server(
        "greenroom",
        version=_VERSION,
        on_list_tools=on_list_tools,
        on_call_tool=on_call_tool,
        get_tool_input_schema=lambda _: None,  # Or the SDK lists every tool before each call.
    )


def _agreed_key(in_meta: object, in_header: str | None) -> object:
    if in_header is None:
        return in_meta
    if in_meta not in (None, in_header):
        message = f"{IDEMPOTENCY_KEY} in _meta differs from the header Idempotency-Key."
        raise invalid("idempotency_key", message)
    return in_header


async def answer_request(server: Server[Any], scope: Any, body: bytes) -> Reply:
    """One request of stateless streamable HTTP. Its key, origin and size are checked already."""
    sent: list[Message] = []
    incoming = [{"type": "http.request", "body": body}]

    async def receive() -> Any:
        return incoming.pop() if incoming else await trio.sleep_forever()

    async def send(message: Any) -> None:
        sent.append(message)

    manager = StreamableHTTPSessionManager(
        server, stateless=True, json_response=True, max_request_body_size=sys.maxsize
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    head, *pieces = sent
    headers = {k.decode(): v.decode() for k, v in head["headers"] if k != b"content-length"}
    return Reply(head["status"], headers, b"".join(piece.get("body", b"") for piece in pieces))


def _described(tool: Tool) -> mcp.Tool:
    return mcp.Tool.model_validate(mcp_definition_of(tool))
