"""The HTTP server: Hypercorn's protocols, on sockets that Greenroom looks after.

Hypercorn's own `serve()` ends when any one connection raises, takes connections without limit,
and waits for ever on a client that has stopped reading. So a request takes this way instead:

1. `listening` opens the socket.
2. `accepting` gives each connection a task, and drains them all when the server stops.
3. `connection` reads bytes, and decides who is to parse them.
4. `express` takes a small, plain tool call. `hypercorn_internals` takes everything else.
5. The ASGI app answers, and `transport` writes that answer under a deadline.
"""

from greenroom.http.server.accepting import serve
from greenroom.http.server.listening import listen, url_of

__all__ = ["listen", "serve", "url_of"]
