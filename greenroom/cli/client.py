"""Talking to a server."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, cast

import httpx
from msgspec import convert

from greenroom.runtime.documents import decode, encode, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.paging import Page
from greenroom.runtime.transactions.functions import Function
from greenroom.runtime.transactions.tools import SentCall, Tool, ToolCall, no_such_tool

# For a request that may need an interpreter. A server waits 600 s for one before it refuses.
PREPARING_SECONDS = 660


class Client:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def ask(self, method: str, path: str, body: object = None, **request: Any) -> Any:
        if body is not None:
            request |= {"content": encode(body), "headers": {"content-type": "application/json"}}
        try:
            response = await self.http.request(method, path, **request)
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            message = f"No answer from {self.http.base_url} ({cause}). Is the server running?"
            was_sent = method != "GET" and not isinstance(error, httpx.ConnectError)
            raise GreenroomError(
                "outcome_unknown" if was_sent else "unavailable", message
            ) from None
        if response.status_code == 401:
            raise GreenroomError(
                "unauthenticated",
                f"The server at {self.http.base_url} does not take GREENROOM_KEY. The key may be "
                "revoked, expired, or from another database.",
            )
        return read_answer(response.status_code, response.content)

    async def each(self, path: str, **filters: Any) -> AsyncGenerator[Any, None]:
        """Every item of a list, page by page."""
        page = {"next_cursor": ""}
        while page["next_cursor"] is not None:
            query = filters | {"limit": 200, "cursor": page["next_cursor"]}
            page = await self.ask("GET", path, params=query)
            for item in page["data"]:
                yield item

    async def find_function(self, name: str) -> Function | None:
        async with aclosing(self.each("/functions")) as functions:
            async for function in functions:
                if function["name"] == name:
                    return convert(function, Function)
        return None

    async def require_function(self, name: str) -> Function:
        if function := await self.find_function(name):
            return function
        raise GreenroomError("not_found", f"The server has no function {printable(name)!r}.")

    async def list_tools(self, **fields: Any) -> Page[Tool]:
        query = {name: value for name, value in fields.items() if value is not None}
        return convert(await self.ask("GET", "/tools", params=query), Page[Tool])

    async def call(self, name: str, **fields: Any) -> ToolCall:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):  # It could change which route is asked.
            raise no_such_tool(name, None)
        answer = await self.ask("POST", f"/tools/{name}/call", fields, timeout=PREPARING_SECONDS)
        call: ToolCall = convert(answer, type=cast(Any, SentCall))
        return call


def read_answer(status: int, body: bytes) -> Any:
    try:
        document = None if status == 204 else decode(body)
        if status < 300:
            return document
        error = decode(body)["error"]
        refusal = GreenroomError(error["code"], error["message"], field=error.get("field"))
    except (ValueError, LookupError, TypeError):
        message = f"The answer (status {status}) is not Greenroom's. Check --url."
        refusal = GreenroomError("outcome_unknown", message)
    raise refusal


def require_key(key: str | None) -> str:
    if not (key := (key or "").strip()) or not (key.isascii() and key.isprintable()):
        raise invalid("key", "Set GREENROOM_KEY to a workspace key. `greenroom init` makes one.")
    return key


@asynccontextmanager
async def connect(url: str, key: str | None) -> AsyncIterator[Client]:
    key = require_key(key)
    try:
        base_url = httpx.URL(url)
    except httpx.InvalidURL:
        base_url = httpx.URL()
    if base_url.scheme not in ("http", "https") or not base_url.host:
        raise invalid("url", f"--url takes an address such as http://127.0.0.1:8400, not {url!r}.")
    headers = {"authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(base_url=base_url, headers=headers, timeout=60) as http:
        yield Client(http)
