"""Speaking HTTP over a bare socket, and a plain Hypercorn to compare the answers with."""

from contextlib import asynccontextmanager

import httpx
import hypercorn.trio
import trio
from hypercorn.config import Config

from greenroom.http import create_app
from greenroom.storage.engine.waiting import background


@asynccontextmanager
async def plain_hypercorn(runtime):
    config = Config()
    config.bind, config.errorlog = ["127.0.0.1:0"], None
    async with background() as nursery:
        [url] = await nursery.start(hypercorn.trio.serve, create_app(runtime), config)
        yield url


async def connect(url):
    return await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port)


def head(path, key, length, method="POST"):
    lines = f"host: test\r\nauthorization: Bearer {key}\r\ncontent-length: {length}"
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n\r\n".encode()


async def read_to_end(stream):
    with trio.fail_after(10):
        return b"".join([chunk async for chunk in stream])
