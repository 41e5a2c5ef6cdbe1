"""Brief jobs execute on the event loop, and nothing else does."""

import json
import threading
from contextlib import asynccontextmanager

import pytest

from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.transaction import LOOP_BYTES, LOOP_FUEL
from greenroom.sandbox import Sandbox
from tests.support import guests
from tests.support.functions import read, register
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
    has_seen_a_thread = False

    def thread_time(self):
        self.has_seen_a_thread |= threading.current_thread() is not threading.main_thread()
        return 0.0  # So that the machine's speed decides nothing.


@asynccontextmanager
async def watched_shop(url, loop_seconds=60):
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

    parts = {"sandbox": Watched, "clock": StoppedClock(), "loop_seconds": loop_seconds}
    async with open_in(url, **parts) as runtime:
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


# No pattern and no reference, but each item is compared with 2,000 values.
CODES = {"type": "object", "properties": {"x": {"items": {"enum": list(range(2000))}}}}


@pytest.mark.parametrize("schema", ["parameters", "output_schema"])
async def test_a_check_that_takes_long_is_repeated_on_a_thread(sqlite_url, schema):
    async with watched_shop(sqlite_url, loop_seconds=0.005) as (shop, runs):
        many = {"x": [1999] * 200}
        await register(shop, "f", guests.answering(many), **{schema: CODES})
        await shop.call("function__f", {})
        call = await shop.call("function__f", many)
    assert (json.loads(call.text), call.runs, places(runs)[-1]) == (many, 1, "thread")


@pytest.mark.parametrize(
    "operation, indexes",
    [
        ({"op": "add", "field": "left", "by": 1}, []),
        ({"op": "put", "data": {}, "if_match": "*"}, [{"fields": ["left"]}]),
    ],
)
@pytest.mark.parametrize("size, needs_thread", [(1, False), (LOOP_BYTES, True)])
async def test_a_large_stored_record_is_parsed_on_a_thread(
    sqlite_url, operation, indexes, size, needs_thread
):
    clock = StoppedClock()
    async with open_in(sqlite_url, clock=clock, loop_seconds=60) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("stock", indexes=indexes)
        operations = [operation | {"datastore": "stock", "key": "MUG"}]
        module = guests.answering({"result": {}, "operations": operations})
        await register(shop, "f", module, writes=["stock"])
        for text in ("", "x" * size):
            await shop.records.put("stock", "MUG", {"left": 1, "text": text})
            clock.has_seen_a_thread = False
            assert (await shop.call("function__f")).status == "succeeded"
    assert clock.has_seen_a_thread == needs_thread


@pytest.mark.parametrize(
    "key, last",
    [("arguments.x", "loop"), ("'fixed'", "loop"), ("join('', [arguments.x])", "thread")],
)
async def test_a_key_that_is_computed_is_found_on_a_thread(sqlite_url, key, last):
    async with watched_shop(sqlite_url) as (shop, runs):
        module = guests.answering({"result": {}})
        await register(shop, "f", module, reads=[read("cart", "carts", key=key)])
        for x in "ab":
            await shop.call("function__f", {"x": x})
    assert places(runs) == ["thread", last]
