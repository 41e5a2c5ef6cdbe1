"""From a URL to a migrated database."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from greenroom.runtime.errors import invalid
from greenroom.storage.engine.database import REPORT_SECONDS, Database, Driver
from greenroom.storage.engine.migrating import migrate
from greenroom.storage.engine.sqlite import SqliteDriver, SqliteSettings
from greenroom.storage.engine.waiting import Threads, background


@dataclass(frozen=True)
class StorageEnvironment:
    """Where a test puts storage that is slow, watched or failing."""

    around_driver: Callable[[Driver], Driver] = lambda driver: driver
    sqlite: SqliteSettings = field(default_factory=SqliteSettings)
    report_seconds: float = REPORT_SECONDS


@asynccontextmanager
async def open_database(
    url: str,
    environment: StorageEnvironment | None = None,
    threads: Callable[..., Threads] = Threads,
) -> AsyncIterator[Database]:
    environment = environment or StorageEnvironment()
    async with AsyncExitStack() as stack:
        database = Database(
            environment.around_driver(await open_driver(url, environment, threads, stack)),
            environment.report_seconds,
        )
        stack.push_async_callback(database.close)
        await migrate(database)
        yield database


def require_existing(url: str) -> None:
    """For commands that only make sense on earlier data, where a slip would make an empty file."""
    path = url.removeprefix("sqlite:///")
    if path != url and not Path(path).exists():
        raise invalid("database", f"There is no database {Path(path).absolute()}. See --database.")


async def open_driver(
    url: str,
    environment: StorageEnvironment,
    threads: Callable[..., Threads],
    stack: AsyncExitStack,
) -> Driver:
    if url.startswith(("postgresql://", "postgres://")):
        # Imported here, so that users of SQLite do not pay for asyncpg.
        from greenroom.storage.engine.asyncio_bridge import AsyncioBridge
        from greenroom.storage.engine.postgres.driver import PostgresDriver
        from greenroom.storage.engine.postgres.url import read_url

        nursery = await stack.enter_async_context(background())
        bridge = AsyncioBridge()
        nursery.start_soon(bridge.serve)
        return PostgresDriver(await bridge.run(asyncio.to_thread(read_url, url)), bridge)
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise invalid(
            "database",
            "The database must be sqlite:///relative.db, sqlite:////absolute.db or "
            "postgresql://user:password@host/name.",
        )
    workers = await stack.enter_async_context(aclosing(threads("SQLite", 9)))  # One a connection.
    file = Path(path).absolute()  # noqa: ASYNC240  (it touches no file)
    return SqliteDriver(file, workers, environment.sqlite)
