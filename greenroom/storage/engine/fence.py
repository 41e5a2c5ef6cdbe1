"""Keeping a server that was left running from writing once a newer one has migrated the database.

The older server would skip whatever the newer release checks or keeps up. Every change that a
caller asks for inserts a row into one of a few tables, and gives the `SCHEMA_VERSION` of its server
in the column `written_by`. A trigger on each table refuses a lower version, which undoes the whole
transaction. The triggers are made anew after any migration, so no release has to remember to.
"""

from importlib.resources import files

from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.statements import SCHEMA_VERSION

# Nearly every change has an audit entry. The other tables are for those that have none. They are in
# the order in which a commit writes them, so that locking them does not deadlock with one.
FENCED_TABLES = ("counters", "subject_tokens", "tasks", "audit")


async def raise_fence(transaction: Transaction) -> None:
    script = files("greenroom.storage").joinpath("engine/fence.sql").read_text("utf-8")
    for table in FENCED_TABLES:
        await transaction.connection.define(script.format(table=table, version=SCHEMA_VERSION))
