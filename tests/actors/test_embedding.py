"""The runtime as a guest in someone else's program."""

import os
import sys
import textwrap
import threading

import pytest
import trio

import greenroom
from tests.support import guests
from tests.support.checkouts import keys_in, register, register_tally

STRAY_LOAD = "(drop (i32.load (i32.const -8)))"


def tasks():
    def below(task):
        nurseries = task.child_nurseries
        return {task}.union(*(below(child) for n in nurseries for child in n.child_tasks))

    return below(trio.lowlevel.current_root_task())


def holdings():
    threads = {t for t in threading.enumerate() if not t.name.startswith("Trio ")}
    return tasks(), threads, set(os.listdir("/dev/fd"))  # noqa: PTH208


def assert_nothing_added(before):
    assert [now - then for now, then in zip(holdings(), before, strict=True)] == [set()] * 3


async def test_the_hosts_process_is_left_as_it_was(database_url):
    program = """
        import asyncio, gc, logging, signal, sys, threading, warnings
        import httpx, trio

        # Python 3.14 deprecates the policy, which this program reads to see that it is untouched.
        warnings.filterwarnings("ignore", ".*get_event_loop_policy", module="__main__")

        def state():
            loggers = [logging.root, *logging.root.manager.loggerDict.values()]
            handlers = [handler for each in loggers for handler in getattr(each, "handlers", [])]
            return (
                [signal.getsignal(number) for number in signal.valid_signals()],
                [handler for handler in handlers if not isinstance(handler, logging.NullHandler)],
                logging.root.level, logging.getLoggerClass(),
                asyncio.get_event_loop_policy(), asyncio._get_running_loop(),
                sys.get_asyncgen_hooks(), sys.excepthook, threading.excepthook,
                sys.getrecursionlimit(), sys.getswitchinterval(), gc.get_threshold(),
            )

        async def main():
            before = state()
            import greenroom
            async with greenroom.open_runtime(sys.argv[1]) as runtime:
                await (await runtime.workspace()).datastores.create("stock")
                transport = httpx.ASGITransport(greenroom.http.create_app(runtime))
                async with httpx.AsyncClient(transport=transport) as client:
                    assert (await client.get("http://test/healthz")).status_code == 200
                assert state() == before, (before, state())
            assert not {"onnxruntime", "usearch", "trio_asyncio"} & sys.modules.keys()

        trio.run(main)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), database_url]
    ended = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    assert (ended.stderr.decode(), ended.stdout, ended.returncode) == ("", b"", 0)


async def test_two_runtimes_are_independent(database_url, tmp_path):
    async with greenroom.open_runtime(database_url) as outer:
        first = await outer.workspace()
        await register_tally(first)
        async with greenroom.open_runtime(f"sqlite:///{tmp_path}/other.db") as inner:
            second = await inner.workspace()
            await register_tally(second)
            await second.call("function__tally")
            assert await keys_in(first, "tally") == []
        assert (await first.call("function__tally")).status == "succeeded"


@pytest.mark.parametrize("cancelled", [False, True], ids=["orderly", "cancelled"])
async def test_leaving_the_block_leaves_nothing_behind(database_url, cancelled):
    before = holdings()
    with trio.CancelScope() as scope:
        async with greenroom.open_runtime(database_url) as runtime:
            await runtime.init()
            shop = await runtime.workspace()
            await register_tally(shop)
            await shop.call("function__tally")
            if cancelled:
                await register(shop, "endless", guests.spinner(), fuel_limit=5_000_000_000)
                scope.relative_deadline = 0.05
                await shop.call("function__endless")
    assert scope.cancelled_caught == cancelled
    assert_nothing_added(before)


@pytest.mark.new_database
async def test_cancellation_while_opening_leaves_nothing_behind(database_url):
    before = holdings()
    for milliseconds in (0, 0.5, 1, 2, 4, 8, 16, 32, 64):
        with trio.move_on_after(milliseconds / 1000):
            async with greenroom.open_runtime(database_url):
                await trio.sleep_forever()
        assert_nothing_added(before)
    async with greenroom.open_runtime(database_url) as runtime:
        await register_tally(await runtime.workspace())


async def test_an_error_leaves_the_block_unwrapped(database_url):
    mine = KeyError("mine")
    with pytest.raises(KeyError) as raised:
        async with greenroom.open_runtime(database_url):
            raise mine
    assert raised.value is mine
    with pytest.raises(greenroom.GreenroomError) as raised:
        async with greenroom.open_runtime(database_url) as runtime:
            await (await runtime.workspace()).datastores.create("no spaces")
    assert (raised.value.code, raised.value.field) == ("validation_error", "name")


async def test_a_trap_needs_no_signal_handler(sqlite_url):
    program = f"""
        import faulthandler, trio, greenroom

        async def main():
            async with greenroom.open_runtime({sqlite_url!r}) as runtime:
                shop = await runtime.workspace()
                for module in {[guests.command("unreachable"), guests.command(STRAY_LOAD)]!r}:
                    await shop.functions.deploy(
                        "f", description="-", parameters={{"type": "object"}}, module=module
                    )
                    faulthandler.enable()
                    call = await shop.call("function__f")
                    print(call.version, call.error_code)
        trio.run(main)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert (
        await trio.run_process(command, capture_stdout=True)
    ).stdout == b"1 trapped\n2 trapped\n"
