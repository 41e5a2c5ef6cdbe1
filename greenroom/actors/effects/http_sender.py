"""Posting to one webhook's receiver.

httpcore does only what it is told: it knows no proxy from the environment, no redirect and no
cookie. It connects through `_GuardedNetwork`, and then has TLS verify the URL's own host.
"""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpcore
import trio

from greenroom.actors.effects.guard import NOT_PUBLIC, Guard, NotNamed, NotPublic
from greenroom.runtime.effects.addresses import target_of
from greenroom.runtime.effects.deliveries import Outcome
from greenroom.runtime.limits import KIB

ANSWER_BYTES = 16 * KIB  # Head and body. No more is read, whatever the receiver sends.
BODY_SECONDS = 0.25  # A body is read only so that its connection can be used again.
NEXT_ADDRESS_SECONDS = 3  # What an address gets to accept a connection, if there are more.

_BROKEN = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException, OSError)


class _Unresolved(Exception):
    pass


class _BoundedStream(httpcore.AsyncNetworkStream):
    """Below the parser, so that endless headers or interim answers cannot keep it busy either."""

    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream = stream
        self._left = 0

    async def write(self, buffer: bytes, *_: Any, **__: Any) -> None:
        self._left = ANSWER_BYTES
        await self._stream.write(buffer)

    async def read(self, max_bytes: int, *_: Any, **__: Any) -> bytes:
        if not self._left:
            raise httpcore.ReadError
        piece = await self._stream.read(min(max_bytes, self._left))
        self._left -= len(piece)
        return piece

    async def start_tls(self, *arguments: Any, **named: Any) -> "_BoundedStream":
        self._stream = await self._stream.start_tls(*arguments, **named)
        return self

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class _GuardedNetwork(httpcore.AsyncNetworkBackend):
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._network: Any = httpcore.TrioBackend()
        self._looking_up = trio.Lock()  # So that a name that never resolves takes few threads.

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> _BoundedStream:
        return _BoundedStream(await self._connect(host, port))

    async def _connect(self, host: str, port: int) -> Any:
        try:
            async with self._looking_up:
                *earlier, last = await self._guard.addresses_of(host)
        except OSError:
            raise _Unresolved from None
        for address in earlier:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await self._network.connect_tcp(address, port, NEXT_ADDRESS_SECONDS)
        return await self._network.connect_tcp(last, port)


class HttpSender:
    def __init__(self, guard: Guard, tls: ssl.SSLContext, seconds: float) -> None:
        self._network = _GuardedNetwork(guard)
        self._tls = tls
        self._seconds = seconds
        self._idle: list[httpcore.AsyncHTTPConnection] = []

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Outcome:
        target = target_of(url)
        request = httpcore.Request(
            "POST",
            httpcore.URL(
                scheme=target.scheme, host=target.host, port=target.port, target=target.path
            ),
            headers=[
                ("host", target.authority),
                ("user-agent", "Greenroom"),
                ("content-type", "application/json"),
                ("content-length", str(len(body))),
                *headers.items(),
            ],
            content=body,
        )
        connection = await self._connection_to(request.url.origin)
        try:
            return await self._exchange(connection, request)
        finally:
            self._idle.append(connection)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._idle:
                await self._idle.pop().aclose()

    async def _connection_to(self, origin: httpcore.Origin) -> httpcore.AsyncHTTPConnection:
        while self._idle:
            idle = self._idle.pop()
            if idle.can_handle_request(origin) and idle.is_available() and not idle.has_expired():
                return idle
            await idle.aclose()
        return httpcore.AsyncHTTPConnection(origin, self._tls, network_backend=self._network)

    async def _exchange(
        self, connection: httpcore.AsyncHTTPConnection, request: httpcore.Request
    ) -> Outcome:
        try:
            with trio.fail_after(self._seconds):
                response = await connection.handle_async_request(request)
        except trio.TooSlowError:
            return Outcome(f"There was no answer within {self._seconds:g} s.")
        except NotPublic:
            return Outcome(f"The URL {NOT_PUBLIC}")
        except NotNamed:
            return Outcome("A scratch runtime posts only to the hosts in its webhook_allow.")
        except _Unresolved:
            return Outcome("The host's name could not be resolved.")
        except _BROKEN as error:
            return Outcome(_describe(error))
        await _discard_body(response)
        if 200 <= response.status < 300:
            return Outcome()
        asked = (value for name, value in response.headers if name.lower() == b"retry-after")
        remark = " Redirects are not followed." if 300 <= response.status < 400 else ""
        error_text = f"The receiver answered {response.status}.{remark}"
        return Outcome(error_text, next(asked, b"").decode("latin-1"))


async def _discard_body(response: httpcore.Response) -> None:
    try:
        with trio.move_on_after(BODY_SECONDS), suppress(*_BROKEN):
            await response.aread()
    finally:
        await response.aclose()


def _describe(error: BaseException) -> str:
    """Not by the error's text, which can quote the receiver."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "The receiver's TLS certificate is not valid for its name, or is not trusted."
    if isinstance(error, httpcore.ConnectError):
        return "The TLS handshake failed." if cause else "No connection could be made."
    return "The connection broke, or the answer was not HTTP with a head of up to 16 KiB."
