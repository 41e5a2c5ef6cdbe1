"""Looking behind the API, as an operator with a SQL prompt would."""

import asyncio
import os
import re
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import asyncpg

# Waiting for the disk only guards against a power cut, so ordinary tests do without it. The
# benchmarks, which do not run under pytest, and `make crash` keep it.
FSYNC = "PYTEST_VERSION" not in os.environ or "GREENROOM_TEST_KILLS" in os.environ


def sql(url, statement):
    if url.startswith("sqlite:"):
        with (
            closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=10)) as connection,
            connection,
        ):
            return connection.execute(statement).fetchall()

    return [tuple(row) for row in on_postgres(url, asyncpg.Connection.fetch, statement)]


def tables_of(url):
    names = (
        "SELECT name FROM sqlite_master WHERE type = 'table'"
        if url.startswith("sqlite")
        else "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    )
    return [name for (name,) in sql(url, names)]


def script(postgres_url, statements):
    on_postgres(postgres_url, asyncpg.Connection.execute, statements)


def on_postgres(url, use, *arguments):
    """Gives what `await use(connection, *arguments)` does, with a new connection of asyncpg."""

    async def ask():
        connection = await asyncpg.connect(re.sub("pgbouncer=true&?", "", url))
        try:
            return await use(connection, *arguments)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


@contextmanager
def new_schema(postgres_server):
    """A schema of its own is as empty as a database, and much quicker to make."""
    schema = f"test_{secrets.token_hex(6)}"
    sql(postgres_server, f"CREATE SCHEMA {schema}")
    yield url_of_schema(postgres_server, schema)
    sql(postgres_server, f"DROP SCHEMA {schema} CASCADE")


def url_of_schema(postgres_server, schema):
    return f"{postgres_server}{'&' if '?' in postgres_server else '?'}search_path={schema}"
