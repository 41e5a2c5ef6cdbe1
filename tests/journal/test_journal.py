"""Which calls are kept, how they are found, and when they go."""

import itertools
import json

import httpx
import pytest
import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.ids import DAY_MS
from greenroom.runtime.limits import KIB
from tests.support import guests, timers
from tests.support.access import Issuer, refusal
from tests.support.checkouts import ANY, keys_in, register, stock_shop, together, until
from tests.support.databases import sql
from tests.support.marks import sqlite_only
from tests.support.seams import open_in
from tests.support.servers import client, server_process
from tests.support.timers import QUICK, START

SUMMARY = {"id", "function", "version", "at", "status", "error_code", "subject", "key_id"}
SUMMARY |= {"request_id", "duration_ms", "fuel_used"}


async def kept_ids(shop, limit=200, **filters):
    ids, cursor = [], ""
    while cursor is not None:
        page = await shop.calls.list(**filters, limit=limit, cursor=cursor)
        ids, cursor = ids + [call.id for call in page.data], page.next_cursor
    return ids


def stored_ids(database_url):
    return {id for (id,) in sql(database_url, "SELECT id FROM journal")}


async def test_a_call_is_kept_once_with_all_that_it_saw_and_said(shop, api):
    await stock_shop(shop, carts=3, mugs=3)
    (function,) = (await shop.functions.list()).data
    await shop.call("function__checkout", {"cart": "k-0"})
    assert function.journal_days == 0
    changed = (await api.patch(f"/functions/{function.id}", json={"journal_days": 7})).json()
    assert (changed["journal_days"], changed["version"]) == (7, 1)

    path, request = "/tools/function__checkout/call", {"arguments": {"cart": "k-1"}}
    await api.post(path, json=request | {"dry_run": True})
    response = await api.post(path, json=request | {"idempotency_key": "k", "debug": True})
    await api.post(path, json=request | {"idempotency_key": "k"})
    refused = await shop.call("function__checkout", {"cart": 7})

    answer, (second, first) = response.json(), (await api.get("/calls")).json()["data"]
    kept = (await api.get(f"/calls/{answer['id']}")).json()
    assert first.keys() == SUMMARY
    assert kept == first | answer["debug"] | request | {"text": answer["text"]}
    assert first["request_id"] == response.headers["x-request-id"] and first["key_id"]
    assert (first["function"], first["fuel_used"]) == ("checkout", answer["fuel_used"])
    assert kept["input"]["reads"]["stock"][0]["data"] == {"left": 2}
    assert kept["output"]["result"] == answer["result"] and kept["output"]["operations"]

    failed = await shop.calls.get(second["id"])
    assert (failed.id, failed.status, failed.error_code) == (
        refused.id,
        "failed",
        "invalid_arguments",
    )
    assert (failed.arguments, failed.input, failed.text) == ({"cart": 7}, None, refused.text)


@sqlite_only
async def test_cached_answers_and_large_documents(shop):
    await register(shop, "echo", guests.echo(), journal_days=1)
    most = 256 * KIB - len('{"arguments":{"a":""}}')
    for size, is_cached in ((1, False), (1, True), (most, False), (most + 1, False)):
        call = await shop.call("function__echo", arguments := {"a": "x" * size})
        kept = await shop.calls.get(call.id)
        assert (call.cached, kept.arguments, kept.text) == (is_cached, arguments, call.text)
        assert kept.input == kept.output == ({"arguments": arguments} if size <= most else None)


