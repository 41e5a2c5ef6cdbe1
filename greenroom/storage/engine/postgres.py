"""The PostgreSQL driver.

Named locks are advisory locks, which are granted in order of arrival, can stand for something
that does not exist yet, and write nothing. Transactions read at READ COMMITTED, so each statement
after the locks sees all that their earlier holders committed.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import asyncpg
import trio

from greenroom.runtime.errors import GreenroomError, invalid, outcome_unknown, unavailable
from greenroom.storage.engine.asyncio_bridge import AsyncioBridge
from greenroom.storage.engine.database import PATIENCE_SECONDS, Collision, Locks, Row
from greenroom.storage.engine.statements import Column, Query, Statement

log = logging.getLogger("greenroom.storage")

T = TypeVar("T")

_SILENCE_SECONDS = 60  # A server that says nothing for this long counts as gone.
_SETTINGS = {
    "application_name": "greenroom",
    "default_transaction_isolation": "read committed",
    "lock_timeout": f"{PATIENCE_SECONDS}s",
    # A frozen process must not keep its locks.
    "idle_in_transaction_session_timeout": f"{3 * PATIENCE_SECONDS}s",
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

    async def begin(self, locks: Locks) -> None:
        # All at once and in one order, so that no two transactions can wait for each other.
        taking = ", ".join(
            f"pg_advisory_xact_lock{'' if exclusive else '_shared'}({number})"
            for number, exclusive in sorted((_lock_number(name), locks[name]) for name in locks)
        )
        await self._run(self._connection.execute, f"BEGIN; SELECT {taking}")

    async def begin_snapshot(self) -> None:
        await self._run(
            self._connection.execute,
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
            "SET LOCAL idle_in_transaction_session_timeout = '5min'",
        )

    async def fetch(self, query: Query) -> Sequence[Row]:
        text, arguments = _bind([query])
        rows: Sequence[Row] = await self._run(self._connection.fetch, text, *arguments)
        return rows

    async def execute(self, queries: Sequence[Query]) -> None:
        text, arguments = _bind(queries)
        await self._run(self._connection.fetch, text, *arguments)

    async def define(self, schema: str) -> None:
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
                raise unavailable(f"PostgreSQL failed: {error.args[0]}.") from None
            except _FAILURES:
                raise unavailable("The connection to PostgreSQL was lost.") from None
        raise unavailable("PostgreSQL stopped answering.")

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


@lru_cache(maxsize=4096)
def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def _bind(queries: Sequence[Query]) -> tuple[str, list[Any]]:
    text, slots = _render(tuple((query.statement, query.absent) for query in queries))
    return text, [queries[index].bound(name) for index, name in slots]


@lru_cache(maxsize=1024)
def _render(
    statements: tuple[tuple[Statement, frozenset[str]], ...],
) -> tuple[str, list[tuple[int, str]]]:
    """One statement that does the work of all, and whose value each of its parameters takes."""
    numbers: dict[tuple[int, str], int] = {}
    texts: list[str] = []

    def parameter(name: str) -> str:
        return f"${numbers.setdefault((len(texts), name), len(numbers) + 1)}"

    def rows(name: str, columns: list[Column]) -> str:
        picks = ", ".join(
            f"(value ->> {index})::{sql_type} AS {column}"
            for index, (column, sql_type) in enumerate(columns)
        )
        return f"(SELECT {picks} FROM jsonb_array_elements({parameter(name)}))"

    for statement, absent in statements:
        texts.append(statement.render(absent, parameter, rows))
    steps = ", ".join(f"step{index} AS ({text})" for index, text in enumerate(texts))
    return texts[0] if len(texts) == 1 else f"WITH {steps} SELECT", list(numbers)
