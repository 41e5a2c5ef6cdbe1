"""Reading events, waiting for them, and what becomes of them."""

import json
import signal

import pytest
import trio

from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.storage.effects.events import SQL
from greenroom.testing import open_scratch
from tests.support.access import Issuer
from tests.support.checkouts import together, until
from tests.support.commands import command
from tests.support.databases import sql
from tests.support.events import SWEEPING, emit, eventually, furnish, values
from tests.support.functions import apply, every_page, register, relay
from tests.support.furnishing import lines_of, load, written
from tests.support.marks import sqlite_only
from tests.support.policies import rule
from tests.support.projects import project
from tests.support.refusals import refused
from tests.support.seams import open_in, storage_that
from tests.support.servers import client, server_process


async def sequences(reader, **options):
    return [event.sequence for event in (await reader.events.list("orders", **options)).data]


async def test_events_are_listed_oldest_first_with_their_cause(shop, api):
    await furnish(shop)
    call = await apply(shop, emit(total=1.5), emit("order.paid"), emit())
    page = (await api.get("/datastores/orders/events?limit=2&wait=0.5")).json()
    first, second = page["data"]
    assert first == {
        "id": first["id"],
        "datastore": "orders",
        "sequence": 1,
        "type": "order.placed",
        "data": {"total": 1.5},
        "at": pytest.approx(now_ms(), abs=60_000),
        "function": "relay",
        "call_id": call.id,
    }
    assert (second["type"], second["id"] != first["id"]) == ("order.paid", True)
    assert await sequences(shop, after=0, cursor=page["next_cursor"]) == [3]
    assert await sequences(shop, after=1) == [2, 3]
    assert await sequences(shop, after=3, wait=0.01) == []
    beyond = await api.get("/datastores/orders/events?after=4&wait=30")
    assert (beyond.status_code, beyond.json()["error"]["code"]) == (410, "gone")
    for query in ("wait=31", "wait=soon", "after=-1", "after=1.5", "cursor=x"):
        assert (await api.get(f"/datastores/orders/events?{query}")).status_code == 422
    assert (await api.get("/datastores/absent/events")).status_code == 404


async def test_a_page_of_large_events_ends_early(shop):
    await furnish(shop)
    for _ in range(7):
        await apply(shop, emit(text="x" * 250_000))
    assert [len(page) for page in await every_page(shop.events.list, "orders")] == [5, 2]


async def test_two_servers_leave_no_gap_and_a_follower_misses_nothing(shop, database_url):
    await furnish(shop)
    followed = []

    async def follow():
        while len(followed) < 60:
            followed.extend((await shop.events.list("orders", after=len(followed), wait=30)).data)

    async with open_in(database_url) as second:
        doors = [shop, await second.workspace()] * 30
        _, *calls = await together(follow(), *(apply(door, emit()) for door in doors))
    assert [event.sequence for event in followed] == list(range(1, 61))
    assert {e.call_id: [e.sequence] for e in followed} == {c.id: values(c) for c in calls}


async def test_waiting_readers_share_one_poll_which_finds_another_servers_commit(database_url):
    asked = []

    def note(query, rows):
        if query.statement in (SQL.read, SQL.newest):
            asked.append((query.statement, len(query.values.get("rows", ()))))

    storage = storage_that(fetched=note)
    async with open_in(database_url, storage=storage) as first, open_in(database_url) as second:
        shop, other = await first.workspace(), await second.workspace()
        await furnish(other)

        async def emit_later():
            await until(lambda: len(asked) >= 23)
            assert (asked.count((SQL.read, 0)), asked[-1]) == (20, (SQL.newest, 1))
            await apply(other, emit())

        with trio.fail_after(20):
            *pages, _ = await together(*(sequences(shop, wait=30) for _ in range(20)), emit_later())
        assert pages == [[1]] * 20


async def test_a_commit_wakes_its_own_servers_readers_without_the_poll(sqlite_url):
    polled = trio.Event()

    async def stall_polls(step, *arguments):
        if step == "fetch" and arguments[0].statement is SQL.newest:
            polled.set()
            await trio.sleep_forever()

    settings = {"limits": {"waiting_calls": 1}}
    async with open_in(sqlite_url, settings=settings, storage=storage_that(stall_polls)) as runtime:
        await furnish(shop := await runtime.workspace())

        async def emit_later():
            await polled.wait()
            with refused("overloaded", saying="waiting_calls"):
                await sequences(shop, wait=30)
            assert await sequences(shop) == []  # One who does not wait needs no place.
            await apply(shop, emit())

        with trio.fail_after(20):
            assert (await together(sequences(shop, wait=30), emit_later()))[0] == [1]


@sqlite_only
async def test_a_policy_decides_who_emits_and_what_a_reader_sees(runtime, keys, shop):
    await furnish(shop)
    issuer = Issuer(runtime, keys)

    def under(*parts):
        return issuer.handle(policy=[rule(*parts)])

    denied = await apply(await under("deny", "datastore", "orders", "write"), emit())
    assert denied.error_code == "denied_by_policy"
    await apply(shop, emit())
    (event,) = (await (await under("deny", "tool", "function__relay")).events.list("orders")).data
    assert (event.sequence, event.function) == (1, None)
    with refused("not_found"):
        await sequences(await under("deny", "datastore", "orders"))
    with refused("forbidden", saying="record rule"):
        await sequences(await under("deny", "record", "stock/secret"))


