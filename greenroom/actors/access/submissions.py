"""Which forms have been sent, as all processes on the database see it.

A claim is committed before the form's work begins, and its answer afterwards. So a process that
dies in between leaves a form that is never carried out again, and never one that is done twice.
"""

from dataclasses import dataclass

import trio

from greenroom.runtime.access.accounts import LOGIN_MS
from greenroom.runtime.clock import Clock
from greenroom.storage.engine.database import PATIENCE_SECONDS, Database
from greenroom.storage.engine.statements import Statements

SQL = Statements("access/submissions")

POLL_SECONDS = 0.05
UNKNOWN = "unknown"  # The answer to a form that may or may not have been carried out.
_PENDING = "pending"


@dataclass(frozen=True)
class Submissions:
    database: Database
    clock: Clock

    async def claim(self, id: str) -> str | None:
        """None if the caller is now to do the work, or else the answer of whoever was first."""
        deadline = trio.current_time() + PATIENCE_SECONDS
        while trio.current_time() < deadline:
            answer: str | None = await self.database.value(SQL.answer(id=id))
            if answer is None and await self._insert(id):
                return None
            if answer not in (None, _PENDING):
                return answer
            await trio.sleep(POLL_SECONDS)
        return UNKNOWN

    async def settle(self, id: str, answer: str) -> None:
        async with self.database.transaction() as transaction:
            await transaction.execute(SQL.settle(id=id, answer=answer))

    async def release(self, id: str) -> None:
        """For a form that was refused, and may be sent again."""
        async with self.database.transaction() as transaction:
            await transaction.execute(SQL.release(id=id))

    async def _insert(self, id: str) -> bool:
        expires_at = self.clock.now_ms() + LOGIN_MS  # No form outlives the login that it is from.
        async with self.database.transaction() as transaction:
            claim = SQL.claim(id=id, answer=_PENDING, expires_at=expires_at)
            return bool(await transaction.rows(claim))
