"""From a secret to a caller, without a round trip once the secret has been seen.

Every revocation raises one serial number in the database, which each process polls. A cached
caller is trusted only while no higher serial is known and the last look is recent, so a revoked
key stops within a second everywhere, also where the database has become unreachable.

A JWT is stored nowhere, so an erasure cannot delete it. The time of its person's last erasure is
cached in the same way instead, and a token from before that time is refused.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from cachetools import LRUCache
from msgspec import Struct

from greenroom.actors.access.issuers import Issuers
from greenroom.actors.access.key_uses import KeyUses
from greenroom.actors.access.public_apps import PublicApps
from greenroom.actors.access.tuning import AccessTuning
from greenroom.actors.poll import Probe
from greenroom.runtime.access.accounts import (
    ADMIN_RIGHTS,
    KEY_PREFIX,
    TOKEN_PREFIX,
    Account,
    Rights,
    StoredWorkspace,
    hash_of,
)
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import BEING_ERASED
from greenroom.runtime.access.members import seat_changed
from greenroom.runtime.access.policy import Policy
from greenroom.runtime.access.tokens import expired, refusal
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.fields import ERASED
from greenroom.storage.access.accounts import ACCOUNTS, erased_at_us
from greenroom.storage.access.accounts import KEYS as SQL
from greenroom.storage.access.members import seat_of
from greenroom.storage.engine.database import Database, Locks, Transaction
from greenroom.storage.engine.statements import Query
from greenroom.storage.engine.waiting import SlotsByKey

POLL_SECONDS = 0.25
CACHED_CALLERS = 10_000  # One that is pushed out costs its next request a query.


class _Credential(Struct):
    rights: Rights | None  # None for a token that the embedding program made.
    key_id: str | None
    account_id: str
    workspace_id: str | None
    fingerprint_key: bytes | None
    issued_at_us: int
    serial: int
    token_person: str | None = None
    token_expires_at: int | None = None


class _Known(NamedTuple):
    caller: Caller
    serial: int
    loaded_at: float


class Credentials:
    def __init__(
        self, database: Database, issuers: Issuers, clock: Clock, tuning: AccessTuning
    ) -> None:
        self.uses = KeyUses(database, clock)
        self.public_apps = PublicApps(database, clock)
        self.on_revocation: list[Callable[[], None]] = []  # Each empties a cache of callers.
        self._clock = clock
        self._tuning = tuning
        self._database = database
        self._issuers = issuers
        self._known: LRUCache[str, _Known] = LRUCache(CACHED_CALLERS)
        self._loading = SlotsByKey(1, "a key check")
        self._serial = 0
        self._asked_at = self._polled_at = -float("inf")

    async def authenticate(self, secret: str) -> Caller:
        if not secret.startswith((KEY_PREFIX, TOKEN_PREFIX)):
            raise _unauthenticated()
        return await self._caller(hash_of(secret))

    async def confirm(self, caller: Caller) -> None:
        """Raises if the credential behind a handle has since been revoked or has expired."""
        if caller.web is not None:
            await self.public_apps.confirm(caller)
        if caller.proof is not None:
            await self._issuers.confirm(caller.proof)
            await self._confirm_times(caller)
        elif caller.secret_hash is None:
            return
        elif not caller.by_login:
            await self._caller(caller.secret_hash)
        else:
            await self.logged_in(caller.secret_hash)
            await self._confirm_seat(caller)

    async def standing(self, workspace_id: str, person: str) -> Caller:
        """A caller without rights. Its `issued_at_us` is the earliest that a JWT may have."""
        name = f"{workspace_id} {person}"  # No hash has a space.
        return self._trusted(name) or await self._load_once(
            name, lambda: self._load_standing(workspace_id, person)
        )

    async def _confirm_times(self, caller: Caller) -> None:
        assert caller.person and caller.issued_at_us and caller.expires_at
        if caller.expires_at <= self._clock.now_ms():
            raise expired()
        standing = await self.standing(caller.workspace_id, caller.person)
        if caller.issued_at_us < (standing.issued_at_us or 0):
            raise _from_before_erasure()

    async def _confirm_seat(self, caller: Caller) -> None:
        """Logins are not cached, so a change to a member holds from its commit in every process."""
        seat = caller.seat
        if seat and await seat_of(self._database, caller.workspace_id, seat.account_id) != seat:
            raise seat_changed()

    async def logged_in(self, secret_hash: str) -> Caller:
        found = ACCOUNTS.find_login(secret_hash=secret_hash, now=self._clock.now_ms())
        if (account := await self._database.first(found, Account)) is None:
            raise GreenroomError("unauthenticated", "You are not logged in.")
        return Caller(
            account.account_id,
            "master",
            secret_hash=secret_hash,
            by_login=True,
            member=account.email,
        )

    @asynccontextmanager
    async def revoking(self, names: Locks) -> AsyncIterator[Transaction]:
        """A transaction that takes credentials away: at once here, and soon in every process."""
        async with self._database.transaction(names) as transaction:
            yield transaction
            serial = await transaction.value(SQL.announce_revocation())
        self._note_revocation(serial)

    def _note_revocation(self, serial: int) -> None:
        if serial > self._serial:
            self._serial = serial
            self._known.clear()
            for forget in self.on_revocation:
                forget()

    def probes(self) -> list[Probe]:
        """While the poll fails, trust runs out, and requests say why."""
        return [Probe(POLL_SECONDS, self._ask_for_serial, self._note_serial)]

    def _ask_for_serial(self, _now: int) -> Query:
        self._asked_at = self._clock.monotonic()
        return SQL.revocation_serial()

    def _note_serial(self, row: Sequence[Any]) -> None:
        self._note_revocation(row[0])
        self._polled_at = self._asked_at  # A slow answer may be as old as its question.

    async def _caller(self, secret_hash: str) -> Caller:
        if (caller := self._trusted(secret_hash)) is None:
            caller = await self._load_once(secret_hash, lambda: self._load(secret_hash))
        if caller.expires_at is not None and caller.expires_at <= self._clock.now_ms():
            raise _unauthenticated()
        if caller.key_id:
            self.uses.note(caller.key_id)
        return caller

    def _trusted(self, name: str) -> Caller | None:
        if (known := self._known.get(name)) is None or known.serial < self._serial:
            return None
        age = self._clock.monotonic() - max(known.loaded_at, self._polled_at)
        return known.caller if age < self._tuning.trust_seconds else None

    async def _load_once(
        self, name: str, load: Callable[[], Awaitable[tuple[Caller, int]]]
    ) -> Caller:
        """`load` also gives the serial of the last revocation that it has taken into account."""
        async with self._loading[name]:
            if (caller := self._trusted(name)) is None:
                started = self._clock.monotonic()
                caller, serial = await load()
                self._known[name] = _Known(caller, serial, started)
        return caller

    async def _load(self, secret_hash: str) -> tuple[Caller, int]:
        for statement in (SQL.authenticate_key, SQL.authenticate_token):
            if found := await self._database.first(statement(secret_hash=secret_hash), _Credential):
                return _as_caller(found, secret_hash), found.serial
        raise _unauthenticated()

    async def _load_standing(self, workspace_id: str, person: str) -> tuple[Caller, int]:
        database = self._database
        # The serial comes first, so that an erasure after the next reads has a higher one.
        serial = await database.value(SQL.revocation_serial())
        found = await database.first(ACCOUNTS.find_workspaces(id=workspace_id), StoredWorkspace)
        if found is None:
            raise _unauthenticated()
        caller = Caller(found.account_id, "anonymous", found.id, found.fingerprint_key, verbs=())
        if (erased_at := await erased_at_us(database, caller, person)) == BEING_ERASED:
            raise _from_before_erasure()  # Not cached, since the erasure's end raises no serial.
        return replace(caller, issued_at_us=erased_at + 1), serial


def _as_caller(credential: _Credential, secret_hash: str) -> Caller:
    rights = credential.rights or ADMIN_RIGHTS
    caller = Caller(
        account_id=credential.account_id,
        role=rights.role,
        workspace_id=credential.workspace_id or "",
        fingerprint_key=credential.fingerprint_key or b"",
        key_id=credential.key_id,
        verbs=tuple(rights.verbs),
        subject=rights.subject,
        reads=rights.reads,
        policy=Policy(rights.policy),
        secret_hash=secret_hash,
    )
    if credential.token_person is not None:
        caller = caller.for_person(credential.token_person)
    if caller.person == ERASED:  # It would see the records of all who have been erased.
        raise _unauthenticated()
    # A token is never made to outlive its parent.
    expires_at = credential.token_expires_at or rights.expires_at
    return replace(caller, issued_at_us=credential.issued_at_us, expires_at=expires_at)


def _from_before_erasure() -> GreenroomError:
    return refusal("is from before its person's erasure. Sign in again in a minute")


def _unauthenticated() -> GreenroomError:
    return GreenroomError(
        "unauthenticated",
        "Send a valid key as `Authorization: Bearer <key>`. "
        "This one is missing, unknown, revoked or expired.",
    )
