"""A host whose HTTP API runs its visitors' requests as roles of the database."""

import asyncpg
import pytest
import trio

from tests.support.checkouts import register_tally
from tests.support.databases import script, sql
from tests.support.hosted import check, refusal
from tests.support.seams import open_in

HOST = """
CREATE ROLE anon LOGIN; CREATE ROLE anonymous; CREATE ROLE authenticated; CREATE ROLE service_role;
CREATE ROLE shop LOGIN; CREATE ROLE "Web worker" LOGIN; GRANT CREATE ON SCHEMA public TO shop;
"""
DEFAULTS = "".join(
    f"ALTER DEFAULT PRIVILEGES FOR ROLE shop IN SCHEMA public GRANT ALL ON {kind} "
    "TO PUBLIC, anon, anonymous, authenticated, service_role;"
    for kind in ("TABLES", "SEQUENCES", "FUNCTIONS")
)
OPEN = """
SELECT DISTINCT name FROM unnest('{public,anon,anonymous,authenticated}'::text[]) AS role, LATERAL (
    SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND CASE relkind
        WHEN 'S' THEN has_sequence_privilege(role, oid, 'USAGE, SELECT, UPDATE')
        WHEN 'r' THEN has_table_privilege(role, oid, 'DELETE, TRUNCATE, TRIGGER')
            OR has_any_column_privilege(role, oid, 'SELECT, INSERT, UPDATE, REFERENCES') END
    UNION SELECT proname FROM pg_proc
    WHERE pronamespace = 'public'::regnamespace AND has_function_privilege(role, oid, 'EXECUTE')
) AS objects (name) ORDER BY name"""


@pytest.fixture
def host(cluster):
    script(cluster.url, HOST)
    return cluster.url


def as_role(url, role):
    return url.replace("//postgres@", f"//{role}@")


def still_open(url):
    return [name for (name,) in sql(url, OPEN)]


async def start(url):
    async with open_in(url):
        pass


async def grantees(url):
    return (await trio.to_thread.run_sync(check, url))[0]["grantees"]


async def test_a_new_database_gives_the_public_nothing_of_greenroom(host):
    script(host, DEFAULTS)
    url = as_role(host, "shop")
    script(
        url,
        "CREATE TABLE posts (id SERIAL); CREATE FUNCTION greenroom_news() RETURNS int "
        "LANGUAGE sql AS 'SELECT 1'",
    )
    await start(url)
    assert still_open(host) == ["greenroom_news", "posts", "posts_id_seq"]
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        sql(as_role(host, "anon"), "SELECT * FROM records")
    found = await grantees(url)
    assert (found["status"], found["text"]) == ("ok", "besides the owner: service_role")


async def test_rights_to_an_existing_database_end_at_the_next_start(host):
    await start(url := as_role(host, "shop"))
    script(host, "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO PUBLIC")  # As 0.2.0 left them.
    assert (await grantees(url))["status"] == "ok"
    script(
        host,
        """ALTER TABLE greenroom_migrations ADD COLUMN serial SERIAL;
        GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO anonymous;
        GRANT SELECT (version) ON greenroom_migrations TO anon;
        GRANT ALL ON ALL TABLES IN SCHEMA public TO authenticated WITH GRANT OPTION;
        GRANT SELECT ON records TO PUBLIC;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "Web worker";""",
    )
    before, worker = still_open(host), as_role(host, "Web%20worker")
    found = await grantees(url)
    assert found["status"] == "warning" and still_open(host) == before
    assert 'PUBLIC, anon, anonymous, authenticated; also "Web worker"' in found["text"]
    assert "as the role that owns the tables" in await refusal(worker)
    assert (await grantees(worker))["status"] == "problem"

    await start(url)
    assert still_open(host) == []
    async with open_in(worker) as runtime:  # It could call the commit's function through PUBLIC.
        await register_tally(shop := await runtime.workspace())
        assert (await shop.call("function__tally")).status == "succeeded"


async def test_rights_that_a_public_role_inherits_stop_the_start(host):
    await start(url := as_role(host, "shop"))
    script(host, "CREATE ROLE readers; GRANT SELECT ON records TO readers")
    assert (await grantees(url))["text"] == "besides the owner: readers"
    script(host, "GRANT readers TO anon")
    assert "records is open to the public through the role readers" in await refusal(url)
    assert (await grantees(url))["status"] == "problem"
