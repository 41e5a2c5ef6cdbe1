"""Holds that a timer releases, and payments that race it.

A release adds one to its hold's tally, whatever it finds. A payment unschedules the release, unless
it reads that tally. So every hold must end either paid, or with a tally of exactly one.
"""

import itertools

import trio

from tests.support import guests
from tests.support.checkouts import register
from tests.support.histories.checker import Violation
from tests.support.histories.visitor import insist
from tests.support.timers import SCHEDULER, furnish, listed, schedule, unschedule

LONGEST_SECONDS = 30  # For the last timers to run, once nothing fails any more.


async def set_up_holds(shop):
    await furnish(shop)
    released = {"kind": "record", "as": "released", "datastore": "tallies", "key": "arguments.key"}
    await register(shop, "pay", guests.puppet(), reads=[released], **SCHEDULER)


class Holds:
    def __init__(self, workload):
        self._workload, self._numbers = workload, itertools.count()
        self._paid = {}  # For each hold, whether a payment was told that it had won.

    async def take_a_turn(self):
        random, key = self._workload.random, f"h-{next(self._numbers)}"
        await self._call("hold", key, operations=[schedule(key, random.choice([0, 100]))])
        self._paid[key] = False
        if random.random() < 0.7:
            await trio.sleep(random.uniform(0, 0.4))
            paying = [unschedule(key), {"op": "put", "datastore": "holds", "key": key, "data": {}}]
            answer = await self._call("pay", key, unless="released", operations=paying)
            self._paid[key] = answer["wrote"]

    async def judge(self, shop, audited):
        """`audited` gives the calls' audit entries. Returns how many of them were timers' runs."""
        with trio.move_on_after(LONGEST_SECONDS):
            while await listed(shop):
                await trio.sleep(0.1)
        if left := await listed(shop):
            raise Violation(f"These never ran: {left}")
        for key, has_paid in self._paid.items():
            is_paid = await shop.records.get("holds", key) is not None
            tally = await shop.records.get("tallies", key)
            releases = tally.data["n"] if tally else 0
            if (is_paid, releases) != (has_paid, 0 if has_paid else 1):
                raise Violation(f"{key}: {has_paid=}, {is_paid=}, {releases=}")
            self._workload.tally["paid hold" if has_paid else "released hold"] += 1
        runs = sum("schedule_id" in entry.detail for entry in await audited())
        if runs != self._workload.tally["released hold"]:
            raise Violation(f"{runs} runs of timers are audited, of {self._workload.tally}")
        return runs

    async def _call(self, function, key, **arguments):
        async def send(door):
            tool, once = f"function__{function}", f"{function}-{key}"
            return await door.call(tool, {"key": key, **arguments}, idempotency_key=once)

        call = await insist(self._workload, send)
        assert call.error_code is None, call.text
        self._workload.tally["answered call"] += 1
        return call.result
