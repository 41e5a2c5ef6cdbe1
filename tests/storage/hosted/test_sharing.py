"""A role with few rights, a database that has other users, and `greenroom check`."""

import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from greenroom.cli import main
from greenroom.storage.engine.opening import StorageEnvironment, open_database
from greenroom.storage.engine.sqlite import SqliteSettings
from tests.support.checkouts import keys_in, register_tally, together
from tests.support.databases import script, sql
from tests.support.hosted import check, refusal, value
from tests.support.seams import open_in

TABLES = """SELECT schemaname || '.' || tablename FROM pg_tables
WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"""


@pytest.fixture
def role(own_database):
    """A role without rights, and its URL."""
    name = f"test_{secrets.token_hex(6)}"
    script(own_database, f"CREATE ROLE {name} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    yield name, own_database.replace("//postgres@", f"//{name}@")
    script(own_database, f"DROP OWNED BY {name}; DROP ROLE {name}")


async def checked(url):
    return await trio.to_thread.run_sync(check, url)


async def test_a_role_needs_a_schema_in_which_it_may_create(own_database, role):
    name, url = role
    for option in ("", "?schema=shop", "?search_path=absent"):
        assert "GRANT USAGE, CREATE ON SCHEMA" in await refusal(url + option)
        findings, can_run = await checked(url + option)
        assert not can_run and findings["rights"]["status"] == "problem"
    assert sql(own_database, TABLES) == []

    sql(own_database, f"CREATE SCHEMA shop AUTHORIZATION {name}")
    assert (await checked(f"{url}?schema=shop"))[1]
    async with open_in(f"{url}?schema=shop") as runtime:
        await register_tally(shop := await runtime.workspace())
        assert (await shop.call("function__tally")).status == "succeeded"


async def test_once_migrated_a_role_needs_only_to_write(own_database, role):
    name, url = role
    async with open_in(own_database):
        pass
    assert "needs a GRANT" in await refusal(url)
    assert not (await checked(url))[1]
    rights = "SELECT, INSERT, UPDATE, DELETE"
    sql(own_database, f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {name}")
    findings, can_run = await checked(url)
    assert not can_run and "GRANT EXECUTE ON FUNCTION" in findings["connection"]["cure"]
    sql(own_database, f"GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO {name}")
    findings, can_run = await checked(url)
    assert can_run and findings["rights"]["status"] == "warning"
    async with open_in(url) as runtime:
        await register_tally(shop := await runtime.workspace())
        assert (await shop.call("function__tally")).status == "succeeded"
    sql(own_database, f"ALTER ROLE {name} CONNECTION LIMIT 2")
    assert (await checked(url))[0]["connections"]["status"] == "problem"


async def test_a_role_needs_to_use_the_schema(own_database, role):
    async with open_database(f"{own_database}?schema=shop"):
        pass
    url = f"{role[1]}?schema=shop"
    assert "GRANT USAGE ON SCHEMA" in await refusal(url)
    findings, can_run = await checked(url)
    assert not can_run and "GRANT USAGE ON SCHEMA" in findings["connection"]["cure"]


@pytest.mark.parametrize(
    ("theirs", "name"),
    [
        ("TABLE events (id INTEGER)", "events"),
        ("TABLE Tasks (id INTEGER)", "tasks"),
        ("VIEW history AS SELECT 1 AS id", "history"),
        ("TABLE audit_by_event (id INTEGER)", "audit_by_event"),
    ],
)
async def test_a_name_that_is_taken_changes_nothing(database_url, theirs, name):
    sql(database_url, f"CREATE {theirs}")
    file = trio.Path(database_url.removeprefix("sqlite:///"))
    before = await file.read_bytes() if await file.exists() else None
    message = await refusal(database_url)
    assert repr(name) in message and "?schema=NAME" in message
    assert name in (await checked(database_url))[0]["migrations"]["text"]
    if before:
        assert await file.read_bytes() == before
    else:
        assert sql(database_url, "SELECT to_regclass('greenroom_migrations')") == [(None,)]


async def test_so_does_a_type_with_such_a_name(postgres_url):
    sql(postgres_url, "CREATE TYPE approvals AS ENUM ('yes')")
    assert "approvals" in await refusal(postgres_url)
    assert sql(postgres_url, "SELECT to_regclass('greenroom_migrations')") == [(None,)]


async def test_schemas_keep_tables_and_locks_apart(own_database):
    sql(own_database, "CREATE TABLE records (title TEXT)")

    async def tally(schema, calls):
        async with open_in(f"{own_database}?schema={schema}") as runtime:
            await register_tally(shop := await runtime.workspace())
            for _ in range(calls):
                await shop.call("function__tally")
            return await keys_in(shop, "tally")

    assert await together(tally("a", 1), tally("My-Shop", 2)) == [["N-1"], ["N-1", "N-2"]]
    tables = [table for (table,) in sql(own_database, TABLES)]
    assert [table for table in tables if table.startswith("public.")] == ["public.records"]

    async def can_lock(option):
        async with open_database(f"{own_database}?{option}") as database:
            with trio.move_on_after(2):
                async with database.transaction({"accounts": True}):
                    return True
        return False

    async with (
        open_database(f"{own_database}?schema=a") as database,
        database.transaction({"accounts": True}, idle_seconds=60),
    ):
        assert await can_lock("schema=My-Shop")
        assert not await can_lock("search_path=a")  # The same tables by another name.


async def test_an_old_sqlite_is_refused(sqlite_url, tmp_path):
    old = StorageEnvironment(sqlite=SqliteSettings(version=(3, 34, 1)))
    assert "SQLite 3.35 or later, and this Python has 3.34.1" in await refusal(sqlite_url, old)
    assert not list(await trio.Path(tmp_path).iterdir())


async def test_sqlite_flushes_all_the_way_to_the_disk(sqlite_url):
    async with open_database(sqlite_url) as database, database.transaction() as transaction:
        names = ("fullfsync", "synchronous", "journal_mode")
        assert [await value(transaction, f"PRAGMA {name}") for name in names] == [1, 2, "wal"]


def test_check_changes_nothing_and_counts_migrations(own_database):
    url = f"{own_database}?schema=shop"
    findings, can_run = check(url)
    assert can_run and list(findings) == [
        *("version", "tls", "pooler", "rights", "grantees", "durability", "round_trip"),
        *("connections", "migrations", "interpreters"),
    ]
    assert "pending, which" in findings["migrations"]["text"]
    assert sql(own_database, "SELECT to_regnamespace('shop')") == [(None,)]
    CliRunner().invoke(main, ["init", "--database", url])
    assert "none pending" in CliRunner().invoke(main, ["check", "--database", url]).stdout
    sql(own_database, "INSERT INTO shop.greenroom_migrations VALUES (999, 0)")
    findings, can_run = check(url)
    assert not can_run and findings["migrations"]["cure"] == "Upgrade Greenroom."


def test_check_warns_of_commits_that_a_power_cut_loses(cluster):
    assert check(cluster.url)[0]["durability"]["status"] == "ok"
    cluster.restart_with({"postgresql.auto.conf": "fsync = off\n"})
    assert "Turn fsync on" in check(cluster.url)[0]["durability"]["cure"]


def test_check_on_sqlite(sqlite_url, tmp_path):
    assert check(sqlite_url)[1] and not list(tmp_path.iterdir())
    assert not check(f"sqlite:///{tmp_path}/absent/shop.db")[1]
    with closing(sqlite3.connect(file := Path(tmp_path, "greenroom.db"))) as theirs:
        theirs.execute("CREATE TABLE mine (id)")
    before = file.read_bytes()
    assert check(sqlite_url)[1] and file.read_bytes() == before
    file.write_text("This is no database, though it is long enough to hold the header of one." * 2)
    assert not check(sqlite_url)[1]
