"""The two places to race in: a runtime in this process, and a server."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from functools import partial

import httpx
from msgspec import convert

from greenroom.actors.handle import Handle
from greenroom.cli.client import connect, each
from greenroom.cli.loadtest.wire import Wire
from greenroom.client import AsyncClient
from greenroom.client.session import require_key
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.transactions.tools import ToolCall

Caller = Callable[[JsonObject], Awaitable[ToolCall]]


class Shop:
    def __init__(self, handle: Handle | AsyncClient) -> None:
        self.handle = handle

    async def records(self, datastore: str) -> AsyncIterator[tuple[str, JsonObject]]:
        async for record in each(self.handle.records.list, datastore):
            yield record.key, record.data

    def caller(self, tool: str) -> AbstractAsyncContextManager[Caller]:
        return nullcontext(partial(self.handle.call, tool))


class RemoteShop(Shop):
    """Its buyers go round the client, whose retries would hide failures."""

    def __init__(self, client: AsyncClient, url: str, key: str | None) -> None:
        super().__init__(client)
        self._url = url.strip().rstrip("/")
        self._authorization = f"Bearer {require_key(key)}"

    @asynccontextmanager
    async def caller(self, tool: str) -> AsyncIterator[Caller]:
        url = httpx.URL(f"{self._url}/tools/{tool}/call")
        async with aclosing(Wire(url, self._authorization)) as wire:

            async def call(arguments: JsonObject) -> ToolCall:
                return convert(await wire.post({"arguments": arguments}), ToolCall)

            yield call


@asynccontextmanager
async def remote_shop(url: str, key: str | None) -> AsyncIterator[RemoteShop]:
    async with connect(url, key) as client:
        yield RemoteShop(client, url, key)
