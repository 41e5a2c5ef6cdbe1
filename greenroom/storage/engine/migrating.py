"""Which migrations a database lacks, and applying them in one transaction."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import now_ms
from greenroom.storage.engine.database import Database, Transaction
from greenroom.storage.engine.fence import raise_fence
from greenroom.storage.engine.statements import SCHEMA_VERSION, Statements

SQL = Statements("engine/server")

_CREATED = re.compile(
    r"^CREATE (?:TABLE|VIEW|SEQUENCE|FUNCTION|(?:UNIQUE )?INDEX) (\w+)", re.MULTILINE
)


class Migration(NamedTuple):
    version: int
    script: str


async def migrate(database: Database) -> None:
    async with database.snapshot() as snapshot:
        is_ready = not await pending_migrations(snapshot) and await snapshot.connection.is_private()
    await database.claim()
    if is_ready:
        return
    async with database.transaction({"migrations": True}) as transaction:
        pending = await pending_migrations(transaction)
        for version, script in pending:
            await transaction.connection.define(script)
            await transaction.execute(SQL.record_migration(version=version, at=now_ms()))
        if pending:
            await raise_fence(transaction)
        await transaction.connection.make_private()


async def pending_migrations(transaction: Transaction) -> list[Migration]:
    """Raises unless they can be applied."""
    names = await transaction.connection.names()
    is_new = "greenroom_migrations" not in names
    applied: int = 0 if is_new else await transaction.value(SQL.schema_version())
    if applied > SCHEMA_VERSION:
        raise invalid(
            "database",
            f"The database has schema version {applied}, from a newer Greenroom; this one knows "
            f"up to {SCHEMA_VERSION}. Nothing was changed. Upgrade Greenroom.",
        )
    if taken := names & own_names(after=applied):
        cure = (
            "Give Greenroom a database of its own or, on PostgreSQL, a schema: ?schema=NAME."
            if is_new
            else "Rename that table, or move it to another schema or file."
        )
        raise invalid(
            "database",
            f"The database has another application's table {min(taken)!r}, and Greenroom needs "
            f"that name. Nothing was changed. {cure}",
        )
    return _migrations()[applied:]


def own_names(after: int = 0) -> set[str]:
    """The tables, indexes and other objects that the migrations after this version make."""
    return {name for _, script in _migrations()[after:] for name in _CREATED.findall(script)}


@cache
def _migrations() -> list[Migration]:
    folder = files("greenroom.storage").joinpath("migrations")
    scripts = sorted(folder.iterdir(), key=lambda script: script.name)
    return [Migration(n, script.read_text("utf-8")) for n, script in enumerate(scripts, 1)]
