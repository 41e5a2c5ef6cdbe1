"""What tests pass to a runtime in place of the real thing: a clock, storage, a sandbox."""

import atexit
import os
import socket
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import trio

from greenroom.actors.access.tuning import CHEAPEST_HASHER, AccessTuning
from greenroom.actors.effects.webhook_tuning import WebhookTuning, trusting_kept_authorities
from greenroom.actors.environment import Environment
from greenroom.actors.runtime import Opener
from greenroom.runtime.clock import Clock
from greenroom.sandbox import KeptLoads, Sandbox
from greenroom.storage.engine.opening import StorageEnvironment
from greenroom.storage.engine.sqlite import SqliteSettings
from greenroom.storage.engine.waiting import Threads
from tests.support.databases import FSYNC

_SQLITE = SqliteSettings() if FSYNC else SqliteSettings(synchronous="OFF")
_KEPT_LOADS = KeptLoads()
_on_offer = []  # The above, until a runtime takes it.


def open_in(url, *, settings=None, **environment):
    """`open_runtime` with these parts of its `Environment`. `settings` are its own arguments."""
    usual = {
        "access": access_with(),
        "storage": StorageEnvironment(sqlite=_SQLITE),
        "webhooks": webhooks_with(),
        "sandbox": _usual_sandbox,
    }
    opener = Opener(Environment(**usual | environment))
    return opener.open_runtime(url, **{"embedding_model": "none"} | (settings or {}))


@contextmanager
def offering_kept_loads():
    """The first runtime that is opened in the block need not load what earlier tests have loaded.

    Any other loads for itself, so a test of two servers does not compare one memory with itself.
    """
    _on_offer.append(_KEPT_LOADS)
    yield
    _on_offer.clear()


def _usual_sandbox(**settings):
    kept_loads = _on_offer.pop() if _on_offer else None
    return Sandbox(**settings, code_cache=code_cache(), kept_loads=kept_loads)


@cache
def code_cache():
    """Compiling the same modules for each runtime would take a large part of the suite's time.

    All processes and runs share the folder. Wasmtime bounds its size, and finds code in it by the
    module's bytes together with the compiler's version and settings.
    """
    folder = Path(__file__).parents[2] / ".pytest_cache" / "wasmtime"
    descriptor, settings = tempfile.mkstemp(".toml", "greenroom-code-")
    atexit.register(Path(settings).unlink, missing_ok=True)
    with os.fdopen(descriptor, "w") as file:
        # At the default level, Wasmtime spends seconds on compressing code that is used often.
        file.write(f"[cache]\ndirectory = '{folder}'\noptimized-compression-level = 3\n")
    return settings


def access_with(**tuning):
    return AccessTuning(passwords=CHEAPEST_HASHER, **tuning)


def webhooks_with(names=None, **tuning):
    """A `WebhookTuning` that asks no name server. It knows the addresses in `names` only."""

    def resolve(host):
        if host not in (names or ()):
            raise socket.gaierror(socket.EAI_NONAME, "not known")
        return names[host]

    return WebhookTuning(resolve=resolve, tls=trusting_kept_authorities, **tuning)


class SetClock(Clock):
    """The real time of day, until `at_ms` is set."""

    at_ms = None

    def now_us(self):
        return super().now_us() if self.at_ms is None else self.at_ms * 1000


class Gate:
    """As the `threads` of a runtime with `loop_seconds=0`, it holds up every wave until opened."""

    def __init__(self):
        self.reached, self.opened = trio.Event(), trio.Event()

    def threads(self, purpose, *arguments, **named):
        gate = self

        class Gated(Threads):
            async def run(self, *work):
                gate.reached.set()
                await gate.opened.wait()
                return await super().run(*work)

        return (Gated if purpose == "a module run" else Threads)(purpose, *arguments, **named)


def storage_that(before=None, after=None, *, fetched=None):
    """Real storage that awaits `before(step, *arguments)` ahead of each step of a connection.

    The steps are those of `Connection`: "begin", "fetch", "execute", "commit" and so on.
    `fetched(query, rows)` is shown what each query returned.
    """

    class Connection:
        def __init__(self, real):
            self._real = real

        @property
        def usable(self):
            return self._real.usable

        def __getattr__(self, step):
            async def take(*arguments):
                if before:
                    await before(step, *arguments)
                result = await getattr(self._real, step)(*arguments)
                if fetched and step.startswith("fetch"):
                    fetched(arguments[0], result)
                if after:
                    await after(step, *arguments)
                return result

            return take

    class Driver:
        def __init__(self, real):
            self._real, self.readers, self.writers = real, real.readers, real.writers
            self.pool_size = real.pool_size

        async def connect(self):
            return Connection(await self._real.connect())

    return StorageEnvironment(around_driver=Driver, sqlite=_SQLITE)


def sandbox_that(before):
    """A real sandbox that calls `before(stdin)`, on the run's thread, ahead of each run."""

    class Program:
        is_warm = False  # It may block, so it must run on a thread.

        def __init__(self, real):
            self._real, self.size_bytes = real, real.size_bytes

        def run(self, stdin, budget, world):
            before(stdin)
            return self._real.run(stdin, budget, world)

    class Watched(Sandbox):
        def compile(self, *arguments, **named):
            return Program(super().compile(*arguments, **named))

    return Watched
