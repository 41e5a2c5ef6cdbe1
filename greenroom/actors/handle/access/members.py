"""A workspace's members. No key manages them, or it could invite itself and decide approvals."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Unpack

from msgspec.structs import replace

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import Email, hash_of, new_secret
from greenroom.runtime.access.callers import Caller, MemberRole, Needs
from greenroom.runtime.access.members import (
    INVITATION_MS,
    INVITATION_PAGE,
    INVITATION_PREFIX,
    MOST_MEMBERS,
    Groups,
    Invitation,
    Member,
    MemberChanges,
    StoredMember,
)
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ids import new_token
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.access.audit import audit_query
from greenroom.storage.access.members import (
    SQL,
    changing_locks,
    enter,
    require_member,
    revoke_keys_of,
    save_member,
)
from greenroom.storage.effects.webhooks import disable_webhooks_of
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Transaction
from greenroom.storage.paging import paged_rows

OWNER = Needs("any_key", login=True, members=())


class Members(Service):
    @operation(OWNER)
    async def invite(
        self, workspace_id: str, email: Email, role: MemberRole, groups: Groups | None = None
    ) -> Invitation:
        """Makes a link that works once, for a week. It replaces an earlier one for this address."""
        token, now = new_secret(INVITATION_PREFIX), self._core.clock.now_ms()
        invited = StoredMember(
            workspace_id=workspace_id,
            email=email,
            role=role,
            groups=groups or [],
            stamp=new_token(),
            created_at=now,
            account_id=None,
            token_hash=hash_of(token),
            expires_at=now + INVITATION_MS,
        )
        async with self._changing(workspace_id) as (transaction, owner):
            await transaction.execute(SQL.delete_expired(workspace_id=workspace_id, now=now))
            await _require_room(transaction, owner, email)
            await save_member(transaction, owner, invited, "member.invited")
        return Invitation(invited.public, token, f"{INVITATION_PAGE}?token={token}")

    @operation(OWNER)
    async def list(
        self, workspace_id: str, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Member]:
        """Lists the members and those who are invited, by address."""
        database = self._core.database
        await enter(database, self._caller, workspace_id, OWNER)
        find = partial(SQL.find, workspace_id=workspace_id, now=self._core.clock.now_ms())
        page = await paged_rows(database, find, StoredMember, lambda m: m.email, limit, cursor)
        return Page([member.public for member in page.data], page.next_cursor)

    @operation(OWNER)
    async def update(
        self, workspace_id: str, email: Email, **fields: Unpack[MemberChanges]
    ) -> Member:
        """Changes the fields given.

        When an admin gets another role, their keys are revoked and their webhooks disabled.
        """
        now = self._core.clock.now_ms()
        async with self._changing(workspace_id) as (transaction, owner):
            before = await require_member(transaction, workspace_id, email, now)
            if (member := replace(before, **fields)) != before:
                member = replace(member, stamp=new_token())
                await save_member(transaction, owner, member, "member.updated")
            if member.role != "admin":
                await self._end_rights_of_admin(transaction, owner, before)
        return member.public

    @operation(OWNER)
    async def remove(self, workspace_id: str, email: Email) -> None:
        """Removes a member, or withdraws an invitation.

        The keys that they made are revoked, and the webhooks whose URL they set are disabled.
        """
        now = self._core.clock.now_ms()
        async with self._changing(workspace_id) as (transaction, owner):
            member = await require_member(transaction, workspace_id, email, now)
            await transaction.execute(
                SQL.delete(workspace_id=workspace_id, email=email),
                audit_query(owner, "member.removed", {"email": email}),
            )
            await self._end_rights_of_admin(transaction, owner, member)

    async def _end_rights_of_admin(
        self, transaction: Transaction, owner: Caller, member: StoredMember
    ) -> None:
        """`member` is as they were before the change."""
        await revoke_keys_of(transaction, owner, member.email)
        if member.role == "admin" and member.account_id:
            await disable_webhooks_of(transaction, owner, member, self._core.clock.now_ms())

    @asynccontextmanager
    async def _changing(self, workspace_id: str) -> AsyncIterator[tuple[Transaction, Caller]]:
        owner = await enter(self._core.database, self._caller, workspace_id, OWNER)
        names = {
            **changing_locks(owner.account_id, workspace_id),
            locks.catalog(workspace_id): True,
        }
        async with self._core.credentials.revoking(names) as transaction:
            yield transaction, owner


async def _require_room(transaction: Transaction, owner: Caller, email: str) -> None:
    if email == owner.member:
        raise invalid("email", "This is your own address, and you own the workspace.")
    query = SQL.find(workspace_id=owner.workspace_id, email=email)
    if earlier := await transaction.first(query, StoredMember):
        if earlier.account_id:
            message = "This person is a member already. Change their role or groups instead."
            raise GreenroomError("already_exists", message, field="email")
    elif await transaction.value(SQL.count(workspace_id=owner.workspace_id)) >= MOST_MEMBERS:
        problem = f"A workspace can have {MOST_MEMBERS:,} members and invitations."
        raise invalid(None, f"{problem} Remove one first.")
