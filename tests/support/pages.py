"""Pages in Chromium for a test that runs under trio, on an origin of their own on loopback."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import trio
from playwright.sync_api import sync_playwright

from greenroom.storage.engine.waiting import background
from tests.support.marks import unavailable

# Chromium would otherwise imitate a graphics card, on the processor.
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-software-rasterizer"]


def chromium_program():
    names = ("chromium-headless-shell", "chromium", "chromium-browser")  # The first is far quicker.
    return next(filter(None, map(shutil.which, names)), None) or unavailable("install Chromium")


class Page:
    def __init__(self, in_thread, page):
        self._in_thread, self._page = in_thread, page
        self.faults = []  # Its uncaught errors.

    async def do(self, action):
        """`action` takes Playwright's page."""
        return await self._in_thread(action, self._page)

    async def js(self, expression, argument=None):
        return await self.do(lambda page: page.evaluate(expression, argument))

    async def until(self, condition, argument=None):
        waiting = {"arg": argument, "polling": 20, "timeout": 60_000}
        await self.do(lambda page: page.wait_for_function(condition, **waiting))

    async def until_equal(self, expression, value):
        await self.until(f"JSON.stringify({expression}) === JSON.stringify({json.dumps(value)})")


class Browser:
    def __init__(self, in_thread, chromium, origin):
        self._in_thread, self._chromium, self.origin = in_thread, chromium, origin

    async def open(self, name="index.html"):
        """In a context of its own, which shares no connection with another."""
        page = Page(self._in_thread, await self._in_thread(self._chromium.new_page))
        await page.do(lambda real: real.on("pageerror", lambda e: page.faults.append(e.message)))
        await page.do(lambda real: real.goto(f"{self.origin}/{name}"))
        return page


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *parts):
        pass


@asynccontextmanager
async def browsing(folder):
    """Serves the folder's files. Playwright must be used from one thread, and not from trio's."""
    program, stack = chromium_program(), ExitStack()
    files = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder))

    async def in_thread(action, *values):
        return await trio.to_thread.run_sync(thread.submit(action, *values).result)

    def launch():
        chromium = stack.enter_context(sync_playwright()).chromium
        return chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)

    with files, ThreadPoolExecutor(1) as thread:
        threading.Thread(target=files.serve_forever, args=(0.02,), daemon=True).start()
        try:
            origin = f"http://127.0.0.1:{files.server_port}"
            yield Browser(in_thread, await in_thread(launch), origin)
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(stack.close)
            files.shutdown()


class Link:
    """The network between a page and a server, which fails on request."""

    def __init__(self, url):
        self.leads_to = url
        self.is_down = False
        self.loses_answers_with = None  # The next answer with these bytes breaks its connection.
        self.sent = bytearray()  # By the page.
        self._connections = set()

    def cut(self):
        self.is_down = True
        for scope in self._connections:
            scope.cancel()

    async def converse(self, near):
        async def carry(source, sink):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if source is near:
                        self.sent += data
                    elif self.loses_answers_with and self.loses_answers_with in data:
                        self.loses_answers_with = None
                        break
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        try:
            far = await trio.open_tcp_stream("127.0.0.1", int(self.leads_to.rpartition(":")[2]))
        except OSError:
            return
        async with far, trio.open_nursery() as nursery:
            if not self.is_down:
                self._connections.add(nursery.cancel_scope)
                nursery.start_soon(carry, near, far)
                nursery.start_soon(carry, far, near)


@asynccontextmanager
async def link_to(url):
    link = Link(url)
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    link.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with listener, background() as nursery:
        nursery.start_soon(trio.serve_listeners, link.converse, [listener])
        yield link
