"""Idempotency keys on calls and batches."""

import time

import pytest
import trio
from msgspec import to_builtins

import greenroom
from tests.support import guests
from tests.support.checkouts import keys_in, register_tally
from tests.support.databases import sql
from tests.support.datastores import contents, count, delete, next_number, put
from tests.support.functions import add_version, apply, mirror, register, relay
from tests.support.refusals import refused

DAY_MS = 24 * 60 * 60 * 1000


async def stock_with_tools(shop):
    await shop.datastores.create("d")
    await register(shop, "relay", relay(), writes=["d"])
    for name in "count", "twin":
        await register(shop, name, mirror(count("d")), writes=["d"])
    return shop


@pytest.fixture
async def counting(shop):
    return await stock_with_tools(shop)


def replay_of(answer):
    return to_builtins(answer) | {"idempotent_replay": True}


async def test_a_repeat_gets_the_first_answer_even_after_a_restart(database_url):
    async def send(shop, arguments):
        return (
            await shop.call("function__count", arguments, idempotency_key="😀" * 256),
            await shop.datastores.batch([put("d", "k", arguments)], idempotency_key="batch"),
        )

    async with greenroom.open_runtime(database_url) as runtime:
        shop = await stock_with_tools(await runtime.workspace())
        first = await send(shop, {"a": 1, "b": 2})
        assert [answer.idempotent_replay for answer in first] == [False, False]
        assert to_builtins(await send(shop, {"b": 2.0, "a": 1})) == tuple(map(replay_of, first))
    async with greenroom.open_runtime(database_url) as runtime:
        shop = await runtime.workspace()
        again = await send(shop, {"a": 1, "b": 2})
        assert to_builtins(again) == tuple(map(replay_of, first))
        assert again[0].result == first[0].result == {"arguments": {"a": 1, "b": 2}}
        assert ((await shop.records.get("d", "k")).revision, await next_number(shop, "d")) == (1, 2)


async def test_repeats_in_flight_at_once_are_applied_once(counting):
    request = {"name": "function__count", "idempotency_key": "call"}
    calls = (await counting.tools.call_many([request] * 20)).data
    batches = []

    async def batch():
        batches.append(await counting.datastores.batch([count("d")], idempotency_key="batch"))

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(batch)
    for answers in calls, batches:
        (first,) = [answer for answer in answers if not answer.idempotent_replay]
        assert [replay_of(answer) for answer in answers] == [replay_of(first)] * 20
    assert await next_number(counting, "d") == 3


async def test_of_two_tools_that_race_for_one_key_only_one_is_applied(counting):
    await counting.datastores.create("apart")
    await register(counting, "apart", mirror(count("apart")), writes=["apart"])
    requests = [
        {"name": f"function__{name}", "idempotency_key": str(number)}
        for number in range(10)
        for name in ("count", "apart")
    ]
    calls = (await counting.tools.call_many(requests)).data
    for one, other in zip(calls[::2], calls[1::2], strict=True):
        assert {one.error_code, other.error_code} == {None, "idempotency_conflict"}
    assert await next_number(counting, "d") + await next_number(counting, "apart") == 12


async def test_a_key_cannot_be_used_for_another_request(counting):
    await counting.call("function__count", idempotency_key="k")
    await counting.datastores.batch([count("d")], idempotency_key="batch")
    sound = {"name": "function__count", "idempotency_key": "k"}
    for change in [
        {"name": "function__twin"},
        {"arguments": {"a": 1}},
        {"version": 1},
        {"idempotency_key": "batch"},
    ]:
        with refused("idempotency_conflict"):
            await counting.tools.call(**sound | change)
    for key in "k", "batch":
        with refused("idempotency_conflict"):
            await counting.datastores.batch([count("d")] * 2, idempotency_key=key)
    assert await next_number(counting, "d") == 3


async def test_a_new_live_version_does_not_end_a_replay(local_shop):
    function = await register(local_shop, "f", guests.answering({"result": 1}))
    first = await local_shop.call("function__f", idempotency_key="k")
    await add_version(local_shop, function, mirror(), writes=["absent"])
    again = await local_shop.call("function__f", idempotency_key="k")
    assert (to_builtins(again), again.result) == (replay_of(first), {"result": 1})


async def test_keys_are_kept_apart_by_workspace_credential_and_person(runtime, keys, shop):
    other = await runtime.workspace("other")
    for each in shop, other:
        await register(each, "f", guests.echo())
    by_key = await runtime.authenticate(keys.api_key)
    callers = shop, other, by_key, by_key.for_person("u1"), by_key.for_person("u2")
    for is_replay in False, True:
        for number, caller in enumerate(callers):
            call = await caller.call("function__f", {"n": number}, idempotency_key="k")
            assert (call.idempotent_replay, call.result["arguments"]) == (is_replay, {"n": number})


async def test_a_failure_does_not_use_up_its_key(counting):
    operation = delete("d", "k", if_match="*")
    assert (await apply(counting, operation, idempotency_key="k")).error_code == "conflict"
    with refused("conflict"):
        await counting.datastores.batch([operation], idempotency_key="k")
    await counting.records.put("d", "k", {})
    call = await apply(counting, operation, idempotency_key="k")
    assert (call.error_code, call.idempotent_replay) == (None, False)
    assert await contents(counting, "d") == {}


async def test_a_dry_run_neither_stores_nor_replays(counting):
    for dry_run, arguments in (True, {}), (False, {}), (True, {}), (True, {"other": 1}):
        call = await counting.call(
            "function__count", arguments, idempotency_key="k", dry_run=dry_run
        )
        assert (call.error_code, call.idempotent_replay, call.runs) == (None, False, 1)
    assert await next_number(counting, "d") == 2


async def test_a_key_is_free_again_after_24_hours(counting, database_url):
    async def is_replay(arguments):
        call = await counting.call("function__count", arguments, idempotency_key="k")
        return call.idempotent_replay

    def age(milliseconds):
        sql(database_url, f"UPDATE receipts SET expires_at = expires_at - {milliseconds}")

    started = time.time_ns() // 10**6
    assert not await is_replay({})
    ((expires_at,),) = sql(database_url, "SELECT expires_at FROM receipts")
    assert started <= expires_at - DAY_MS <= time.time_ns() // 10**6
    age(DAY_MS - 600_000)
    assert await is_replay({})
    age(600_000)
    assert [await is_replay({"other": 1}) for _ in range(2)] == [False, True]
    assert await next_number(counting, "d") == 3


async def test_a_replay_is_audited_as_a_call_that_did_nothing(counting):
    for _ in range(2):
        await apply(counting, put("d", "k", {}), idempotency_key="k")
    replay, first = (e.detail for e in (await counting.audit.list(event="function.called")).data)
    assert (first["runs"], first["operations"]) == (1, 1)
    assert (replay["runs"], replay["operations"], replay["fuel_used"]) == (0, 0, 0)
    assert replay["idempotent_replay"] is True
    assert len((await counting.audit.list(event="record.put")).data) == 1


async def test_several_calls_are_repeated_safely_even_after_their_tool_is_gone(shop, api):
    await register_tally(shop)
    request = {
        "json": {"calls": [{"name": "function__tally"}] * 2},
        "headers": {"idempotency-key": "k"},
    }
    first = (await api.post("/tools/calls", **request)).json()["data"]
    [function] = (await shop.functions.list()).data
    for enabled in (True, False):
        await shop.functions.update(function.id, enabled=enabled)
        again = (await api.post("/tools/calls", **request)).json()["data"]
        assert again == [call | {"idempotent_replay": True} for call in first]
    assert await keys_in(shop, "tally") == ["N-1", "N-2"]
