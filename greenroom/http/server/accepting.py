"""The accept loop, and the order in which a server stops.

Each connection has a task, whose failure is logged and harms no other. A connection is accepted
only while there is room for it, so the rest wait in the kernel's backlog and cost no memory here.

To stop, the server first closes the listening socket. Idle connections then get a moment, in case
a request is on its way, and requests in flight get a deadline. What is left after it is cancelled.
"""

import errno
import logging
import socket
from functools import partial
from typing import Any

import trio

from greenroom.actors.supervisor import supervised
from greenroom.http.app import App
from greenroom.http.server.connection import Connection
from greenroom.http.server.hypercorn_internals import Hypercorn
from greenroom.http.server.transport import Transport
from greenroom.http.tuning import HttpTuning

log = logging.getLogger("greenroom.http")

Listener = trio.abc.Listener[trio.SocketStream]

_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}


async def serve(app: Any, listening: socket.socket, stop: trio.Event) -> None:
    """Serves until `stop` is set, and then finishes the requests that it has accepted."""
    await Server(app).run(trio.SocketListener(trio.socket.from_stdlib_socket(listening)), stop)


class Server:
    def __init__(self, app: Any) -> None:
        # Another app gets no fast path, which relies on how Greenroom's reads and answers.
        self._own_app = app if isinstance(app, App) else None
        self._tuning = self._own_app.site.tuning if self._own_app else HttpTuning()
        self._hypercorn = Hypercorn(app)
        self._room = trio.Semaphore(self._tuning.most_connections)
        self._transports: set[Transport] = set()

    async def run(self, listener: Listener, stop: trio.Event) -> None:
        async with trio.open_nursery() as connections:
            async with listener, trio.open_nursery() as accepting:
                accept = partial(self._accept, listener, connections)
                accepting.start_soon(supervised, "accepting connections", accept)
                await stop.wait()
                accepting.cancel_scope.cancel()
            await self._hypercorn.stop_keeping_alive()
            for transport in self._transports:
                transport.wind_down()
            connections.cancel_scope.deadline = trio.current_time() + self._tuning.stop_seconds

    async def _accept(self, listener: Listener, connections: trio.Nursery) -> None:
        while True:
            await self._room.acquire()
            try:
                transport = Transport(await listener.accept(), self._tuning)
            except Exception as error:
                self._room.release()
                if not (isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES):
                    raise
                log.warning("Cannot accept a connection: %s", error.strerror)
                await trio.sleep(0.1)
            else:
                self._transports.add(transport)
                connections.start_soon(self._serve_connection, transport)

    async def _serve_connection(self, transport: Transport) -> None:
        try:
            async with transport, self._hypercorn.protocol_for(transport) as protocol:
                await Connection(transport, protocol, self._own_app, self._tuning).run()
        except Exception:
            log.warning("A connection failed", exc_info=True)
        finally:
            self._transports.remove(transport)
            self._room.release()
