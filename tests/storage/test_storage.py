"""Migrations, locks, and a database that goes away."""

import asyncio

import pytest
import trio

import greenroom
from greenroom.storage.engine.opening import open_database
from greenroom.storage.engine.waiting import background
from tests.support.checkouts import keys_in, register_tally, together
from tests.support.databases import sql
from tests.support.relay import Relay
from tests.support.servers import client, serving, serving_tuned


@pytest.fixture
def relay(postgres_url):
    return Relay(postgres_url)


@pytest.fixture
async def relayed(relay):
    async with (
        background() as nursery,
        greenroom.open_runtime(await nursery.start(relay.serve)) as runtime,
    ):
        await register_tally(await runtime.workspace())
        yield runtime


@pytest.mark.parametrize(
    ("cut_at", "code", "applied"),
    [(b"function.called", "outcome_unknown", True), (b'"once"', "unavailable", False)],
    ids=["to the commit", "to a load"],
)
async def test_a_lost_reply_says_whether_anything_can_be_written(
    relay, relayed, cut_at, code, applied
):
    shop = await relayed.workspace()
    relay.cut_at = cut_at
    [error] = await together(shop.call("function__tally", idempotency_key="once"))
    assert error.code == code
    assert await keys_in(shop, "tally") == (["N-1"] if applied else [])
    repeat = await shop.call("function__tally", idempotency_key="once")
    assert repeat.idempotent_replay == applied
    assert await keys_in(shop, "tally") == ["N-1"]


async def test_health_follows_the_database(relay, relayed):
    key = (await relayed.init()).api_key
    async with serving(relayed) as url, client(url, key) as api:
        assert (await api.get("/healthz")).status_code == 200
        relay.refuses = True
        relay.hang_up()
        for answer in await together(api.get("/healthz"), api.post("/tools/function__tally/call")):
            assert (answer.status_code, answer.json()["error"]["code"]) == (503, "unavailable")
            assert "retry-after" in answer.headers
        relay.refuses = False
        assert (await api.get("/healthz")).status_code == 200
        assert (await api.post("/tools/function__tally/call")).json()["status"] == "succeeded"

    async with serving_tuned(relayed, health_seconds=0.1) as url, client(url) as api:
        relay.is_silent = True
        assert (await api.get("/healthz")).status_code == 503
        relay.is_silent = False
        relay.hang_up()


async def test_cancellation_at_any_step_leaves_no_lock_or_half_a_write(shop, database_url):
    for turn in range(60):
        with trio.move_on_after(turn / 10_000):
            await shop.datastores.create(f"d{turn}")
    await shop.datastores.create("last")
    made = len((await shop.datastores.list(limit=200)).data)
    audited = sql(database_url, "SELECT count(*) FROM audit WHERE event = 'datastore.created'")
    assert audited == [(made,)]


async def test_documents_and_key_order_are_the_same_on_both_databases(shop):
    await shop.datastores.create("things")
    data = {"zebra": 1e300, "a": [2**63 - 1, -(2**63), 0.1, 19.99], "Ærø": "日本語 🎭"}
    keys = ["a", "B", "_", "a b", "a-b", "ab", "é", "Z", "\uffff", "🎭"]
    for key in keys:
        await shop.records.put("things", key, data)
    stored = (await shop.records.get("things", "é")).data
    assert repr(stored) == repr(data)
    assert await keys_in(shop, "things") == sorted(keys)


async def test_runtimes_that_start_together_migrate_once(database_url):
    async def start():
        async with greenroom.open_runtime(database_url) as runtime:
            return (await (await runtime.workspace()).whoami()).workspace_id

    first, *others = await together(start(), start(), start())
    assert isinstance(first, str)
    assert others == [first, first]


async def test_a_newer_or_foreign_database_is_refused(database_url):
    async def refusal():
        with pytest.raises(greenroom.GreenroomError) as raised:
            async with open_database(database_url):
                pass
        return raised.value.message

    sql(database_url, "CREATE TABLE records (title TEXT)")
    assert "another application's table 'records'" in await refusal()
    sql(database_url, "DROP TABLE records")
    async with open_database(database_url):
        sql(database_url, "INSERT INTO greenroom_migrations VALUES (999, 0)")
    assert "newer Greenroom" in await refusal()


def test_postgres_works_in_a_thread_where_asyncio_is_running(postgres_url):
    """As in a notebook, or with trio as the guest of an asyncio loop."""

    async def use():
        async with greenroom.open_runtime(postgres_url) as runtime:
            return await (await runtime.workspace()).datastores.create("stock")

    async def host():
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        trio.lowlevel.start_guest_run(
            use,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=outcome.set_result,
        )
        datastore = (await asyncio.wait_for(outcome, 20)).unwrap()
        assert asyncio.get_running_loop() is loop
        return datastore

    assert asyncio.run(host()).name == "stock"
