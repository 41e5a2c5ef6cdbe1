"""One kept-alive connection that posts to one URL.

A general HTTP client spends more time on a request than the server does, and would measure itself.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

import httptools
import httpx
import trio

from greenroom.client.refusals import foreign_answer, refusal_in
from greenroom.runtime.documents import decode, encode
from greenroom.runtime.errors import GreenroomError

ANSWER_SECONDS = 60
REUSE_SECONDS = 4  # A server may close a connection that has been idle for longer.

_tls = cache(ssl.create_default_context)


class Wire:
    def __init__(self, url: httpx.URL, authorization: str) -> None:
        self._url = url
        self._head = (
            b"POST %s HTTP/1.1\r\nhost: %s\r\nauthorization: %s\r\n"
            b"content-type: application/json\r\ncontent-length: "
        ) % (url.raw_path, url.netloc, authorization.encode())
        self._stream: trio.abc.Stream | None = None
        self._reusable_until = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._is_complete = False

    async def post(self, document: object) -> Any:
        if self._stream is None or trio.current_time() >= self._reusable_until:
            await self._connect()
        assert self._stream
        body = encode(document)
        self._body, self._is_complete, self._reusable_until = b"", False, 0.0
        try:
            with trio.fail_after(ANSWER_SECONDS):
                await self._stream.send_all(b"%s%d\r\n\r\n%s" % (self._head, len(body), body))
                while not self._is_complete:
                    if not (data := await self._stream.receive_some()):
                        raise trio.BrokenResourceError
                    self._parser.feed_data(data)
        except (trio.BrokenResourceError, trio.TooSlowError, httptools.HttpParserError):
            raise GreenroomError("outcome_unknown", "The answer did not arrive.") from None
        if (status := self._parser.get_status_code()) < 300:
            with suppress(ValueError):
                return decode(self._body)
        raise refusal_in(self._body, {}) or foreign_answer(status)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._is_complete = True
        if self._parser.should_keep_alive():
            self._reusable_until = trio.current_time() + REUSE_SECONDS

    async def aclose(self) -> None:
        if self._stream:
            await trio.aclose_forcefully(self._stream)

    async def _connect(self) -> None:
        await self.aclose()
        is_secure, host = self._url.scheme == "https", self._url.raw_host.decode()
        try:
            stream = await trio.open_tcp_stream(host, self._url.port or (443 if is_secure else 80))
        except OSError as error:
            raise GreenroomError("unavailable", f"Cannot connect: {error}") from None
        self._stream = trio.SSLStream(stream, _tls(), server_hostname=host) if is_secure else stream
        self._parser = httptools.HttpResponseParser(self)
