"""From a URL to a migrated database."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import now_ms
from greenroom.storage.engine.database import REPORT_SECONDS, Database, Driver, Transaction
from greenroom.storage.engine.sqlite import SqliteDriver, SqliteSettings
from greenroom.storage.engine.statements import Statements
from greenroom.storage.engine.waiting import Threads, background

SQL = Statements("engine/server")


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
            environment.around_driver(await _driver(url, environment, threads, stack)),
            environment.report_seconds,
        )
        stack.push_async_callback(database.close)
        await _migrate(database)
        yield database


def require_existing(url: str) -> None:
    """For commands that only make sense on earlier data, where a slip would make an empty file."""
    path = url.removeprefix("sqlite:///")
    if path != url and not Path(path).exists():
        raise invalid("database", f"There is no database {Path(path).absolute()}. See --database.")


async def _driver(
    url: str,
    environment: StorageEnvironment,
    threads: Callable[..., Threads],
    stack: AsyncExitStack,
) -> Driver:
    if url.startswith(("postgresql://", "postgres://")):
        # Imported here, so that users of SQLite do not pay for asyncpg.
        from greenroom.storage.engine.asyncio_bridge import AsyncioBridge
        from greenroom.storage.engine.postgres.driver import PostgresDriver

        nursery = await stack.enter_async_context(background())
        bridge = AsyncioBridge()
        nursery.start_soon(bridge.serve)
        return PostgresDriver(url, bridge)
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


async def _migrate(database: Database) -> None:
    folder = files("greenroom.storage").joinpath("migrations")
    scripts = sorted(folder.iterdir(), key=lambda script: script.name)
    async with database.snapshot() as snapshot:
        if await _version(snapshot, len(scripts)) == len(scripts):
            return
    async with database.transaction({"migrations": True}) as transaction:
        applied = await _version(transaction, len(scripts))
        for version, script in enumerate(scripts[applied:], applied + 1):
            await transaction.connection.define(script.read_text("utf-8"))
            await transaction.execute(SQL.record_migration(version=version, at=now_ms()))


async def _version(transaction: Transaction, known: int) -> int:
    tables = await transaction.connection.tables()
    if "greenroom_migrations" not in tables:
        if taken := sorted(tables & {"accounts", "audit", "files", "keys", "records", "usage"}):
            raise invalid(
                "database",
                f"The database has another application's table {taken[0]!r}. "
                "Give Greenroom a database of its own.",
            )
        return 0
    version: int = await transaction.value(SQL.schema_version())
    if version > known:
        raise invalid(
            "database",
            f"The database has schema version {version}, from a newer Greenroom; this one knows "
            f"up to {known}. Nothing was changed. Upgrade Greenroom.",
        )
    return version
