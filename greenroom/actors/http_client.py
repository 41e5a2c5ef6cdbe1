"""The HTTP client for a model's endpoint, made at first use and on a thread.

Importing httpx and reading the certificates would hold up the event loop, and a runtime that asks
no endpoint needs neither. So no actor imports httpx at the top of its module.
"""

from contextlib import aclosing, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import trio

from greenroom.runtime.errors import invalid
from greenroom.storage.engine.waiting import Threads

if TYPE_CHECKING:
    import httpx


def endpoint_url(base_url: str, path: str, setting: str) -> str:
    """The path goes before the query, in which Azure wants its `api-version`."""
    with suppress(ValueError):
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=parts.path.rstrip("/") + path).geturl()
    raise invalid(setting, f"{_flag(setting)} takes a URL such as http://127.0.0.1:11434/v1.")


def authorization(key: str | None, setting: str) -> dict[str, str]:
    """Checked here, since httpx would quote a malformed key in its error."""
    if key and (not (key.isascii() and key.isprintable()) or key != key.strip()):
        raise invalid(setting, f"{_flag(setting)} takes printable ASCII without end spaces.")
    return {"authorization": f"Bearer {key}"} if key else {}


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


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
