"""Looking behind the API, as an operator with a SQL prompt would."""

import asyncio
import os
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

    return [tuple(row) for row in _on_postgres(url, asyncpg.Connection.fetch, statement)]


def tables_of(url):
    names = (
        "SELECT name FROM sqlite_master WHERE type = 'table'"
        if url.startswith("sqlite")
        else "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    )
    return [name for (name,) in sql(url, names)]


def script(postgres_url, statements):
    _on_postgres(postgres_url, asyncpg.Connection.execute, statements)


def _on_postgres(url, method, text):
    async def ask():
        connection = await asyncpg.connect(url.replace("pgbouncer=true&", ""))
        try:
            return await method(connection, text)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


@contextmanager
def new_schema(postgres_server):
    """A schema of its own is as empty as a database, and much quicker to make."""
    schema = f"test_{secrets.token_hex(6)}"
    sql(postgres_server, f"CREATE SCHEMA {schema}")
    yield f"{postgres_server}{'&' if '?' in postgres_server else '?'}search_path={schema}"
    sql(postgres_server, f"DROP SCHEMA {schema} CASCADE")
