"""Beside a server that is frozen, and one of an earlier release that was left running."""

import json
import signal
from contextlib import asynccontextmanager

import pytest
import trio

from greenroom.storage.engine.opening import StorageEnvironment
from greenroom.storage.engine.sqlite import SqliteSettings
from greenroom.storage.engine.statements import SCHEMA_VERSION
from tests.support.checkouts import keys_in, register_tally, together
from tests.support.marks import unavailable
from tests.support.processes import start_module
from tests.support.releases.trees import COMMITS, released
from tests.support.seams import open_in
from tests.support.servers import client, run_command, server_process


@asynccontextmanager
async def frozen_server(url):
    """Yields a function that thaws it, and gives what came of its call."""
    process = await start_module("tests.support.frozen_server", url)

    async def thaw():
        process.send_signal(signal.SIGCONT)
        return b"".join([piece async for piece in process.stdout]).decode().strip()

    try:
        assert (await process.stdout.receive_some()).startswith(b"frozen after 1")
        yield thaw
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdout.aclose()


async def test_on_postgres_a_frozen_server_loses_its_locks_and_harms_nothing(postgres_url):
    async with open_in(postgres_url) as runtime:
        await register_tally(shop := await runtime.workspace())
        async with frozen_server(postgres_url) as thaw:
            assert (await shop.call("function__tally")).error_code is None
            assert await thaw() == "unavailable"
        assert await keys_in(shop, "tally") == ["N-1", "N-2"]


async def test_behind_a_pooler_too(postgres_url, pgbouncer):
    with pgbouncer(postgres_url, "transaction") as url:
        await test_on_postgres_a_frozen_server_loses_its_locks_and_harms_nothing(url)


async def test_on_sqlite_a_frozen_server_means_a_503_and_reads_go_on(sqlite_url):
    storage = StorageEnvironment(sqlite=SqliteSettings(patience_seconds=0.2))
    async with open_in(sqlite_url, storage=storage) as runtime:
        await register_tally(shop := await runtime.workspace())
        async with frozen_server(sqlite_url) as thaw:
            [error] = await together(shop.call("function__tally"))
            assert error.code == "unavailable"
            assert await shop.records.get("tally", "N-1")
            assert await thaw() == "succeeded"
        assert await keys_in(shop, "tally") == ["N-1", "N-2"]


@pytest.fixture(scope="module", params=COMMITS)
def release(request):
    try:
        with released(COMMITS[request.param]) as tree:
            if len([*tree["cwd"].glob("greenroom/storage/migrations/*")]) == SCHEMA_VERSION:
                pytest.skip("no migration has come since this release")
            yield tree
    except LookupError as error:
        unavailable(str(error))


async def test_a_server_of_an_earlier_release_can_no_longer_write(release, database_url):
    made = await run_command("init", "--json", "--database", database_url, **release)
    key = json.loads(made.stdout)["api_key"]
    count = {"op": "counter", "datastore": "stock", "counter": "n"}
    said = {"user_id": "ann", "messages": [{"role": "user", "content": "I like tea."}]}
    async with server_process(database_url, **release) as old, client(old.url, key) as api:
        await api.post("/datastores", json={"name": "stock"})
        mug = "/datastores/stock/records/MUG"
        assert (await api.put(mug, json={"data": {"left": 1}})).is_success
        assert (await api.post("/datastores/batch", json={"operations": [count]})).is_success

        async with open_in(database_url) as runtime:
            refused = [
                await api.put(mug, json={"data": {"left": 2}}),
                await api.delete(mug),
                await api.post("/datastores/batch", json={"operations": [count]}),
                await api.delete("/datastores/stock"),
                await api.post("/subject-tokens", json={"subject": "ann"}),
                await api.post("/api/v2/memories/add", json=said),
            ]
            assert {answer.status_code for answer in refused} <= {500, 503}
            shop = await runtime.authenticate(key)
            assert (await shop.records.get("stock", "MUG")).data == {"left": 1}
            assert (await shop.datastores.batch([count])).operations[0].value == 2
    if not database_url.startswith("sqlite"):  # There, 0.1.0 passes on no database's message.
        assert "upgrade this server" in refused[0].text
