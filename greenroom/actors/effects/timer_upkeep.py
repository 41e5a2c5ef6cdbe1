"""Periodic work on schedules that no timer waits for."""

import logging
from contextlib import suppress

import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.actors.transactions.resources import WaveResources
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import DAY_MS
from greenroom.storage.effects.schedules import SQL
from greenroom.storage.engine.steps import Steps
from greenroom.storage.transactions.schedules import remove_failed

log = logging.getLogger("greenroom.timers")

SAMPLE_SECONDS = 2
MOST_COUNTED = 100_000  # Of the overdue. Their age says how bad a larger backlog is.


async def sample_timers(resources: WaveResources) -> None:
    metrics = resources.metrics
    while True:
        await trio.sleep(SAMPLE_SECONDS)
        with suppress(GreenroomError):  # /healthz reports a database that is away.
            query = SQL.backlog(now=(now := resources.clock.now_ms()), most=MOST_COUNTED)
            ((pending, overdue, oldest),) = await resources.database.rows(query)
            metrics.timers_pending.set(pending)
            metrics.timers_overdue.set(overdue)
            metrics.timers_overdue_seconds.set((now - oldest) / 1000 if overdue else 0)


async def expire_failed(resources: WaveResources, tuning: SweepTuning) -> None:
    while True:
        await trio.sleep(tuning.seconds)
        before = max(resources.clock.now_ms() - resources.limits.event_days * DAY_MS, 0)
        try:
            await remove_failed(Steps(resources.database, tuning.rows), before)
        except GreenroomError as error:
            log.warning("Failed schedules were not removed: %s", error)
