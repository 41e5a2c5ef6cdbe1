"""Slow statements that the watchdog cannot simply look up. They run side by side."""

from greenroom.storage.engine.opening import open_database
from greenroom.storage.engine.postgres import silence
from tests.support.checkouts import together
from tests.support.databases import script
from tests.support.hosted import value

SECONDS = silence.QUIET_SECONDS + silence.ASKING_SECONDS + silence.GRACE_SECONDS + 2
SLOW = f"SELECT 7 FROM pg_sleep({SECONDS})"


async def test_a_slow_statement_is_not_taken_for_silence(cluster, pgbouncer):
    script(
        cluster.url,
        "CREATE ROLE owner; GRANT ALL ON SCHEMA public TO owner;"
        "CREATE ROLE lent LOGIN IN ROLE owner; ALTER ROLE lent SET role = owner;"
        "CREATE ROLE expiring LOGIN IN ROLE owner",
    )

    async def with_the_poolers_last_connection():
        with pgbouncer(cluster.url, "transaction", default_pool_size=1) as url:
            async with open_database(f"{url}?pgbouncer=true") as database:
                return await value(database.reports("w"), SLOW)

    async def under_a_role_that_cannot_see_its_own_sessions():
        async with open_database(cluster.url.replace("postgres@", "lent@")) as database:
            return await value(database, SLOW)

    async def after_the_login_has_expired():
        async with open_database(cluster.url.replace("postgres@", "expiring@")) as database:
            await value(database, "SELECT 1")
            script(cluster.url, "ALTER ROLE expiring NOLOGIN")
            return await value(database, SLOW)

    async with open_database(f"{cluster.url}?role=owner"):
        pass
    assert await together(
        with_the_poolers_last_connection(),
        under_a_role_that_cannot_see_its_own_sessions(),
        after_the_login_has_expired(),
    ) == [7, 7, 7]
