"""Signing up and logging in."""

import math

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec import Struct

from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.accounts import (
    LOGIN_PREFIX,
    Account,
    Email,
    Login,
    MasterKey,
    NewPassword,
    Password,
    hash_of,
    new_secret,
)
from greenroom.runtime.access.callers import Caller, Needs
from greenroom.runtime.errors import GreenroomError, forbidden
from greenroom.runtime.ids import new_id, now_ms
from greenroom.storage.access.accounts import ACCOUNTS as SQL
from greenroom.storage.access.accounts import insert_workspace, replace_master_key
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Reader, Transaction

ANYONE = Needs("anonymous")
OWNER = Needs("master", login=True)

LOGIN_MS = 14 * 24 * 60 * 60 * 1000
THROTTLE_MS = 5 * 60 * 1000


class StoredAccount(Struct):
    id: str
    email: str | None
    password_hash: str | None


async def require_new_email(reader: Reader, email: str, advice: str) -> None:
    if await reader.value(SQL.find(email=email)):
        message = f"An account with this e-mail address exists already. {advice}"
        raise GreenroomError("already_exists", message, field="email")


def signup_closed() -> GreenroomError:
    return forbidden("Sign-up is closed. The operator can make an account with `greenroom init`.")


class Accounts(Service):
    @operation(ANYONE)
    async def signup(self, email: Email, password: NewPassword) -> Login:
        """Makes an account with a workspace `default`, and logs in."""
        return await self._signup(email, password, first_only=False)

    @operation(ANYONE)
    async def signup_first(self, email: Email, password: NewPassword) -> Login:
        """As `signup`, but only while there is no account at all."""
        if await self.any_exist():
            raise signup_closed()
        return await self._signup(email, password, first_only=True)

    async def any_exist(self) -> bool:
        return await self._core.database.value(SQL.any()) is not None

    @operation(ANYONE)
    async def login(self, email: Email, password: Password) -> Login:
        """Logs in. Failed logins are throttled."""
        source = hash_of(email)
        await self._count_attempt(source)  # First, so that racing guesses all count.
        account = await self._core.database.first(SQL.find(email=email), StoredAccount)
        stored = account.password_hash if account else None
        if (
            not await self._core.hashers.run(
                _verify, self._core.environment.access.passwords, stored, password
            )
            or account is None
        ):
            raise GreenroomError("unauthenticated", "The e-mail address or the password is wrong.")
        async with self._core.database.transaction() as transaction:
            await transaction.execute(SQL.forgive_attempt(source=source))
            return await _start_login(transaction, Account(account.id, email))

    @operation(Needs("any_key", login=True))
    async def get(self) -> Account:
        """Says who is logged in."""
        found = await self._core.database.first(SQL.find(id=self._caller.account_id), StoredAccount)
        assert found and found.email
        return Account(found.id, found.email)

    @operation(OWNER)
    async def logout(self) -> None:
        """Ends this login."""
        async with self._core.database.transaction() as transaction:
            await transaction.execute(SQL.delete_login(secret_hash=self._caller.secret_hash))

    @operation(OWNER)
    async def create_master_key(self) -> MasterKey:
        """Makes a new master key, which revokes the previous one."""
        async with self._revoking({locks.account(self._caller.account_id): True}) as transaction:
            return MasterKey(await replace_master_key(transaction, self._caller))

    async def _signup(self, email: str, password: str, *, first_only: bool) -> Login:
        password_hash = await self._core.hashers.run(
            self._core.environment.access.passwords.hash, password
        )
        async with self._core.database.transaction({locks.ACCOUNTS: True}) as transaction:
            if first_only and await transaction.value(SQL.any()):
                raise signup_closed()
            await require_new_email(transaction, email, "Log in instead.")
            account = Account(new_id("acct"), email)
            await transaction.execute(
                SQL.put(
                    id=account.account_id,
                    email=email,
                    password_hash=password_hash,
                    is_operator=False,
                    created_at=now_ms(),
                )
            )
            await insert_workspace(transaction, Caller(account.account_id, "master"), "default")
            return await _start_login(transaction, account)

    async def _count_attempt(self, source: str) -> None:
        now = now_ms()
        async with self._core.database.transaction() as transaction:
            counted = SQL.count_attempt(source=source, now=now, expires_at=now + THROTTLE_MS)
            ((attempts, expires_at),) = await transaction.rows(counted)
        if attempts > self._core.environment.access.failed_logins:
            wait = math.ceil((expires_at - now) / 1000)
            message = f"Too many failed logins. Try again in {wait} seconds."
            raise GreenroomError("rate_limited", message, retry_after=wait)


def _verify(passwords: PasswordHasher, password_hash: str | None, password: str) -> bool:
    if password_hash is None:
        passwords.hash(password)  # As slow as for a real account.
        return False
    try:
        return passwords.verify(password_hash, password)
    except VerificationError:
        return False


async def _start_login(transaction: Transaction, account: Account) -> Login:
    login = Login(account, new_secret(LOGIN_PREFIX), now_ms() + LOGIN_MS)
    await transaction.execute(
        SQL.insert_login(
            secret_hash=hash_of(login.secret),
            account_id=account.account_id,
            expires_at=login.expires_at,
        )
    )
    return login
