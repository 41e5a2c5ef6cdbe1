"""When each key was last used. Requests note it in memory, and never wait for it to be saved."""

from contextlib import suppress

import trio

from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.access.accounts import KEYS as SQL
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database

SAVE_SECONDS = 10
LAST_SAVE_SECONDS = 1  # All that it may add to a shutdown.
MOST_UNSAVED = 10_000  # A key beyond these is noted when it is used after the next save.


class KeyUses:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._unsaved: dict[str, int] = {}

    def note(self, key_id: str) -> None:
        if len(self._unsaved) < MOST_UNSAVED:
            self._unsaved[key_id] = self._clock.now_ms()

    async def run(self) -> None:
        try:
            while True:
                await trio.sleep(SAVE_SECONDS)
                await self.save()
        finally:
            with trio.move_on_after(LAST_SAVE_SECONDS, shield=True):
                await self.save()

    async def save(self) -> None:
        """What cannot be saved now stays for the next time."""
        if not (uses := list(self._unsaved.items())):
            return
        with suppress(GreenroomError):
            async with self._database.transaction({locks.KEY_USES: True}) as transaction:
                await transaction.execute(SQL.note_uses(rows=uses))
            self._unsaved = dict(self._unsaved.items() - uses)