async def test_every_filter_agrees_with_a_plain_list(shop, clock):
    for name in ("a", "b"):
        await register(shop, name, guests.puppet(), journal_days=1)
    made = []
    cases = itertools.product("ab", (None, "ann", "bob"), (False, True))
    for number, (name, person, fails) in enumerate([*cases] * 2):
        clock.at_ms = START + number * 7 % 5
        caller = shop.for_person(person) if person else shop
        call = await caller.call(f"function__{name}", {"panic": fails})
        made.append((clock.at_ms, call.id, name, call.status, person))
    clock.at_ms = START + 5
    choices = (None, "a"), (None, "failed", "succeeded"), (None, "ann"), (False, True)
    for function, status, subject, has_period in itertools.product(*choices):
        period = {"since": START + 1, "until": START + 3} if has_period else {}
        expected = [
            id
            for at, id, *facts in sorted(made, reverse=True)
            if all(
                want in (None, fact)
                for want, fact in zip((function, status, subject), facts, strict=True)
            )
            and (not has_period or START + 1 <= at <= START + 3)
        ]
        filters = {"function": function, "status": status, "subject": subject} | period
        assert await kept_ids(shop, 5, **filters) == expected != []
    assert await kept_ids(shop, function="none") == []
    assert await refusal(shop.calls.list(cursor="YWZ0ZXI6eCB5")) == "validation_error"


@sqlite_only
async def test_the_setting_is_the_functions_and_a_full_admins(runtime, keys, shop):
    fields = ANY | {"module": guests.echo()}
    function = await shop.functions.create("echo", **fields, journal_days=7)
    assert (await shop.functions.deploy("echo", **fields, journal_days=3)).version == 1
    later = fields | {"description": "Another."}
    assert (await shop.functions.create_version(function.id, **later)).journal_days == 3
    assert (await shop.functions.update(function.id, enabled=True)).journal_days == 3
    assert [each.journal_days for each in (await shop.functions.versions(function.id)).data] == [
        3,
        3,
    ]
    (_, entry) = (await shop.audit.list(event="function.updated")).data
    assert entry.detail["journal_days"] == 3
    for days in (-1, 366, 1.5, True):
        assert (
            await refusal(shop.functions.update(function.id, journal_days=days))
            == "validation_error"
        )

    lesser = (await Issuer(runtime, keys).handle("admin", verbs=["tooling"])).functions
    assert await refusal(lesser.create("other", **fields, journal_days=1)) == "forbidden"
    assert await refusal(lesser.update(function.id, journal_days=0)) == "forbidden"
    assert await refusal(lesser.deploy("echo", **fields, journal_days=9)) == "forbidden"
    assert (await lesser.deploy("echo", **fields, journal_days=3)).version == 3


@pytest.mark.environment(sweep=SweepTuning(seconds=0.02, rows=2))
async def test_calls_leave_on_time_and_with_their_function(database_url, shop, clock):
    short, long = [await register(shop, f"f{d}", guests.puppet(), journal_days=d) for d in (2, 365)]
    days = {}
    for day, function in itertools.product(range(2), (short, long)):
        clock.at_ms = START + day * DAY_MS
        calls = await together(*(shop.call(function.tool_name, {"panic": n < 3}) for n in range(6)))
        days[day, function.name] = {call.id for call in calls}
    clock.at_ms = START + 2 * DAY_MS - 1
    assert len(await kept_ids(shop)) == 24

    clock.at_ms += 1
    assert await refusal(shop.calls.get(min(days.pop((0, "f2"))))) == "not_found"
    assert set(await kept_ids(shop)) == set().union(*days.values())
    await until(lambda: stored_ids(database_url) == set().union(*days.values()))

    await shop.functions.update(long.id, journal_days=2)
    await shop.functions.update(long.id, journal_days=365)
    await until(lambda: stored_ids(database_url) == days[1, "f2"] | days[1, "f365"])

    await shop.functions.update(long.id, journal_days=0)
    await shop.call(long.tool_name)
    await shop.functions.delete(short.id)
    await register(shop, short.name, guests.puppet(), journal_days=2)
    assert await kept_ids(shop) == []
    await until(
        lambda: not stored_ids(database_url) and not sql(database_url, "SELECT 1 FROM clearings")
    )