@sqlite_only
async def test_a_key_that_is_revoked_while_it_waits_gets_no_event(runtime, keys, shop):
    await furnish(shop)
    issuer = Issuer(runtime, keys)
    key = await issuer.key()
    reader = await runtime.authenticate(key.secret)

    async def revoke_and_emit():
        await (await issuer.master()).keys.revoke(key.key.id)
        await apply(shop, emit())

    refusal, _ = await together(sequences(reader, wait=30), revoke_and_emit())
    assert refusal.code == "unauthenticated"


@sqlite_only
async def test_a_stop_answers_those_who_wait(database_url, keys, shop):
    await furnish(shop)
    async with (
        server_process(database_url, "--embedding-model", "none") as server,
        client(server.url, keys.api_key) as http,
    ):

        async def stop():
            await http.get("/datastores/orders/events?wait=0.5")
            server.process.send_signal(signal.SIGTERM)

        waited, _ = await together(http.get("/datastores/orders/events?wait=30"), stop())
    assert (waited.status_code, waited.json()["data"]) == (200, [])


@pytest.mark.environment(sweep=SWEEPING)
async def test_the_oldest_events_expire_and_their_sequences_stay_used(shop, clock):
    await furnish(shop)
    start = now_ms()
    for day in (0, 0, 0, 2, 0):  # The last is from a server whose clock is behind.
        clock.at_ms = start + day * DAY_MS
        await apply(shop, emit())
    clock.at_ms = start + 31 * DAY_MS
    await eventually(lambda: sequences(shop), [4, 5])
    assert await sequences(shop, after=3) == [4, 5]
    with refused("gone", "after", saying="event_days"):
        await sequences(shop, after=2)
    clock.at_ms = start + 33 * DAY_MS
    await eventually(lambda: sequences(shop), [])
    assert await sequences(shop, after=5) == []
    with refused("gone"):
        await sequences(shop, after=4, wait=30)
    assert values(await apply(shop, emit())) == [6]


async def test_events_outlast_an_erasure_and_go_with_their_datastore(shop, database_url):
    await shop.datastores.create("orders")
    function = await register(shop, "relay", relay(), writes=["orders"])
    await apply(shop.for_person("ann"), *[emit()] * 150)
    await shop.subjects.erase("ann")
    assert await sequences(shop, after=149) == [150]
    await shop.functions.delete(function.id)
    waited, _ = await together(
        sequences(shop, after=150, wait=30), shop.datastores.delete("orders")
    )
    assert waited.code == "not_found"
    await furnish(shop)
    assert sql(database_url, "SELECT count(*) FROM events") == [(0,)]
    assert values(await apply(shop, emit())) == [151]


async def emit_and_delete(shop, count):
    await furnish(shop)
    await apply(shop, *[emit()] * count)
    await shop.functions.delete((await shop.functions.list()).data[0].id)
    for datastore in (await shop.datastores.list()).data:
        await shop.datastores.delete(datastore.name)


async def test_sequences_go_on_in_a_datastore_that_is_made_again(shop):
    await emit_and_delete(shop, 5)
    await furnish(shop)
    assert await sequences(shop, after=5) == await sequences(shop) == []
    await apply(shop, *[emit()] * 7)
    assert await sequences(shop, after=5) == await sequences(shop) == [*range(6, 13)]
    with refused("gone", "after"):
        await sequences(shop, after=4)


async def test_an_import_never_takes_a_sequence_back(runtime, shop):
    await furnish(source := await runtime.workspace("source"))
    await apply(source, emit(), emit())
    await emit_and_delete(shop, 3)
    with refused("already_exists", "workspace"):
        await load(runtime, await written(runtime.export_workspace, "source"))
    await apply(source, emit(), emit())
    await load(runtime, await written(runtime.export_workspace, "source"))
    assert values(await apply(shop, emit())) == [5]


async def test_an_export_carries_events_and_sequences(runtime, shop):
    await furnish(shop)
    await apply(shop, emit(n=1), emit(n=2), emit(n=3))
    content = await written(runtime.export_workspace, "default")
    assert lines_of(content, "counter") == []
    await load(runtime, content, "copy")
    copy = await runtime.workspace("copy")
    assert await copy.events.list("orders") == await shop.events.list("orders")
    assert values(await apply(copy, emit())) == [4]

    def without(*dropped):
        lines = [line for line in lines_of(content) if line.get("sequence") not in dropped]
        lines[-1]["counts"]["event"] -= len(dropped)
        return "\n".join(map(json.dumps, lines)).encode()

    for gap in (2, 3):
        with refused("validation_error", "sequence", saying="without a gap"):
            await load(runtime, without(gap), "broken")
    await load(runtime, without(1, 2, 3), "expired")
    assert values(await apply(await runtime.workspace("expired"), emit())) == [4]


async def test_source_emits_in_greenroom_run_and_in_a_scratch_runtime(tmp_path):
    code = 'def run(call):\n    call.emit("orders", "order.placed", {"n": 1})\n    return {}\n'
    folder = project(tmp_path, code, 'writes = ["orders"]\n')
    shown = (await trio.to_thread.run_sync(command, "run", folder)).stdout
    assert 'emit orders/order.placed = {"n":1}' in shown and "counter" not in shown
    async with open_scratch(folder) as scratch:
        await scratch.admin.call("function__f")
        (event,) = (await scratch.admin.events.list("orders")).data
    assert (event.type, event.data, event.function) == ("order.placed", {"n": 1}, "f")
