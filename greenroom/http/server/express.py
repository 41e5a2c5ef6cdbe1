"""The express lane: a small tool call in the plainest HTTP/1.1, answered in its connection's task.

Hypercorn spends about as long on a request as a checkout takes, on a state machine, a task and a
channel that such a call does not need. The lane reaches the same ASGI app. It takes only what can
be read in one way, and refuses nothing: whatever it does not recognise goes to Hypercorn untouched.
"""

import re
from http import HTTPStatus
from typing import Any, NamedTuple

from greenroom.runtime.limits import KIB

MOST_BYTES = 16 * KIB  # Of head and body. They are held before the caller is known.

_HEAD = re.compile(rb"POST (/tools/[\w-]+/call) HTTP/1\.1((?:\r\n[\w-]+: [ -~]*+)++)\r\n\r\n")
_SPECIAL = {b"transfer-encoding", b"expect", b"upgrade"}

Headers = list[tuple[bytes, bytes]]


class Request(NamedTuple):
    path: bytes
    headers: Headers
    body_start: int
    end: int  # It may lie past the data so far.


class Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes

    def as_bytes(self) -> bytes:
        status = f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}".encode()
        return b"\r\n".join([status, *map(b": ".join, self.headers), b"", self.body])


def recognise(data: bytes) -> Request | None:
    """The request with which `data` begins, if it is for the lane."""
    if not (head := _HEAD.match(data, endpos=MOST_BYTES)):
        return None
    lines = [line.partition(b": ") for line in head[2].split(b"\r\n")[1:]]
    headers = {name.lower(): value.strip() for name, _, value in lines}
    length = headers.get(b"content-length", b"")
    is_plain = (
        len(headers) == len(lines)
        and _SPECIAL.isdisjoint(headers)
        and b"host" in headers
        and headers.get(b"connection", b"keep-alive").lower() == b"keep-alive"
        and length.isdigit()
        and len(length) < 10
    )
    if not is_plain or (end := head.end() + int(length)) > MOST_BYTES:
        return None
    return Request(head[1], list(headers.items()), head.end(), end)


async def answer(app: Any, request: Request, data: bytes) -> Response:
    """Greenroom's app reads a call's body once, and gives its answer a length."""
    sent: list[Any] = []

    async def receive() -> Any:
        return {"type": "http.request", "body": data[request.body_start : request.end]}

    async def send(message: Any) -> None:
        sent.append(message)

    scope = {
        "type": "http",
        "http_version": "1.1",
        "method": "POST",
        "scheme": "http",
        "path": request.path.decode(),
        "query_string": b"",
        "headers": request.headers,
    }
    await app(scope, receive, send)
    start, *pieces = sent
    return Response(start["status"], start["headers"], b"".join([p["body"] for p in pieces]))
