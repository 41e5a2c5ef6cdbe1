"""Crons, and the author's tools for timers."""

import re
from datetime import datetime

import pytest

from greenroom.runtime.ids import DAY_MS
from greenroom.testing import open_scratch
from tests.support import guests
from tests.support.checkouts import keys_in, register
from tests.support.commands import command
from tests.support.databases import sql
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.timers import QUICK, START, listed, move, new_version, settled

pytestmark = pytest.mark.environment(timers=QUICK)

HOUR = 3_600_000
TICK = [
    {"op": "counter", "datastore": "ticks", "counter": "n"},
    {"op": "put", "datastore": "ticks", "key_from": {"operation": 0}, "data": {}},
]
TICKING = guests.answering({"result": {}, "operations": TICK})
CRON = {"internal": True, "writes": ["ticks"], "cron": "0 * * * *"}


def millis(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


async def ticking(shop, **fields):
    await shop.datastores.create("ticks")
    return await register(shop, "tick", TICKING, **CRON | fields)


async def ticks(shop):
    return len(await keys_in(shop, "ticks"))


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # Oslo skips from 02:00 to 03:00 on 28 March 2027, and goes back to 02:00 on 31 October.
        ("30 2 * * *", "03-27T12:00+01", ["03-28T03:00+02", "03-29T02:30+02"]),
        ("*/20 2 * * *", "03-27T12:00+01", ["03-28T03:00+02", "03-29T02:00+02"]),
        ("30 2 * * *", "10-30T12:00+02", ["10-31T02:30+02", "11-01T02:30+01"]),
        ("*/30 2 * * *", "10-31T02:10+02", ["10-31T02:30+02", "11-01T02:00+01"]),
        ("30 2 * * *", "10-31T02:10+01", ["11-01T02:30+01"]),
        ("30 * * * *", "10-31T02:00+02", ["10-31T02:30+02", "10-31T02:30+01", "10-31T03:30+01"]),
        ("30 * * * *", "03-28T01:00+01", ["03-28T01:30+01", "03-28T03:30+02"]),
    ],
)
async def test_daylight_saving(local_shop, clock, cron, start, expected):
    clock.at_ms = millis(f"2027-{start}:00")
    await ticking(local_shop, cron=cron, time_zone="Europe/Oslo")
    for moment in expected:
        (tick,) = await listed(local_shop)
        assert tick.at == millis(f"2027-{moment}:00")
        await move(local_shop, clock, tick.at)
    assert await ticks(local_shop) == len(expected)


async def test_two_servers_tick_once_and_downtime_makes_one(database_url, environment, clock):
    clock.at_ms = START
    async with open_in(database_url, **environment) as one, open_in(database_url, **environment):
        await ticking(shop := await one.workspace())
        await register(shop, "pure", guests.answering({}), internal=True, cron="0 * * * *")
        for hour in range(1, 9):
            await move(shop, clock, START + hour * HOUR)
        assert await ticks(shop) == 8
        assert len((await shop.audit.list(event="function.called")).data) == 16
    clock.at_ms += DAY_MS + 5
    async with open_in(database_url, **environment) as runtime:
        tick, _ = await settled(shop := await runtime.workspace(), clock.at_ms)
        assert await ticks(shop) == 9
        assert (tick.at, tick.datastore, tick.key, tick.arguments) == (
            START + 33 * HOUR,
            None,
            None,
            {},
        )


async def test_it_ticks_only_while_its_version_is_live_and_enabled(shop, clock):
    clock.at_ms = START
    function = await ticking(shop)
    (first,) = await listed(shop)
    with refused("in_use"):
        await shop.schedules.delete(first.id)
    await new_version(shop, function, TICKING, **CRON, description="Reworded.")
    await new_version(shop, function, TICKING, **CRON | {"cron": "5 * * * *"}, activate=False)
    assert await listed(shop) == [first]
    await shop.functions.update(function.id, live_version=3)
    assert [each.at for each in await listed(shop)] == [START + 300_000]
    await shop.functions.update(function.id, enabled=False)
    assert await move(shop, clock, START + HOUR) == []
    await shop.functions.update(function.id, enabled=True)
    assert [each.at for each in await listed(shop)] == [START + HOUR + 300_000]
    await new_version(shop, function, TICKING, **CRON | {"cron": None})
    assert await listed(shop) == []
    await shop.functions.update(function.id, live_version=1)
    await shop.functions.delete(function.id)
    assert await listed(shop) == [] and await ticks(shop) == 0


