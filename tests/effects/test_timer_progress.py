"""No timer is lost under another's key, starved by writers, or left to run for ever."""

import threading
from contextlib import asynccontextmanager

import pytest
import trio

from greenroom.runtime.effects.schedules import REST_MS, must_rest
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.runs import Run
from greenroom.sandbox import Sandbox
from tests.support import guests
from tests.support.checkouts import register, until
from tests.support.seams import SetClock, open_in
from tests.support.timers import (
    QUICK,
    SCHEDULER,
    START,
    TALLY,
    TARGET,
    attempt,
    counting,
    furnish,
    hold,
    listed,
    schedule,
    tallies,
    unschedule,
    until_listed,
)

pytestmark = pytest.mark.environment(timers=QUICK)


async def test_a_key_that_another_functions_timer_has_is_refused(shop, clock):
    clock.at_ms = START
    await furnish(shop)
    await register(shop, "remind", guests.puppet(), **TARGET)
    await register(
        shop, "both", guests.puppet(), **SCHEDULER | {"schedules": ["release", "remind"]}
    )

    def both(*operations):
        return shop.call("function__both", {"operations": list(operations)})

    await hold(shop, schedule("a"))
    reminder = schedule("a", function="remind")
    for operations in ([reminder], [schedule("b"), schedule("b", function="remind")]):
        call = await both(*operations)
        assert call.error_code == "executor_failed" and "another function" in call.text
    assert [(timer.key, timer.function) for timer in await listed(shop)] == [("a", "release")]

    assert (await attempt(shop, schedule("a", 5))).error_code is None  # Its own may be replaced.
    assert (await both(unschedule("a"), reminder)).error_code is None
    assert [timer.function for timer in await listed(shop)] == ["remind"]


class SkippingClock(SetClock):
    skipped = 0.0

    def monotonic(self):
        return super().monotonic() + self.skipped


@asynccontextmanager
async def slow_reader_of_busy_data(url, seconds):
    """`release` counts sales, and takes `seconds` by the runtime's clock. Sales go on meanwhile."""
    clock, sold = SkippingClock(), threading.Semaphore(0)

    class Slow:
        is_warm = False  # It blocks, so it must run on a thread.

        def __init__(self, real):
            self._real, self.size_bytes = real, real.size_bytes

        def run(self, stdin, budget, world):
            if b'"sales"' in stdin:
                while sold.acquire(blocking=False):
                    pass
                # The second sale began during this run. Under locks none comes.
                _ = sold.acquire(timeout=0.3) and sold.acquire(timeout=0.3)
                clock.skipped += min(seconds, budget.seconds)
                if seconds > budget.seconds:
                    return Run(b"", b"", 0, 0, CallFailed("timeout", "Too slow."))
            return self._real.run(stdin, budget, world)

    class SlowSandbox(Sandbox):
        def compile(self, *arguments, **named):
            return Slow(super().compile(*arguments, **named))

    async def sell(shop):
        for number in range(5000):
            await shop.records.put("sales", str(number), {})
            sold.release()
            await trio.sleep(0.01)

    count = {"kind": "query", "as": "sales", "datastore": "sales", "limit": 1, "count": True}
    async with (
        open_in(url, clock=clock, timers=QUICK, sandbox=SlowSandbox) as runtime,
        trio.open_nursery() as nursery,
    ):
        shop = await runtime.workspace()
        await shop.datastores.create("sales")
        await furnish(shop, reads=[TALLY, count])
        nursery.start_soon(sell, shop)
        yield runtime, shop
        nursery.cancel_scope.cancel()


async def test_a_slow_function_commits_though_its_query_keeps_changing(database_url):
    async with slow_reader_of_busy_data(database_url, 1.3) as (_, shop):
        assert (await shop.call("function__release", counting("called"))).error_code is None
        await hold(shop, schedule("timed", 0))
        await until_listed(shop, lambda timers: not timers)
        assert await tallies(shop) == {"called": 1, "timed": 1}


async def test_one_that_is_too_slow_even_for_that_is_a_counted_and_logged_failure(
    sqlite_url, caplog
):
    async with slow_reader_of_busy_data(sqlite_url, 8) as (runtime, shop):
        await hold(shop, schedule("timed", 0))
        (timer,) = await until_listed(shop, lambda timers: timers[0].attempts)
        assert timer.last_error.startswith("timeout: What this function reads changes")
        failed = ("greenroom_timer_runs_total", {"outcome": "failed"})
        await until(lambda: runtime.metrics.get_sample_value(*failed) == 1)
        assert timer.id in caplog.text and "timeout" in caplog.text


async def test_a_chain_of_timers_rests_once_it_is_long(sqlite_url, clock, caplog):
    clock.at_ms = START
    async with open_in(sqlite_url, clock=clock, timers=QUICK) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("holds")
        again = schedule("page", 0, function="again", arguments={})
        module = guests.answering({"result": {}, "operations": [again]})
        fields = {"runs_as": "backend", "schedules": ["again"], "writes": ["holds"]}
        await register(shop, "again", module, **fields, internal=True)
        await shop.call("function__again")

        async def runs_until_it_rests():
            now = clock.at_ms
            with trio.fail_after(120):
                while (await listed(shop))[0].at <= now:
                    await trio.sleep(0.05)
            assert (await listed(shop))[0].at == now + REST_MS
            runs = sum(day.count for day in (await shop.usage.summary()).data) - 1
            clock.at_ms += REST_MS
            return runs

        assert [await runs_until_it_rests() for _ in range(2)] == [1000, 1100]
        await until(lambda: runtime.metrics.get_sample_value("greenroom_timer_rests_total") >= 2)
        assert "'again'" in caplog.text and "1000 timers" in caplog.text


def test_paging_rests_little_and_an_endless_chain_before_every_run():
    assert sum(map(must_rest, range(100_000 // 50))) == 10
    assert all(map(must_rest, range(10_000, 10_100)))
