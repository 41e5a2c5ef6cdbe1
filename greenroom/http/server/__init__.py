"""Hypercorn's connections, under an accept loop of Greenroom's own.

Hypercorn's `serve()` ends when any one connection raises, takes connections without limit, and
waits for ever on a client that has stopped reading.
"""

import errno
import logging
import math
import socket
from contextlib import suppress
from typing import Any

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.protocol.http_stream import ASGIHTTPState
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from greenroom.http import express
from greenroom.http.app import App
from greenroom.http.exchange import ISOLATED
from greenroom.http.replies import error_document
from greenroom.runtime.documents import encode
from greenroom.runtime.errors import GreenroomError, invalid

log = logging.getLogger("greenroom.http")

BACKLOG = 4096
MOST_CONNECTIONS = 8192  # Further ones wait in the backlog.
IDLE_SECONDS = 30  # Also the time in which a request's headers must arrive.
WRITE_SECONDS = 30  # For each piece of a response.
WRITE_BYTES = 1 << 18
STOP_SECONDS = 20  # What requests in flight get once the server is told to stop.
LAST_CALL_SECONDS = 0.2  # What an idle connection gets then, in case a request is on its way.

_CLOSE = (b"connection", b"close")
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}


def listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
        raise invalid("bind", f"--bind takes HOST:PORT, such as 127.0.0.1:8400, not {bind!r}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=BACKLOG)
    except OSError as error:
        raise invalid("bind", f"Cannot listen on {bind}: {error.strerror}.") from None


def url_of(listening: socket.socket) -> str:
    host, port, *_ = listening.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _IdleDeadline:
    """Takes the place of Hypercorn's idle task, which is started and cancelled for each request."""

    def __init__(self, context: WorkerContext) -> None:
        self.scope = trio.CancelScope()
        self._context = context

    async def restart(self, *_: object) -> None:
        self.scope.deadline = trio.current_time() + IDLE_SECONDS
        if self._context.terminated.is_set():
            self.expire_if_idle()

    async def stop(self) -> None:
        self.scope.deadline = math.inf

    def expire_if_idle(self) -> None:
        if self.scope.deadline != math.inf:
            self.scope.deadline = trio.current_time() + LAST_CALL_SECONDS


class _Connection(TCPServer):
    def __init__(self, app: Any, *arguments: Any) -> None:
        super().__init__(ASGIWrapper(app), *arguments)
        self._own_app = app if isinstance(app, App) else None
        self.idle = _IdleDeadline(self.context)
        self.idle_task = self.idle  # type: ignore[assignment]
        self._head = b""

    async def _read_data(self) -> None:
        with self.idle.scope, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            unread = b""
            async for data in self.stream:
                unread += data
                while (request := self._express(unread)) and request.end <= len(unread):
                    if not await self._answer(request, unread):
                        return
                    unread = unread[request.end :]
                if unread and not request:
                    await self.protocol.handle(RawData(unread))
                    unread = b""
        await self.protocol.handle(Closed())

    def _express(self, data: bytes) -> express.Request | None:
        machine = self.protocol.protocol.connection
        is_between_requests = (
            isinstance(machine, h11.Connection)
            and machine.their_state is h11.IDLE
            and not machine.trailing_data[0]
        )
        return express.recognise(data) if data and self._own_app and is_between_requests else None

    async def _answer(self, request: express.Request, data: bytes) -> bool:
        """Says whether the connection stays open."""
        await self.idle.stop()
        response = await express.answer(self._own_app, request, data)
        response.headers.extend(self.config.response_headers("h11"))
        if self.context.terminated.is_set() and _CLOSE not in response.headers:
            response.headers.append(_CLOSE)
        await self._write(memoryview(response.as_bytes()))
        await self.idle.restart()
        return _CLOSE not in response.headers

    async def protocol_send(self, event: Event) -> None:
        if not isinstance(event, RawData):
            await super().protocol_send(event)
        elif event.data.startswith(b"HTTP/1.1 4") and self._could_not_parse():
            await self._write(memoryview(_not_http(int(event.data.split()[1]))))
        elif not self._head and event.data.startswith(b"HTTP/1.1 20") and self._is_at_head():
            self._head = event.data  # It leaves with the body, in one packet and one system call.
        elif data := self._head + event.data:
            self._head = b""
            await self._write(memoryview(data))

    def _could_not_parse(self) -> bool:
        """If so, the answer is Hypercorn's own, which has no body and no request id."""
        protocol: Any = self.protocol.protocol
        has_failed = getattr(protocol.connection, "their_state", None) is h11.ERROR
        return has_failed and protocol.stream is None

    def _is_at_head(self) -> bool:
        state = getattr(getattr(self.protocol.protocol, "stream", None), "state", None)
        return state is ASGIHTTPState.REQUEST

    async def _write(self, data: memoryview) -> None:
        try:
            try:
                self.send_lock.acquire_nowait()
            except trio.WouldBlock:
                await self.send_lock.acquire()
            try:
                for start in range(0, len(data), WRITE_BYTES):
                    with trio.move_on_after(WRITE_SECONDS) as patience:
                        await self.stream.send_all(data[start : start + WRITE_BYTES])
                    if patience.cancelled_caught:
                        raise trio.BrokenResourceError
            finally:
                self.send_lock.release()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            await self.stream.aclose()
            await self.protocol.handle(Closed())


def _not_http(status: int) -> bytes:
    message = "The request is not valid HTTP. Percent-encode the URL, and check the headers."
    document = error_document(GreenroomError("malformed_json", message))
    log.info("request", extra={"fields": {"status": status, "request_id": document["request_id"]}})
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body := encode(document))),
        (b"x-request-id", document["request_id"].encode()),
        _CLOSE,
    ]
    return express.Response(status, headers, body).as_bytes()


async def serve(app: Any, listening: socket.socket, stop: trio.Event) -> None:
    """Serves until `stop` is set, and then finishes the requests that it has accepted."""
    config = Config()
    config.errorlog = log
    config.include_server_header = False
    config.keep_alive_max_requests = 2**62
    context = WorkerContext(None)
    room = trio.Semaphore(MOST_CONNECTIONS)
    connected: set[_Connection] = set()
    state: Any = {ISOLATED: True}

    async def converse(stream: Any) -> None:
        connected.add(connection := _Connection(app, config, context, state, stream))
        try:
            await connection.run()
        except Exception:
            log.warning("A connection failed", exc_info=True)
        finally:
            connected.remove(connection)
            room.release()

    async def accept(connections: trio.Nursery) -> None:
        async with trio.SocketListener(trio.socket.from_stdlib_socket(listening)) as listener:
            while True:
                await room.acquire()
                try:
                    connections.start_soon(converse, await listener.accept())
                except OSError as error:
                    if error.errno not in _OUT_OF_RESOURCES:
                        raise
                    room.release()
                    log.warning("Cannot accept a connection: %s", error.strerror)
                    await trio.sleep(0.1)

    async with trio.open_nursery() as connections:
        async with trio.open_nursery() as accepting:
            accepting.start_soon(accept, connections)
            await stop.wait()
            accepting.cancel_scope.cancel()
        await context.terminated.set()
        for connection in connected:
            connection.idle.expire_if_idle()
        connections.cancel_scope.deadline = trio.current_time() + STOP_SECONDS
