"""The HTTP/1.1 responses that the server writes without Hypercorn."""

import logging
from typing import NamedTuple

from greenroom.http.replies import error_document
from greenroom.runtime.documents import encode
from greenroom.runtime.errors import GreenroomError

log = logging.getLogger("greenroom.http")

Headers = list[tuple[bytes, bytes]]

CLOSE = (b"connection", b"close")


class Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes

    def as_bytes(self) -> bytes:
        status_line = b"HTTP/1.1 %d " % self.status  # Like Hypercorn's, it has no reason phrase.
        return b"\r\n".join([status_line, *map(b": ".join, self.headers), b"", self.body])


def refuse_malformed(status: int) -> Response:
    """Logs a request that could not be parsed, and gives an error in the shape of any other."""
    message = "The request is not valid HTTP. Percent-encode the URL, and check the headers."
    document = error_document(GreenroomError("malformed_json", message))
    log.info("request", extra={"fields": {"status": status, "request_id": document["request_id"]}})
    body = encode(document)
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body)),
        (b"x-request-id", document["request_id"].encode()),
        CLOSE,
    ]
    return Response(status, headers, body)
