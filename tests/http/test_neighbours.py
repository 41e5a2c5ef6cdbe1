"""Callers who take all that they can hold up nobody else."""

from contextlib import AsyncExitStack

import pytest
import trio
import trio.testing

from greenroom.actors.core import RUN_THREADS
from tests.support import guests
from tests.support.checkouts import register, register_tally
from tests.support.raw_http import connect, head
from tests.support.remembering import opened
from tests.support.servers import client, serving_tuned


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def url(runtime):
    """No time-out comes to the rescue."""
    patient = dict.fromkeys(("idle_seconds", "write_seconds", "body_seconds"), 3600)
    async with serving_tuned(runtime, **patient) as address:
        yield address


async def test_hundreds_of_stalled_clients_hold_up_nobody(shop, url, keys):
    await register_tally(shop)
    for number in range(24):
        await shop.records.put("tally", f"large-{number}", {"text": "x" * 250_000})
    call = head("/tools/function__tally/call", keys.api_key, 100)
    # More than the sockets' buffers hold, and more of each than there are database connections.
    unread = [
        head("/datastores/tally/records", keys.api_key, 0, "GET"),
        head("/api/v2/workspace/export", keys.api_key, 0),
    ]
    halves = [b"", call[:40], call + b'{"argu', head("/api/v2/account/login", "", 100) + b"{"]
    async with AsyncExitStack() as stalled:
        for opening in halves * 75 + unread * 10:
            stream = await stalled.enter_async_context(await connect(url))
            await stream.send_all(opening)
        await trio.testing.wait_all_tasks_blocked(0.1)
        async with client(url, keys.api_key) as api:
            assert (await api.get("/healthz")).status_code == 200
            assert (await api.post("/tools/function__tally/call")).json()["status"] == "succeeded"
            assert (await api.get("/datastores/tally/records/N-1")).status_code == 200
            assert (await api.post("/files", files={"file": b"content"})).status_code == 201
            login = {"email": keys.email, "password": keys.password}
            assert (await api.post("/api/v2/account/login", json=login)).status_code == 200


async def test_one_workspaces_endless_runs_leave_another_its_threads(database_url):
    endless = {"max_fuel": 10**18, "run_ms": 3_600_000}
    with trio.CancelScope() as scope:
        async with opened(database_url, limits=endless) as runtime, trio.open_nursery() as nursery:
            greedy = await runtime.authenticate((await runtime.init()).api_key)
            modest = await runtime.authenticate((await runtime.init("other@example.com")).api_key)
            await register_tally(modest)
            names = [f"spin-{number}" for number in range(RUN_THREADS + 8)]
            for name in names:
                await register(greedy, name, guests.spinner(), fuel_limit=10**18)
            for name in names:
                nursery.start_soon(greedy.call, f"function__{name}")
            await trio.testing.wait_all_tasks_blocked(0.1)
            with trio.fail_after(60):
                assert (await modest.call("function__tally")).error_code is None
            assert len(nursery.child_tasks) == len(names)
            scope.cancel()
