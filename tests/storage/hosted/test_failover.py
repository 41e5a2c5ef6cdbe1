"""A primary that is replaced, and connections that go silent."""

from contextlib import nullcontext
from functools import partial

import pytest
import trio

from greenroom import GreenroomError
from greenroom.storage.engine.opening import open_database
from greenroom.storage.engine.postgres import silence
from greenroom.storage.engine.waiting import background
from tests.support.checkouts import keys_in, register_tally, together
from tests.support.databases import sql
from tests.support.hosted import refusal, value
from tests.support.postgres_cluster import Cluster
from tests.support.relay import Relay
from tests.support.seams import open_in
from tests.support.servers import client, serving

CALL = "/tools/function__tally/call"


async def reload_with(cluster, name, setting):
    sql(cluster.url, f"ALTER SYSTEM SET {name} = '{setting}'")
    sql(cluster.url, "SELECT pg_reload_conf()")
    while sql(cluster.url, f"SHOW {name}") != [(setting,)]:
        await trio.sleep(0.02)


@pytest.mark.parametrize("way", ["a name that moves", "two hosts"])
async def test_a_promoted_standby_takes_over(cluster, way):
    relay = Relay(cluster.url)
    with Cluster(standby_of=cluster) as standby:
        assert "read-only" in await refusal(standby.url)
        await reload_with(cluster, "synchronous_standby_names", "*")
        async with background() as nursery:
            database = await nursery.start(relay.serve)
            if way == "two hosts":
                database = cluster.url.replace("@", f"@127.0.0.1:{standby.port},")
            async with open_in(database) as runtime:
                key = (await runtime.init()).api_key
                await register_tally(shop := await runtime.workspace())
                async with serving(runtime) as url, client(url, key) as api:
                    await together(*(api.post(CALL) for _ in range(5)))

                    # The old primary stays up, and so do the connections to it.
                    await reload_with(cluster, "default_transaction_read_only", "on")
                    relay.lead_to(standby.url)
                    for answer in (await api.post(CALL), await api.get("/healthz")):
                        assert answer.status_code == 503
                        assert answer.json()["error"]["code"] == "unavailable"

                    await trio.to_thread.run_sync(standby.promote)
                    assert (await api.post(CALL)).json()["status"] == "succeeded"
                    for keys in await together(*(keys_in(shop, "tally") for _ in range(8))):
                        assert keys == [f"N-{n + 1}" for n in range(6)]
        assert sql(standby.url, "SELECT count(*) FROM records") == [(6,)]


@pytest.mark.parametrize("mode", [None, "transaction"])
async def test_reads_alone_leave_a_server_that_turns_read_only(cluster, pgbouncer, mode):
    with pgbouncer(cluster.url, mode) if mode else nullcontext(cluster.url) as url:
        async with open_database(url) as database:
            await together(*(value(database, "SELECT 1") for _ in range(4)))
            await reload_with(cluster, "default_transaction_read_only", "on")
            for _ in range(2):
                with pytest.raises(GreenroomError, match="read-only"):
                    await value(database, "SELECT 1")
            await reload_with(cluster, "default_transaction_read_only", "off")
            assert await value(database, "SELECT 1") == 1


@pytest.mark.parametrize("option", ["", "&pgbouncer=true"])
async def test_silence_is_noticed_and_only_a_commit_is_left_in_doubt(postgres_url, option):
    """The cases run side by side, since each takes seconds."""

    async def fall_silent(name, silent_at):
        relay = Relay(f"{postgres_url}{option}")
        async with background() as nursery, open_in(await nursery.start(relay.serve)) as runtime:
            await register_tally(shop := await runtime.workspace(name))
            await shop.call("function__tally")
            relay.silent_at, relay.is_silent = silent_at, silent_at is None
            call = partial(shop.call, "function__tally", idempotency_key="once")
            with trio.fail_after(60):
                with pytest.raises(GreenroomError) as raised:
                    await (call() if name == "commit" else shop.records.get("tally", "absent"))
                relay.is_silent = False
                while isinstance(repeat := (await together(call()))[0], GreenroomError):
                    assert repeat.code == "unavailable"
            assert await keys_in(shop, "tally") == ["N-1", "N-2"]
            return raised.value.code, repeat.idempotent_replay

    async def be_slow():
        seconds = silence.QUIET_SECONDS + silence.GRACE_SECONDS + 3
        async with open_database(f"{postgres_url}{option}") as database:
            return await value(database, f"SELECT 7 FROM pg_sleep({seconds})")

    async with open_database(postgres_url):
        pass
    assert await together(
        fall_silent("all", None),
        fall_silent("read", b"absent"),
        fall_silent("commit", b"function.called"),
        be_slow(),
    ) == [
        ("unavailable", False),
        ("unavailable", False),
        # Through a pooler the COMMIT is a message of its own, and was never sent.
        ("unavailable", False) if option else ("outcome_unknown", True),
        7,
    ]
