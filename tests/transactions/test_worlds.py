"""A function's clock and randomness: fresh for each call, and the same when it runs again."""

import json
import re
from datetime import UTC, datetime

import pytest

from greenroom import GreenroomError
from greenroom.testing import open_scratch, together
from tests.support import guests
from tests.support.checkouts import ANY, register
from tests.support.refunds import log_in
from tests.support.sources import caller_of, register_source, result_of, source_in

NOW = 1_800_000_000_123
ASKED, UNASKED = {"context": ["random", "now"]}, {"wasi": "frozen"}

DRAWS = {
    "python": """
        import os, random, secrets, time, uuid
        from datetime import UTC, datetime

        def run(call):
            draws = [uuid.uuid4(), secrets.token_hex(), os.urandom(9).hex(), random.random()]
            draws += [random.Random().random(), uuid.uuid4()]
            times = [time.time() * 1000, time.time_ns() / 1e6, datetime.now(UTC).timestamp() * 1000]
            return {"draws": draws, "times": times, "context": call.context}
    """,
    "javascript": """
        const { random } = Math;
        export default ({ context }) => ({
          draws: Array.from(Array(70), random),
          times: [Date.now(), new Date().getTime(), performance.timeOrigin + performance.now()],
          context,
        });
    """,
}
ORDER = source_in(
    "python",
    """
    import uuid

    def run(call):
        key = str(uuid.uuid4())
        call.put("orders", key, {})
        return {"key": key}
    """,
)


@pytest.mark.parametrize("fields", [ASKED, UNASKED], ids=["asked", "frozen"])
@pytest.mark.parametrize("language", DRAWS)
async def test_a_source_has_the_calls_time_and_draws_anew(local_shop, clock, language, fields):
    clock.at_ms = NOW
    call = await caller_of(local_shop, source_in(language, DRAWS[language]), **fields)
    first, second = result_of(await call()), result_of(await call())
    draws = first["draws"] + second["draws"]
    assert len(set(draws)) == len(draws)
    assert all(0 <= each < 1 for each in draws if not isinstance(each, str))
    assert first["times"] == pytest.approx([NOW] * 3, abs=0.01)
    assert first["context"] == ({"now": NOW} if fields is ASKED else {})


@pytest.mark.parametrize("language", DRAWS)
@pytest.mark.parametrize("given, missing", [("now", "random"), ("random", "now")])
async def test_one_does_not_bring_the_other(local_shop, language, given, missing):
    call = await caller_of(local_shop, source_in(language, DRAWS[language]), context=[given])
    assert f'"context": ["{missing}"]' in (await call()).text


@pytest.mark.parametrize("fields", [{"context": ["random"]}, UNASKED], ids=["asked", "frozen"])
async def test_three_orders_under_uuid4_are_three_records(shop, fields):
    await shop.datastores.create("orders")
    call = await caller_of(shop, ORDER, writes=["orders"], **fields)
    keys = {result_of(each)["key"] for each in await together(call(), call(), call())}
    assert len(keys) == 3 and keys == {r.key for r in (await shop.records.list("orders")).data}


TOP_LEVELS = {
    "python": """
        import random, time, uuid
        TOP = [random.random(), str(uuid.uuid4()), time.time()]
        own, seeded = random.Random(), random.Random(7)
        own.gauss()
        random.setstate(random.getstate())

        def run(call):
            if not call.arguments:
                return {"top": TOP, "seeded": seeded.random()}
            return {"draws": [random.random(), own.gauss(), own.randrange(10**20) / 7]}
    """,
    "javascript": """
        const top = [Math.random(), Date.now()];
        (async () => { for (const n of Array(50)) await n; Math.random(); })();
        export default (call) => (call.arguments.draw ? { draws: [Math.random()] } : { top });
    """,
}


@pytest.mark.parametrize("language", TOP_LEVELS)
async def test_frozen_has_constants_only_while_loading_and_caches_what_did_not_ask(
    local_shop, language
):
    source = source_in(language, TOP_LEVELS[language])
    call = await caller_of(local_shop, source, wasi="frozen")
    loaded_apart = await caller_of(local_shop, source, wasi="frozen", memory_limit_bytes=2**26)
    assert result_of(await call()) == result_of(await loaded_apart())
    assert (await call()).cached
    first, second = await call(draw=True), await call(draw=True)
    assert not second.cached and not {*first.result["draws"]} & {*second.result["draws"]}
    with pytest.raises(GreenroomError, match=r'top level has no randomness.*"wasi": "frozen"'):
        await caller_of(local_shop, source, **ASKED)


async def test_a_frozen_source_that_asked_the_time_is_not_cached(local_shop, clock):
    code = """
        (async () => { for (const n of Array(50)) await n; Date.now(); })(); // Outlasts the import.
        export default () => ({ now: Date.now() });
    """
    source = source_in("javascript", code)
    call = await caller_of(local_shop, source, wasi="frozen")
    for clock.at_ms in NOW, NOW + 1:
        assert result_of(await call()) == {"now": clock.at_ms}


