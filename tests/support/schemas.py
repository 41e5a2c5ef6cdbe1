"""One migrated PostgreSQL schema that tests use in turn.

Migrating a new schema and dropping it takes longer than most tests do. So the schema is emptied
after each test, and is only replaced if the test changed a definition in it.
"""

import secrets
from contextlib import contextmanager

import trio

from greenroom.storage.engine.opening import open_database
from tests.support.databases import on_postgres, sql, url_of_schema

# Changing a row of the catalog gives it another xmin, except that ANALYZE writes in place. The
# functions whose names end in a digest are left out: a runtime adds those that it lacks.
_DEFINITIONS = """
WITH relations AS (SELECT oid, xmin, reltuples FROM pg_class WHERE relnamespace = $1)
SELECT array_agg(part ORDER BY part) FROM (
    SELECT concat_ws(' ', oid, xmin, reltuples) FROM relations
    UNION ALL SELECT concat_ws(' ', attrelid, xmin) FROM pg_attribute
        WHERE attrelid = ANY(ARRAY(SELECT oid FROM relations))
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_trigger
        WHERE tgrelid = ANY(ARRAY(SELECT oid FROM relations))
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_constraint WHERE connamespace = $1
    UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_proc
        WHERE pronamespace = $1 AND proname !~ '_[0-9a-f]{12}$'
    UNION ALL SELECT concat_ws(' ', nspowner, nspacl) FROM pg_namespace WHERE oid = $1
) AS parts (part)"""
_RELATIONS = """
SELECT oid::regclass::text FROM pg_class
WHERE relnamespace = $1 AND relkind::text = $2 AND pg_relation_size(oid) >= $3"""


class MigratedSchema:
    def __init__(self, server):
        self._server = server
        self._name = None

    @contextmanager
    def lent(self):
        """Yields the URL of a schema that holds only what the migrations put there."""
        if not self._name:
            self._create()
        yield url_of_schema(self._server, self._name)
        try:
            is_reusable = on_postgres(self._server, self._empty)
        except BaseException:
            self._name = None
            raise
        if not is_reusable:
            self.drop()

    def drop(self):
        name, self._name = self._name, None
        if name:
            sql(self._server, f"DROP SCHEMA {name} CASCADE")

    def _create(self):
        async def migrate():
            async with open_database(url_of_schema(self._server, name)):
                pass

        sql(self._server, f"CREATE SCHEMA {(name := _new_name())}")
        trio.run(migrate)
        on_postgres(self._server, self._remember, name)
        self._name = name

    async def _remember(self, connection, name):
        self._oid = await connection.fetchval("SELECT $1::text::regnamespace::oid", name)
        await connection.execute(f"SET search_path = {name}")
        self._tables = await self._relations(connection, "r")
        assert not await self._relations(connection, "S"), "Sequences would need a restart."
        self._first_rows = {
            table: await connection.fetchval(f"SELECT json_agg({table}) FROM {table}")
            for table in await self._relations(connection, "r", least_bytes=1)
        }
        self._definitions = await connection.fetchval(_DEFINITIONS, self._oid)

    async def _empty(self, connection):
        """False if a definition has changed."""
        # A session that the test left behind finds no table under the old name.
        name = _new_name()
        await connection.execute(
            f"ALTER SCHEMA {self._name} RENAME TO {name}; SET search_path = {name}"
        )
        self._name = name
        if await connection.fetchval(_DEFINITIONS, self._oid) != self._definitions:
            return False
        async with connection.transaction():
            # This waits for the last commit of a server that the test has killed.
            await connection.execute(f"LOCK {', '.join(self._tables)} IN SHARE MODE")
            used = await self._relations(connection, "r", least_bytes=1)
            await connection.execute(f"TRUNCATE {', '.join(used)}")
            for table, rows in self._first_rows.items():
                source = f"json_populate_recordset(NULL::{table}, $1)"
                await connection.execute(f"INSERT INTO {table} SELECT * FROM {source}", rows)
        self._definitions = await connection.fetchval(_DEFINITIONS, self._oid)
        return True

    async def _relations(self, connection, kind, least_bytes=0):
        rows = await connection.fetch(_RELATIONS, self._oid, kind, least_bytes)
        return [name for (name,) in rows]


def _new_name():
    return f"test_{secrets.token_hex(6)}"