async def test_a_retry_does_not_write_the_next_tick(shop, clock, database_url):
    """Without the function's lock, it could bring back a tick that is just being removed."""
    clock.at_ms = START
    await ticking(shop)
    (tick,), before = await listed(shop), sql(database_url, "SELECT * FROM schedules")
    assert await shop.schedules.retry(tick.id) == tick
    assert sql(database_url, "SELECT * FROM schedules") == before


async def test_a_failed_tick_is_retried_and_holds_up_no_other(shop, clock):
    clock.at_ms = START
    function = await register(shop, "tick", TICKING, **CRON)  # Its datastore is missing.
    retry, tick = await move(shop, clock, START + HOUR)
    assert (retry.attempts, retry.at, tick.at) == (1, START + HOUR + 10_000, START + 2 * HOUR)
    await shop.datastores.create("ticks")
    assert await move(shop, clock, retry.at) == [tick]
    assert await ticks(shop) == 1 and function.cron == CRON["cron"]


async def test_a_cron_that_cannot_run_is_refused(local_shop):
    for fields, saying in [
        ({"internal": False}, "needs an internal version"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "@daily"}, "five fields"),
        ({"cron": "60 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */30 2 1#2"}, "never comes"),
        ({"cron": "0 0 L,1/2 * 1"}, None),
        ({"parameters": {"type": "object", "required": ["day"]}}, "no arguments"),
    ]:
        version = {"description": "-", "parameters": {"type": "object"}} | CRON | fields
        if saying is None:
            await local_shop.functions.create("fine", module=TICKING, **version)
            continue
        with refused("validation_error", saying=saying):
            await local_shop.functions.create("tick", module=TICKING, **version)


MANIFEST = """
name = "remind"
description = "Reminds three times, a minute apart, and again every night."
source = "main.js"
internal = true
runs_as = "backend"
schedules = ["remind"]
cron = "0 3 * * *"
writes = ["reminders"]
context = ["now"]
parameters = { type = "object" }
"""
REMIND = """
export default function run(call) {
  const left = call.arguments.left ?? 0;
  call.put("reminders", String(call.context.now), { left });
  if (left) call.schedule("reminders", "next", "remind", { left: left - 1 }, { after_ms: 60000 });
  else call.unschedule("reminders", "other");
  return {};
}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "function.toml").write_text(MANIFEST)
    (tmp_path / "main.js").write_text(REMIND)
    return tmp_path


async def test_a_scratch_runs_each_timer_at_its_own_moment(project):
    async with open_scratch(project) as scratch:

        async def times(*left):
            return [
                int(at)
                for at, data in (await scratch.records("reminders")).items()
                if data["left"] in left
            ]

        await scratch.admin.call("function__remind", {"left": 3})
        await scratch.advance(30)
        assert len(await times(1, 2, 3)) == 1
        await scratch.advance(150)
        first, *later = await times(1, 2, 3)
        assert later == [first + 60_000, first + 120_000] and first + 180_000 in await times(0)
        await scratch.advance(3 * 86_400)
        nights = [at for at in await times(0) if at > first + 180_000]
        assert [at % DAY_MS for at in nights] == [3 * HOUR] * 3


def test_greenroom_run_shows_what_would_be_scheduled(project):
    scheduled = command("run", project, '{"left": 2}').output
    assert re.search(r'schedule reminders/next = remind {"left":1} at 2[\d: -]+ UTC', scheduled)
    assert "unschedule reminders/other" in command("run", project, "{}").output
