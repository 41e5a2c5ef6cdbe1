"""`greenroom serve`: one process, or a parent that keeps several alive on one socket."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import click
import msgspec
import trio
from prometheus_client.multiprocess import mark_process_dead

from greenroom.actors.environment import Environment
from greenroom.actors.runtime import Opener, Runtime, open_runtime, release_readers
from greenroom.actors.supervisor import supervised
from greenroom.cli.collector import tune_collector
from greenroom.cli.logs import json_logs
from greenroom.http.app import App
from greenroom.http.server import listen, serve, url_of
from greenroom.http.site import Signup, Site, is_loopback
from greenroom.runtime.access.remote import trusted_networks
from greenroom.runtime.errors import unavailable

log = logging.getLogger("greenroom.serve")

# Workers that end more often than this are not started again, and the server stops.
RESTARTS, RESTART_WINDOW_SECONDS = 10, 30
OTHER_OPEN_FILES = 2048  # Besides clients' connections: the database's, webhooks' and services'.


class Settings(msgspec.Struct):
    signup: Signup
    metrics_key: str | None
    log_level: str
    trusted_proxies: list[str]
    runtime: dict[str, Any]  # The arguments of `open_runtime`.


def run_server(
    bind: str, workers: int, open_signup: bool, options: dict[str, Any], environment: Environment
) -> None:
    proxies = trusted_networks(options.pop("trusted_proxy"))
    with listen(bind) as listening:
        is_local = is_loopback(listening.getsockname()[0])
        settings = Settings(
            signup="open" if open_signup else "first" if is_local else "closed",
            metrics_key=options.pop("metrics_key"),
            log_level=options.pop("log_level"),
            trusted_proxies=[*map(str, proxies)],
            runtime=options,
        )
        with json_logs(settings.log_level):
            if workers == 1:
                trio.run(_serve_alone, settings, listening, Opener(environment))
            else:
                trio.run(_keep_workers, settings, listening, workers)


async def _serve_alone(settings: Settings, listening: socket.socket, opener: Opener) -> None:
    async with stopped_by(a_signal) as stop, opener.open_runtime(**settings.runtime) as runtime:
        await _greet(runtime, settings, listening)
        await _serve(runtime, settings, listening, stop)


async def _serve(
    runtime: Runtime, settings: Settings, listening: socket.socket, stop: trio.Event
) -> None:
    proxies = trusted_networks(settings.trusted_proxies)
    site = Site(runtime, settings.signup, settings.metrics_key, trusted_proxies=proxies)
    await serve_until(site, listening, stop)


async def serve_until(site: Site, listening: socket.socket, stop: trio.Event) -> None:
    app = App(site)
    tune_collector()
    _allow_open_files(site.tuning.most_connections + OTHER_OPEN_FILES)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(release_readers, site.runtime, stop)
        await serve(app, listening, stop)


def _allow_open_files(wanted: int) -> None:
    """Many systems start a process with 1,024, which as many pages that watch would use up."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):  # macOS has a further limit of its own.
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


async def _greet(runtime: Runtime, settings: Settings, listening: socket.socket) -> None:
    is_empty = not await runtime.accounts.any_exist()
    click.echo(f"Greenroom is listening on {url_of(listening)}")
    if is_empty:
        advice = "There is no account yet. For a first key, run `greenroom init` on this database"
        if settings.signup != "closed":
            advice += f", or sign up at {url_of(listening)}/dashboard"
        click.echo(advice)


async def a_signal() -> None:
    # The receiver restores this. Wrappers send SIGTERM twice, which must not cut the drain short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        await anext(signals)


@asynccontextmanager
async def stopped_by(*causes: Callable[[], Awaitable[object]]) -> AsyncIterator[trio.Event]:
    stop = trio.Event()

    async def watch(cause: Callable[[], Awaitable[object]]) -> None:
        await cause()
        stop.set()

    async with trio.open_nursery() as nursery:
        for cause in causes:
            nursery.start_soon(supervised, "waiting for a stop", partial(watch, cause))
        yield stop
        nursery.cancel_scope.cancel()


async def _keep_workers(settings: Settings, listening: socket.socket, count: int) -> None:
    async with open_runtime(**settings.runtime) as runtime:  # Migrates, and finds mistakes once.
        await _greet(runtime, settings, listening)
    with tempfile.TemporaryDirectory(prefix="greenroom-metrics-") as folder:
        async with stopped_by(a_signal) as stop, trio.open_nursery() as nursery:
            run_worker = partial(_run_worker, settings, listening, stop, folder)
            nursery.start_soon(keep_running, run_worker, count, stop)
            await stop.wait()
            listening.close()


async def keep_running(
    run_worker: Callable[[], Awaitable[int]], count: int, stop: trio.Event
) -> None:
    """Replaces each worker that ends. Failing to start one leaves the others serving."""
    exits: deque[float] = deque(maxlen=RESTARTS)

    async def run_one() -> None:
        if not stop.is_set():
            status = await run_worker()
            if not stop.is_set():
                log.error("A worker ended with status %d", status)

    async def keep_one() -> None:
        while True:
            await supervised("running a worker", run_one)
            if stop.is_set():
                return
            exits.append(now := trio.current_time())
            if len(exits) == RESTARTS and now - exits[0] < RESTART_WINDOW_SECONDS:
                raise unavailable("The workers keep ending; see the log.")
            await trio.sleep(0.5)

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(keep_one)


async def _run_worker(
    settings: Settings, listening: socket.socket, stop: trio.Event, metrics_folder: str
) -> int:
    """A worker stops when its standard input closes, so none outlives a parent that is killed."""
    worker = await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", __name__, str(listening.fileno())],
        stdin=subprocess.PIPE,
        pass_fds=[listening.fileno()],
        env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": metrics_folder},
    )
    assert worker.stdin
    async with worker.stdin, stopped_by(stop.wait, worker.wait) as ended:
        with suppress(trio.BrokenResourceError):
            await worker.stdin.send_all(msgspec.json.encode(settings) + b"\n")
        await ended.wait()
    status = await worker.wait()
    mark_process_dead(worker.pid, metrics_folder)  # type: ignore[no-untyped-call]
    return status


async def _work(settings: Settings, listening: socket.socket) -> None:
    async with (
        stopped_by(a_signal, partial(trio.lowlevel.wait_readable, sys.stdin)) as stop,
        open_runtime(**settings.runtime) as runtime,
    ):
        await _serve(runtime, settings, listening, stop)


if __name__ == "__main__":
    inherited = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    with json_logs(inherited.log_level):
        trio.run(_work, inherited, socket.socket(fileno=int(sys.argv[1])))
