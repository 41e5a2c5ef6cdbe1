"""Persons: their tokens, and their erasure."""

from typing import Annotated

from pydantic import Field

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import (
    Erased,
    SubjectToken,
    new_token,
)
from greenroom.runtime.access.callers import UNBOUND, Needs
from greenroom.runtime.fields import Identifier
from greenroom.storage.access.accounts import insert_token
from greenroom.storage.engine import locks


class Subjects(Service):
    @operation(UNBOUND)
    async def create_token(
        self, subject: Identifier, *, expires_in: Annotated[int, Field(ge=1, le=86_400)] = 900
    ) -> SubjectToken:
        """Makes a bearer token that acts for one person, with this key's verbs and policy."""
        token = new_token(self._caller, self._core.clock.now_ms(), expires_in)
        shared = {locks.persons(self._workspace_id): False}
        async with self._core.database.transaction(shared) as transaction:
            await insert_token(transaction, self._caller, subject, token)
        return token

    @operation(Needs("admin"))
    async def erase(self, id: Identifier) -> Erased:
        """Erases all that is a person's own, and revokes their tokens and keys."""
        return await self._core.eraser.erase(self._caller, id)
