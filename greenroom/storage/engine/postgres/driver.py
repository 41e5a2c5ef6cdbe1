"""The PostgreSQL driver.

Named locks are advisory locks, which are granted in order of arrival, can stand for something
that does not exist yet, and write nothing. Transactions read at READ COMMITTED, so each statement
after the locks sees all that their earlier holders committed.
"""

import logging
import math
import re
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg
import trio

from greenroom.runtime.errors import GreenroomError, invalid, outcome_unknown, unavailable
from greenroom.storage.engine.asyncio_bridge import AsyncioBridge
from greenroom.storage.engine.database import PATIENCE_SECONDS, Collision, Locks, Row
from greenroom.storage.engine.postgres.sql import bind, bind_call, lock_numbers, stored_function
from greenroom.storage.engine.statements import Query, Routine, RoutineCall, migration_for

log = logging.getLogger("greenroom.storage")

T = TypeVar("T")

_SILENCE_SECONDS = 60  # A server that says nothing for this long counts as gone.
_SETTINGS = {
    "application_name": "greenroom",
    "default_transaction_isolation": "read committed",
    "lock_timeout": f"{PATIENCE_SECONDS}s",
    # Every statement is written for an index. Without these, a plan prepared while a workspace
    # was small goes on scanning all of it once it is large.
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_BUGS = (asyncpg.SyntaxOrAccessError, asyncpg.DataError, asyncpg.IntegrityConstraintViolationError)


class _Unanswered(GreenroomError):
    """The statement may have run. That wrote nothing, unless it was a commit."""

    def __init__(self, cause: str) -> None:
        error = unavailable(cause)
        super().__init__(error.code, error.message, retry_after=error.retry_after)


class PostgresDriver:
    readers = 4
    writers = 8

    def __init__(self, url: str, bridge: AsyncioBridge) -> None:
        self._url = url
        self._bridge = bridge
        self._has_connected = False

    async def connect(self) -> "PostgresConnection":
        connecting = asyncpg.connect(self._url, timeout=5, server_settings=_SETTINGS)
        try:
            with trio.CancelScope(shield=True):  # A connection that nobody takes would stay open.
                connection = PostgresConnection(await self._bridge.run(connecting), self._bridge)
                await connection.require_durable_commits()
        except ValueError:
            raise invalid("database", "The PostgreSQL URL is malformed.") from None
        except _FAILURES as error:
            cause = str(error).rstrip(".") or "no answer in time"
            if not self._has_connected:  # The operator is listening, and not yet any caller.
                raise unavailable(f"PostgreSQL cannot be reached: {cause}.") from None
            log.warning("PostgreSQL cannot be reached: %s", cause)  # It names a host and a user.
            raise unavailable("PostgreSQL cannot be reached.") from None
        self._has_connected = True
        if connection.encoding != "UTF8":
            await connection.close()
            raise invalid("database", "The PostgreSQL database must have the encoding UTF8.")
        return connection


class PostgresConnection:
    def __init__(self, connection: "asyncpg.Connection[Any]", bridge: AsyncioBridge) -> None:
        self._connection = connection
        self._bridge = bridge
        self._statement_seconds: float | None = None
        self.encoding: str = connection.get_settings().server_encoding

    @property
    def usable(self) -> bool:
        return not self._connection.is_closed()

    async def require_durable_commits(self) -> None:
        """Only `off` is overridden: a stricter setting, for replicas, stays."""
        await self._run(
            self._connection.execute,
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'",
        )

    async def begin(self, locks: Locks, idle_seconds: int) -> None:
        taking = ", ".join(
            f"pg_advisory_xact_lock{'' if exclusive else '_shared'}({number})"
            for number, exclusive in lock_numbers(locks)
        )
        await self._run(
            self._connection.execute,
            f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s';"
            # For a process that freezes while rows are being sent to it, and so is never idle.
            f"SET LOCAL tcp_user_timeout = '{idle_seconds}s'; SELECT {taking}",
        )

    async def begin_snapshot(self) -> None:
        await self._run(
            self._connection.execute,
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
            "SET LOCAL idle_in_transaction_session_timeout = '5min'",
        )

    async def fetch(self, query: Query) -> Sequence[Row]:
        text, arguments = bind([query])
        rows: Sequence[Row] = await self._run(self._connection.fetch, text, *arguments)
        return rows

    async def fetch_within(self, query: Query, seconds: float) -> Sequence[Row]:
        """The settings stay, so this is for a connection that serves nothing else."""
        if seconds != self._statement_seconds:
            await self._run(
                self._connection.execute,
                f"SET statement_timeout = {math.ceil(seconds * 1000)};"
                "SET max_parallel_workers_per_gather = 0",  # One core is a report's share.
            )
            self._statement_seconds = seconds
        return await self.fetch(query)

    async def execute(self, queries: Sequence[Query]) -> None:
        text, arguments = bind(queries)
        await self._run(self._connection.fetch, text, *arguments)

    async def run(self, call: RoutineCall) -> int:
        return await self._call({}, call)

    async def commit_alone(self, locks: Locks, call: RoutineCall) -> int:
        try:
            return await self._call(locks, call)
        except _Unanswered:
            raise outcome_unknown("PostgreSQL did not confirm the commit.") from None

    async def _call(self, locks: Locks, call: RoutineCall) -> int:
        text, arguments = bind_call(locks, call)
        verdict: int = await self._run(self._connection.fetchval, text, *arguments)
        return verdict

    async def has(self, routine: Routine) -> bool:
        exists = "SELECT to_regproc($1) IS NOT NULL"
        name = stored_function(routine).name
        return bool(await self._run(self._connection.fetchval, exists, name))

    async def install(self, routine: Routine) -> None:
        await self._run(self._connection.execute, stored_function(routine).definition)

    async def define(self, schema: str) -> None:
        schema = migration_for("postgres", schema)
        # Text sorts by code point, as in SQLite, whatever the database's locale.
        schema = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', schema)
        schema = re.sub(r"\bBLOB\b", "BYTEA", schema).replace(" WITHOUT ROWID", "")
        await self._run(self._connection.execute, schema)

    async def tables(self) -> set[str]:
        names = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in await self._run(self._connection.fetch, names)}

    async def commit(self) -> None:
        if not self.usable:
            raise unavailable("The connection to PostgreSQL was lost.")
        try:
            await self._run(self._connection.execute, "COMMIT")
        except GreenroomError:
            raise outcome_unknown("PostgreSQL did not confirm the commit.") from None

    async def rollback(self) -> None:
        if self.usable:
            try:
                await self._run(self._connection.execute, "ROLLBACK")
            except GreenroomError:
                await self.close()

    async def close(self) -> None:
        with trio.CancelScope(shield=True), suppress(*_FAILURES):
            await self._bridge.run(self._connection.close(timeout=1))

    async def _run(self, method: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        with trio.move_on_after(_SILENCE_SECONDS):
            try:
                return await self._bridge.run(self._hanging_up_if_cancelled(method, arguments))
            except asyncpg.UniqueViolationError:
                raise Collision from None
            except _BUGS as error:
                # Without the error's detail, which can quote a row.
                raise RuntimeError(f"PostgreSQL refused a statement: {error.args[0]}") from None
            except asyncpg.LockNotAvailableError:
                raise unavailable("The data stayed locked by another process.") from None
            except asyncpg.PostgresError as error:
                failure = unavailable if _is_rolled_back(error) else _Unanswered
                raise failure(f"PostgreSQL failed: {error.args[0]}.") from None
            except _FAILURES:
                raise _Unanswered("The connection to PostgreSQL was lost.") from None
        raise _Unanswered("PostgreSQL stopped answering.")

    async def _hanging_up_if_cancelled(
        self, method: Callable[..., Coroutine[Any, Any, T]], arguments: Sequence[Any]
    ) -> T:
        """Hanging up rolls back, and needs no answer from a server that may be gone."""
        try:
            return await method(*arguments)
        except asyncpg.PostgresError:
            raise
        except BaseException:
            self._connection.terminate()
            raise


def _is_rolled_back(error: asyncpg.PostgresError) -> bool:
    """A FATAL, or a pooler's report of a broken connection, can come after the commit."""
    is_of_connection = isinstance(error, asyncpg.PostgresConnectionError)
    return error.as_dict().get("severity_en") == "ERROR" and not is_of_connection