def drawing_module(under=None):
    """Answers `{"letters": ...}` with 16 random ones, or has that under the name `under`."""
    answer = {"letters": "x" * 16}
    answer = {under: answer} if under else answer
    start = guests.PAGE + json.dumps(answer).index("x" * 16)
    letters = "".join(
        f"(i32.store8 (i32.const {start + n}) (i32.add (i32.const 97) "
        f"(i32.and (i32.load8_u (i32.const {1024 + n})) (i32.const 15))))"
        for n in range(16)
    )
    return guests.answering(
        answer,
        first=f"(drop (call $random_get (i32.const 1024) (i32.const 16))) {letters}",
        imports=guests.wasi_import("random_get", "i32 i32"),
    )


async def test_a_module_has_a_seed_if_it_asks_or_is_frozen_and_writes(local_shop):
    shop, transaction = local_shop, drawing_module("result")
    await shop.datastores.create("d")
    await register(shop, "asks", drawing_module(), context=["random"])
    await register(shop, "writes", transaction, wasi="frozen", writes=["d"])
    await register(shop, "pure", drawing_module(), wasi="frozen")
    for name, count in ("asks", 3), ("writes", 3), ("pure", 1):
        calls = [await shop.call(f"function__{name}", {"turn": turn}) for turn in range(3)]
        assert len({result_of(call)["letters"] for call in calls}) == count, name
    await register(shop, "strict", transaction, writes=["d"], context=["now"])
    assert '"context": ["random"]' in (await shop.call("function__strict")).text


@pytest.mark.parametrize("fields", [{"context": ["random"]}, UNASKED], ids=["asked", "frozen"])
async def test_a_write_function_has_a_seed_for_each_write(local_shop, fields):
    await register(local_shop, "stamp", drawing_module("data"), **fields)
    await local_shop.datastores.create("d", write_function="stamp")
    puts = [{"op": "put", "datastore": "d", "key": key, "data": {}} for key in "abc"]
    await local_shop.datastores.batch(puts)
    assert len({each.data["letters"] for each in (await local_shop.records.list("d")).data}) == 3


async def test_the_seed_stays_through_approval_and_replay_and_is_not_shown(runtime, keys, shop):
    await shop.datastores.create("orders")
    fields = {"writes": ["orders"], "context": ["random"], "approval": {"show": "result.key"}}
    function = await register_source(shop, "order", ORDER, journal_days=1, **fields)
    asked = await shop.call("function__order", debug=True)
    request = await shop.approvals.get(asked.approval_id)
    seed = (await shop.calls.get(asked.id)).seed
    assert re.fullmatch("[0-9a-f]{64}", seed)
    assert asked.debug.input == {"arguments": {}, "context": {}}
    owner = await log_in(runtime, keys)
    approved = await owner.approvals.approve(request.id, request.revision)
    assert approved.call.result == {"key": request.shown}
    assert await shop.records.get("orders", request.shown)
    assert (await shop.calls.get(asked.id)).seed == seed
    shown = asked, request, approved, await shop.calls.list(), await shop.audit.list()
    assert seed not in repr(shown)
    replay = await shop.functions.replay(function.id, version=1)
    assert (replay.same, replay.different, replay.skipped) == (1, 0, 0)


@pytest.mark.parametrize("language", DRAWS)
async def test_a_replay_has_the_kept_calls_time_and_seed(local_shop, clock, language):
    source, clock.at_ms = source_in(language, DRAWS[language]), NOW
    function = await register_source(local_shop, "f", source, journal_days=1, **UNASKED)
    result_of(await local_shop.call("function__f"))
    clock.at_ms += 5000
    assert (await local_shop.functions.replay(function.id, version=1)).same == 1


async def test_secrets_do_not_depend_on_what_random_has_drawn(local_shop):
    code = "import random, secrets\ndef run(call): {}; return {{'token': secrets.token_hex()}}"
    first, second = (source_in("python", code.format(each)) for each in ("pass", "random.random()"))
    function = await register_source(local_shop, "f", first, journal_days=1, **ASKED)
    result_of(await local_shop.call("function__f"))
    await local_shop.functions.create_version(function.id, source=second, **ANY | ASKED)
    assert (await local_shop.functions.replay(function.id, version=2)).same == 1


async def test_a_timer_in_a_scratch_runtime_has_its_own_time_and_seed():
    code = """
        import uuid
        from datetime import UTC, datetime

        def run(call):
            call.put("ticks", str(uuid.uuid4()), {"at": datetime.now(UTC)})
            return {}
    """
    async with open_scratch(records={"ticks": {}}) as scratch:
        fields = {"internal": True, "cron": "0 * * * *", "writes": ["ticks"], **ASKED}
        await register_source(scratch.admin, "tick", source_in("python", code), **fields)
        await scratch.advance(3 * 3600)
        times = [datetime.fromisoformat(t["at"]) for t in (await scratch.records("ticks")).values()]
    assert len({at.hour for at in times}) == 3 and {at.minute for at in times} == {0}
    assert max(times) > datetime.now(UTC)


async def test_no_expression_can_read_the_seed(local_shop):
    read = {"kind": "query", "as": "q", "datastore": "d", "where": {"n": {"eq": "context.random"}}}
    for fields in {"reads": [read]}, {"writes": ["d"], "approval": {"show": "context.random"}}:
        with pytest.raises(GreenroomError, match="random"):
            await register(local_shop, "f", guests.echo(), context=["random"], **fields)
