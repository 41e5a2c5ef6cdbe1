"""While an interpreter is being prepared, only those who need it wait."""

import threading

import pytest
import trio
from trio.testing import MockClock

from greenroom.runtime.errors import invalid
from greenroom.sandbox import Sandbox
from tests.support import guests
from tests.support.checkouts import together, until
from tests.support.datastores import put
from tests.support.functions import add_version, register
from tests.support.furnishing import load, written
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.sources import register_source, script


class Workshop:
    """Its sandbox is a real one, in which preparing lasts until `done` is set."""

    def __init__(self):
        self.done, self.starts, self.failure = threading.Event(), 0, None

    def sandbox(self, **settings):
        workshop = self

        class Slow(Sandbox):
            is_ready = is_interrupted = False

            def is_prepared(self, language):
                return self.is_ready

            def prepare(self, language):
                if self.is_ready:
                    return
                workshop.starts += 1
                assert workshop.done.wait(30)
                if workshop.failure or self.is_interrupted:
                    raise workshop.failure or RuntimeError("interrupted")
                super().prepare(language)
                self.is_ready = True

            def interrupt(self):
                super().interrupt()
                self.is_interrupted = True
                workshop.done.set()

        return Slow(**settings)


@pytest.fixture
def workshop():
    return Workshop()


@pytest.fixture
async def export(sqlite_url):
    """Of the workspace that it leaves in the database, where version 1 of `f` is a source."""
    async with open_in(sqlite_url) as runtime:
        shop = await runtime.workspace()
        function = await register_source(shop, "f", script())
        await shop.datastores.create("a")
        await shop.datastores.create("b")
        await shop.datastores.create("guarded", write_function="f")
        await add_version(shop, function, guests.answering({"n": 2}), activate=False)
        return await written(runtime.export_workspace, "default")


async def test_everything_else_answers_meanwhile(export, sqlite_url, workshop):
    async with open_in(sqlite_url, sandbox=workshop.sandbox) as runtime:
        shop = await runtime.workspace()

        async def others():
            await until(lambda: workshop.starts)
            with trio.fail_after(10):
                await trio.sleep(0.1)  # For all the rest to get as far as they can.
                await register(shop, "module", guests.answering({"n": 1}))
                assert (await shop.call("function__module")).result == {"n": 1}
                assert (await shop.call("function__f", version=2)).result == {"n": 2}
                await shop.datastores.batch([put("a", "1", {}), put("b", "1", {})])
            workshop.done.set()

        call, batch, imported, *saved, rest = await together(
            shop.call("function__f"),
            shop.datastores.batch([put("a", "2", {}), put("guarded", "2", {})]),
            load(runtime, b"\xef\xbb\xbf\r\n" + export, "copy", size=50),
            *(register_source(shop, f"new{n}", script(f"{{n: {n}}}")) for n in range(3)),
            others(),
        )
    assert (call.status, len(batch.operations), imported.counts["source"]) == ("succeeded", 2, 1)
    assert ([each.version for each in saved], rest, workshop.starts) == ([1, 1, 1], None, 1)


async def test_the_work_outlives_a_caller_who_gives_up(export, sqlite_url, workshop):
    limits = {"limits": {"waiting_calls": 1}}
    async with open_in(sqlite_url, settings=limits, sandbox=workshop.sandbox) as runtime:
        shop = await runtime.workspace()
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(shop.call, "function__f")
                await until(lambda: workshop.starts)
                with refused("overloaded", saying="an interpreter"):
                    await shop.call("function__f")
                nursery.cancel_scope.cancel()
        workshop.done.set()
        assert ((await shop.call("function__f")).status, workshop.starts) == ("succeeded", 1)


async def test_stopping_ends_the_wait(export, sqlite_url, workshop):
    async def call(shop):
        with refused("unavailable", saying="has stopped"):
            await shop.call("function__f")

    with trio.fail_after(10):
        async with (
            trio.open_nursery() as nursery,
            open_in(sqlite_url, sandbox=workshop.sandbox) as runtime,
        ):
            nursery.start_soon(call, await runtime.workspace())
            await until(lambda: workshop.starts)


def test_the_wait_has_a_deadline(sqlite_url, workshop):
    clock = MockClock(rate=1)

    async def time_passes():
        await until(lambda: workshop.starts)
        clock.jump(601)

    async def main():
        async with open_in(sqlite_url, sandbox=workshop.sandbox) as runtime:
            saving = register_source(await runtime.workspace(), "f", script())
            return await together(saving, time_passes())

    error, _ = trio.run(main, clock=clock)
    assert error.code == "unavailable" and "still being prepared" in error.message


async def test_a_failure_is_named_and_the_next_request_tries_again(export, sqlite_url, workshop):
    workshop.done.set()
    async with open_in(sqlite_url, sandbox=workshop.sandbox) as runtime:
        shop = await runtime.workspace()
        workshop.failure = invalid("source", "There is none for this platform.")
        with refused("validation_error", "source", "none for this platform"):
            await register_source(shop, "g", script())
        assert (await shop.call("function__f")).error_code == "executor_failed"
    async with open_in(sqlite_url, sandbox=workshop.sandbox) as runtime:
        shop = await runtime.workspace()  # Anew: a source that cannot load is not retried at once.
        workshop.failure = OSError("No space left on device")
        with refused("unavailable", saying="could not be prepared"):
            await shop.call("function__f")
        workshop.failure = None
        assert (await shop.call("function__f")).status == "succeeded"
