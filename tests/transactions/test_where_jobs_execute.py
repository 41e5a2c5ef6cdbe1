"""Brief jobs execute on the event loop, and nothing else does."""

import json
import threading
from contextlib import asynccontextmanager

import pytest

from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.transaction import LOOP_BYTES, LOOP_FUEL
from greenroom.sandbox import Sandbox
from tests.support import guests
from tests.support.functions import register
from tests.support.seams import open_in

# Spins 10,000 times for each byte of its input, and then answers.
BUSY = guests.answering(
    {"done": True},
    first="""(i32.store (i32.const 0) (i32.const 1024))
        (i32.store (i32.const 4) (i32.const 32768))
        (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 12)))
        (call $spin (i32.mul (i32.load (i32.const 12)) (i32.const 10000)))""",
    imports=guests.wasi_import("fd_read", "i32 i32 i32 i32"),
    definitions="""(func $spin (param $n i32)
        (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))""",
)


class StoppedClock(Clock):
    def thread_time(self):
        return 0.0  # So that the machine's speed decides nothing.


@asynccontextmanager
async def watched_shop(url):
    """Also gives a list, to which each run adds where it took place and the fuel that it used."""
    runs = []

    class Program:
        def __init__(self, real):
            self._real = real

        def __getattr__(self, name):
            return getattr(self._real, name)

        def run(self, *arguments):
            run = self._real.run(*arguments)
            is_on_loop = threading.current_thread() is threading.main_thread()
            runs.append(("loop" if is_on_loop else "thread", run.fuel_used))
            return run

    class Watched(Sandbox):
        def compile(self, *arguments, **named):
            return Program(super().compile(*arguments, **named))

    async with open_in(url, sandbox=Watched, clock=StoppedClock(), loop_seconds=60) as runtime:
        yield await runtime.workspace(), runs


def places(runs):
    return [place for place, _ in runs]


async def test_a_long_run_is_cut_short_on_the_loop_and_repeated_on_a_thread(sqlite_url):
    async with watched_shop(sqlite_url) as (shop, runs):
        await register(shop, "busy", BUSY)
        calls = [await shop.call("function__busy", {"x": x}) for x in ("a", "b", "c" * 500, "d")]
    assert places(runs) == ["thread", "loop", "loop", "thread", "thread"]
    assert runs[2][1] <= LOOP_FUEL < runs[3][1] == calls[2].fuel_used
    assert [(json.loads(call.text), call.runs) for call in calls] == [({"done": True}, 1)] * 4


async def test_large_arguments_go_to_a_thread(sqlite_url):
    async with watched_shop(sqlite_url) as (shop, runs):
        await register(shop, "f", guests.answering({}))
        for x in ("a", "b", "c" * LOOP_BYTES):
            await shop.call("function__f", {"x": x})
    assert places(runs) == ["thread", "loop", "thread"]


@pytest.mark.parametrize("rule, last", [({"maxLength": 9}, "loop"), ({"pattern": "."}, "thread")])
async def test_a_schema_whose_cost_is_unknown_is_checked_on_a_thread(sqlite_url, rule, last):
    async with watched_shop(sqlite_url) as (shop, runs):
        parameters = {"type": "object", "properties": {"x": rule}}
        await register(shop, "f", guests.answering({}), parameters=parameters)
        for x in "ab":
            await shop.call("function__f", {"x": x})
    assert places(runs) == ["thread", last]
