"""The HTTP client for a model's endpoint, made at first use and on a thread.

Importing httpx and reading the certificates would hold up the event loop, and a runtime that asks
no endpoint needs neither. So no actor imports httpx at the top of its module.
"""

from contextlib import aclosing
from typing import TYPE_CHECKING

import trio

from greenroom.storage.engine.waiting import Threads

if TYPE_CHECKING:
    import httpx


class LazyHttpClient:
    """It follows no redirect and has no time-out: each request sets its own deadline."""

    def __init__(self, *, connections: int, idle_connections: int) -> None:
        self._connections = connections
        self._idle_connections = idle_connections
        self._loading = trio.Lock()
        self._client: httpx.AsyncClient | None = None

    async def loaded(self) -> "httpx.AsyncClient":
        async with self._loading:
            if self._client is None:
                async with aclosing(Threads("an HTTP client", 1)) as loader:
                    self._client = await loader.run(self._load)
            return self._client

    async def aclose(self) -> None:
        if self._client:
            with trio.CancelScope(shield=True):
                await self._client.aclose()

    def _load(self) -> "httpx.AsyncClient":
        import httpx

        limits = httpx.Limits(
            max_connections=self._connections, max_keepalive_connections=self._idle_connections
        )
        return httpx.AsyncClient(timeout=None, limits=limits, follow_redirects=False)
