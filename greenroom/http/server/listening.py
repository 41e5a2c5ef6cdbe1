"""The listening socket. It opens before the runtime does, so that workers can inherit it."""

import socket

from greenroom.runtime.errors import invalid

BACKLOG = 4096  # The most that Linux grants by default. Past it, a client's connect has to wait.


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
