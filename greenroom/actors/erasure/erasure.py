"""Erasing a person: their rows, and then what this process holds in memory."""

from contextlib import suppress
from dataclasses import dataclass

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.engine.dispatcher import Dispatcher
from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.runtime.access.accounts import Erased
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.cleanups import Cleanup
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.steps import Steps, first_rows
from greenroom.storage.erasure.erasure import Erasure, begin_erasure, first_locks


@dataclass(frozen=True)
class Eraser:
    database: Database
    step_rows: int
    credentials: Credentials
    dispatcher: Dispatcher
    knowledge: Knowledge

    async def erase(self, admin: Caller, person: str) -> Erased:
        """A caller who stops waiting has not stopped it: a `Cleaner` takes it up."""
        async with self.credentials.revoking(first_locks(admin.workspace_id)) as transaction:
            begun = await begin_erasure(transaction, admin, person, first_rows(self.step_rows))
        if isinstance(begun, Erased):
            await self._forget(admin.workspace_id, person)
            return begun
        try:
            return await self.finish(begun)
        except GreenroomError as error:  # Its own code would say that nothing was written.
            message = "The erasure has begun, and will be finished. Repeat the request to be sure."
            raise GreenroomError("outcome_unknown", message) from error

    async def finish(self, cleanup: Cleanup) -> Erased:
        erased = await Erasure(cleanup).finish(Steps(self.database, self.step_rows))
        await self._forget(cleanup.workspace_id, cleanup.name)
        return erased

    async def _forget(self, workspace_id: str, person: str) -> None:
        self.dispatcher.forget_results(workspace_id, person)
        with suppress(GreenroomError):  # It is erased, and the index catches up before any search.
            await self.knowledge.search.forget(workspace_id)
