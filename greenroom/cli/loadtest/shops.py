"""The two places to race in: a runtime in this process, and a server."""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

from msgspec import convert

from greenroom.actors.handle import Handle
from greenroom.cli.client import Client
from greenroom.cli.loadtest.wire import Wire
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.transactions.tools import ToolCall

Caller = Callable[[JsonObject], Awaitable[ToolCall]]


class Shop(Protocol):
    async def create_datastore(self, name: str) -> None: ...
    async def delete_datastore(self, name: str) -> None: ...
    async def create_function(self, fields: JsonObject, module: bytes) -> str: ...
    async def delete_function(self, id: str) -> None: ...
    async def apply(self, operations: list[Any]) -> None: ...
    def records(self, datastore: str) -> AsyncIterator[tuple[str, JsonObject]]: ...
    def caller(self, tool: str) -> AbstractAsyncContextManager[Caller]: ...


class EmbeddedShop:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def create_datastore(self, name: str) -> None:
        await self._handle.datastores.create(name)

    async def delete_datastore(self, name: str) -> None:
        await self._handle.datastores.delete(name)

    async def create_function(self, fields: JsonObject, module: bytes) -> str:
        return (await self._handle.functions.create(**fields, module=module)).id

    async def delete_function(self, id: str) -> None:
        await self._handle.functions.delete(id)

    async def apply(self, operations: list[Any]) -> None:
        await self._handle.datastores.batch(operations)

    async def records(self, datastore: str) -> AsyncIterator[tuple[str, JsonObject]]:
        cursor: str | None = ""
        while cursor is not None:
            page = await self._handle.records.list(datastore, limit=200, cursor=cursor)
            cursor = page.next_cursor
            for record in page.data:
                yield record.key, record.data

    def caller(self, tool: str) -> AbstractAsyncContextManager[Caller]:
        return nullcontext(partial(self._handle.call, tool))


class RemoteShop:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def create_datastore(self, name: str) -> None:
        await self._client.ask("POST", "/datastores", {"name": name})

    async def delete_datastore(self, name: str) -> None:
        await self._client.ask("DELETE", f"/datastores/{name}")

    async def create_function(self, fields: JsonObject, module: bytes) -> str:
        body = fields | {"module": base64.b64encode(module).decode()}
        return str((await self._client.ask("POST", "/functions", body))["id"])

    async def delete_function(self, id: str) -> None:
        await self._client.ask("DELETE", f"/functions/{id}")

    async def apply(self, operations: list[Any]) -> None:
        await self._client.ask("POST", "/datastores/batch", {"operations": operations})

    async def records(self, datastore: str) -> AsyncIterator[tuple[str, JsonObject]]:
        async for record in self._client.each(f"/datastores/{datastore}/records"):
            yield record["key"], record["data"]

    @asynccontextmanager
    async def caller(self, tool: str) -> AsyncIterator[Caller]:
        http = self._client.http
        url = http.build_request("POST", f"/tools/{tool}/call").url
        async with aclosing(Wire(url, http.headers["authorization"])) as wire:

            async def call(arguments: JsonObject) -> ToolCall:
                return convert(await wire.post({"arguments": arguments}), ToolCall)

            yield call