@pytest.mark.parametrize("by_deploy", [False, True])
async def test_a_longer_journal_keeps_no_call_that_has_expired(
    database_url, shop, clock, by_deploy
):
    function = await register(shop, "echo", guests.echo(), journal_days=2)
    ids = []
    for day in range(3):
        clock.at_ms = START + day * DAY_MS
        ids.append((await shop.call(function.tool_name)).id)
    if by_deploy:  # No sweep has come by.
        fields = ANY | {"name": "echo", "module": guests.echo(), "journal_days": 30}
        await shop.deployments.apply(functions=[fields])
    else:
        await shop.functions.update(function.id, journal_days=30)
    await until(lambda: stored_ids(database_url) == set(ids[1:]))


@pytest.mark.environment(timers=QUICK, sweep=SweepTuning(rows=2))
async def test_erasure_takes_a_persons_calls_and_those_of_their_timers(database_url, shop, clock):
    clock.at_ms = START
    await timers.furnish(shop, journal_days=1)
    for function in (await shop.functions.list()).data:
        await shop.functions.update(function.id, journal_days=1)
    for person in ("ann", "bob"):
        soon, later = timers.schedule(f"{person}-1"), timers.schedule(f"{person}-2", 5000)
        await timers.hold(shop.for_person(person), soon, later)
        await together(*(timers.attempt(shop.for_person(person)) for _ in range(3)))
    await timers.move(shop, clock, START + 1000)
    ran = (await shop.calls.list(function="release")).data
    assert [(call.subject, call.key_id, call.at) for call in ran] == [
        (None, None, START + 1000)
    ] * 2

    await shop.subjects.erase("ann")
    await timers.move(shop, clock, START + 5000)
    assert (await timers.tallies(shop))["ann-2"] == 1
    rows = sql(database_url, "SELECT person, arguments, input, output, text FROM journal")
    assert [row[0] for row in rows] == ["bob"] * 6 and "ann" not in repr(rows)
    release = next(f for f in (await shop.functions.list()).data if f.name == "release")
    assert (await shop.functions.replay(release.id)).same == 2


@sqlite_only
async def test_an_export_has_the_setting_and_no_calls(runtime, shop):
    await register(shop, "echo", guests.echo(), journal_days=7)
    await shop.call("function__echo", {"note": "private"})
    pieces = []

    async def keep(piece):
        pieces.append(piece)

    async def given():
        for piece in pieces:
            yield piece

    await runtime.export_workspace("default", keep)
    assert b"private" not in b"".join(pieces)
    await runtime.import_workspace("copy", given())
    copy = await runtime.workspace("copy")
    (function,) = (await copy.functions.list()).data
    assert (function.journal_days, await kept_ids(copy)) == (7, [])
    await copy.functions.delete(function.id)  # It has the id of the original.
    assert len(await kept_ids(shop)) == 1


async def test_after_a_kill_each_order_has_its_call_and_each_call_its_order(database_url):
    async with open_in(database_url) as runtime:
        key, shop = (await runtime.init()).api_key, await runtime.workspace()
        await stock_shop(shop, carts=500, mugs=500)
        await shop.functions.deploy(**guests.example("checkout"), journal_days=1)
        carts, answered = iter(range(500)), []

        async def buy(api):
            with pytest.raises(httpx.TransportError):
                for cart in carts:
                    request = {"arguments": {"cart": f"k-{cart}"}}
                    call = await api.post("/tools/function__checkout/call", json=request)
                    answered.append(call.json()["id"])

        async with (
            server_process(database_url, "--embedding-model", "none") as server,
            client(server.url, key) as api,
            trio.open_nursery() as buyers,
        ):
            for _ in range(16):
                buyers.start_soon(buy, api)
            await until(lambda: len(answered) > 40)
            server.process.kill()
        await shop.records.put("stock", "MUG", {"left": 0})  # It waits for a commit under way.
        kept = [await shop.calls.get(id) for id in await kept_ids(shop)]
        assert set(answered) <= {call.id for call in kept}
        orders = [json.loads(call.text)["operations"][1]["key"] for call in kept]
        assert sorted(orders) == await keys_in(shop, "orders")
