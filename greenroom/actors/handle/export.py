"""Exporting a workspace. Importing is the operator's alone, since a file can hold approvals."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from greenroom.actors.export.transfer import Write, open_export
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.export.permission import require_sees_everything
from greenroom.runtime.knowledge.memories import is_owner
from greenroom.storage.export.writing import Send


class Export(Service):
    @operation(Needs("admin", unbound=True))
    async def authorize(self) -> None:
        """An export of the workspace needs an admin key with the default verbs and no policy."""
        require_sees_everything(self._caller)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Write]:
        """`write` in two steps, for a route that must know of a refusal before it answers."""
        await self.authorize()
        everything = is_owner(self._caller)
        async with open_export(self._core, self._caller, everything=everything) as write:
            yield write

    async def write(self, send: Send) -> None:
        """Sends the workspace as JSON Lines. Only the owner gets text that keys are not served."""
        async with self.opened() as write:
            await write(send)
