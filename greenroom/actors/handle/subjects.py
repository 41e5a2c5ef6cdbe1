"""Persons: their tokens, and their erasure."""

from typing import Annotated

from msgspec.structs import asdict
from pydantic import Field

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import (
    TOKEN_PREFIX,
    Erased,
    SubjectToken,
    hash_of,
    new_secret,
)
from greenroom.runtime.access.callers import UNBOUND, Needs
from greenroom.runtime.fields import Identifier
from greenroom.runtime.ids import now_ms, now_us
from greenroom.storage.access.accounts import KEYS, issue_time_us
from greenroom.storage.engine import locks
from greenroom.storage.engine.statements import Statements
from greenroom.storage.knowledge.memories import erase_memories

SQL = Statements("erasure/erasure")


class Subjects(Service):
    @operation(UNBOUND)
    async def create_token(
        self, subject: Identifier, *, expires_in: Annotated[int, Field(ge=1, le=86_400)] = 900
    ) -> SubjectToken:
        """Makes a bearer token that acts for one person, with this key's verbs and policy."""
        expires_at = now_ms() + 1000 * expires_in
        token = SubjectToken(
            new_secret(TOKEN_PREFIX), min(expires_at, self._caller.expires_at or expires_at)
        )
        shared = {locks.persons(self._workspace_id): False}
        async with self._core.database.transaction(shared) as transaction:
            await transaction.execute(
                KEYS.insert_token(
                    workspace_id=self._workspace_id,
                    person=subject,
                    secret_hash=hash_of(token.token),
                    parent_id=self._caller.key_id,
                    issued_at_us=await issue_time_us(transaction, self._caller, subject),
                    expires_at=token.expires_at,
                )
            )
        return token

    @operation(Needs("admin"))
    async def erase(self, id: Identifier) -> Erased:
        """Erases all that is a person's own, and revokes their tokens and keys."""
        fingerprint = self._caller.fingerprint(id.encode())
        names = (locks.persons(self._workspace_id), locks.knowledge(self._workspace_id))
        async with self._revoking(dict.fromkeys(names, True)) as transaction:
            where = {"workspace_id": self._workspace_id, "person": id, "now": now_ms()}
            removed = {
                kind: await transaction.rows(getattr(SQL, kind).picking(where))
                for kind in ("records", "idempotent_answers", "tokens", "keys")
            }
            for (key_id,) in removed["keys"]:
                await transaction.execute(self._audit("key.revoked", {"key_id": key_id}))
            erased = Erased(
                **{kind: len(rows) for kind, rows in removed.items()},
                **await erase_memories(transaction, self._workspace_id, id),
            )
            await transaction.execute(
                # The mark stops work that was accepted earlier and has yet to commit.
                SQL.mark.picking(where, person_fingerprint=fingerprint, erased_at_us=now_us()),
                self._audit(
                    "subject.erased", {"subject_fingerprint": fingerprint} | asdict(erased)
                ),
            )
        self._core.dispatcher.forget_results(self._workspace_id, id)
        await self._core.knowledge.search.forget(self._workspace_id)
        return erased
