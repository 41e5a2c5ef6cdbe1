"""Real servers on loopback: in the test's own trio run, or as a process."""

import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import trio

from greenroom.http import create_app
from greenroom.http.app import App
from greenroom.http.server import listen, serve, url_of
from greenroom.http.tuning import HttpTuning
from greenroom.storage.engine.waiting import background
from tests.support.databases import FSYNC
from tests.support.processes import ForkedProcess, end_process, run_module, start_module
from tests.support.seams import code_cache

GREENROOM = [sys.executable, "-m", "greenroom"]


def client(url, key=None, **settings):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx.AsyncClient(
        base_url=url, headers=headers, timeout=60, limits=limits, verify=False, **settings
    )


def tuned_app(runtime, kind=App, **tuning):
    """The app of `create_app`, with these fields of `HttpTuning`."""
    return kind(replace(create_app(runtime).site, tuning=HttpTuning(**tuning)))


def serving(runtime, **settings):
    """Yields the URL of a server for `runtime`. `settings` are those of `create_app`."""
    return serving_app(create_app(runtime, **settings))


def serving_tuned(runtime, **tuning):
    return serving_app(tuned_app(runtime, **tuning))


@asynccontextmanager
async def serving_app(app):
    with listen("127.0.0.1:0") as listening:
        async with background() as nursery:
            nursery.start_soon(serve, app, listening, trio.Event())
            yield url_of(listening)


async def run_command(*arguments, **settings):
    """Runs `greenroom` to its end. The result's stdout and stderr are text.

    With `settings`, which are those of `trio.run_process`, it starts in a new interpreter.
    """
    if not settings:
        return await run_module("greenroom", *arguments)
    command = [*GREENROOM, *map(str, arguments)]
    result = await trio.run_process(
        command, capture_stdout=True, capture_stderr=True, check=False, **settings
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


@dataclass
class ServerProcess:
    process: trio.Process | ForkedProcess
    url: str
    log: Path


@asynccontextmanager
async def server_process(database_url, *flags, **settings):
    """`greenroom serve` on a free port. It is stopped afterwards, unless the test has done so.

    It is forked and shares the tests' compiled modules, except in a long run, a benchmark, or a
    folder or environment of its own, which may hold another release.
    """
    arguments = ["serve", "--database", database_url, "--bind", "127.0.0.1:0", *flags]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        if FSYNC or settings:
            process = await trio.lowlevel.open_process(
                [*GREENROOM, *arguments], stdout=subprocess.PIPE, stderr=log, **settings
            )
        else:
            cached = "tests.support.cached_serve", code_cache()
            process = await start_module(*cached, *arguments, stderr=log)
        try:
            greeting = b""
            while b"\n" not in greeting:
                greeting += (more := await process.stdout.receive_some())
                assert more, Path(log.name).read_text()
            yield ServerProcess(
                process, greeting.splitlines()[0].split()[-1].decode(), Path(log.name)
            )
        finally:
            await end_process(process)
