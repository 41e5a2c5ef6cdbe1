"""The task that removes events once they are older than the limit `event_days`."""

import logging

import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import DAY_MS
from greenroom.storage.effects.expiry import expire_events
from greenroom.storage.engine.database import Database

log = logging.getLogger("greenroom.housekeeping")


async def keep_expiring(database: Database, clock: Clock, tuning: SweepTuning, days: int) -> None:
    while True:
        await trio.sleep(tuning.seconds)
        try:
            await expire_events(database, clock.now_ms() - days * DAY_MS, tuning.rows)
        except GreenroomError as error:
            log.warning("Expired events were not removed: %s", error)
