"""Calling tools: the input, the answer, the cache, several calls at once, and the audit."""

import json

from msgspec import to_builtins

import greenroom
from tests.support import guests
from tests.support.functions import MIB, add_version, read, register
from tests.support.refusals import refused
from tests.support.seams import open_in, sandbox_that


async def test_an_answer_has_exactly_the_documented_fields(shop, clock):
    clock.at_ms = clock.now_ms()
    await register(shop, "f", guests.printing(b'{"z": 1.50, "a": 2}\n'))
    call = await shop.call("function__f")
    assert to_builtins(call) == {
        "object": "tool_call",
        "id": call.id,
        "name": "function__f",
        "version": 1,
        "status": "succeeded",
        "text": '{"z": 1.50, "a": 2}',
        "error_code": None,
        "fuel_used": call.fuel_used,
        "runs": 1,
        "cached": False,
        "approval_id": None,
        "idempotent_replay": False,
        "duration_ms": 0,
    }
    assert call.fuel_used > 0


async def test_the_duration_includes_the_run_and_a_repeat_gives_the_same(sqlite_url, clock):
    def take_250_ms(_stdin):
        clock.at_ms += 250

    async with open_in(sqlite_url, clock=clock, sandbox=sandbox_that(take_250_ms)) as runtime:
        shop = await runtime.workspace()
        await register(shop, "f", guests.echo())
        clock.at_ms = clock.now_ms()
        calls = [await shop.call("function__f", idempotency_key="k") for _ in range(2)]
    assert [call.duration_ms for call in calls] == [250, 250]


async def test_the_input_is_canonical(local_shop):
    await register(local_shop, "echo", guests.echo())
    arguments = {
        "😀": [2.0, -0.0, 1e18, 0.1, 19.99, 1e-7, 1e300],
        "\uff5e": [2**63 - 1, -(2**63), 2**64 - 1],
        "a": {"y": None, "x": 'é "\n'},
        "B": True,
    }
    assert (await local_shop.call("function__echo", arguments)).text == (
        '{"arguments":{"B":true,"a":{"x":"é \\"\\n","y":null},'
        '"\uff5e":[9223372036854775807,-9223372036854775808,18446744073709551615],'
        '"😀":[2,0,1000000000000000000,0.1,19.99,1e-7,1e300]}}'
    )
    assert (await local_shop.call("function__echo")).text == '{"arguments":{}}'


async def test_each_failure_has_its_code_and_is_audited_and_never_cached(local_shop):
    clock = {
        "imports": guests.wasi_import("clock_time_get", "i32 i64 i32"),
        "first": "(drop (call $clock_time_get (i32.const 0) (i64.const 0) (i32.const 32)))",
    }
    needs_n = {"type": "object", "required": ["n"]}
    reads = {"reads": [read("r", "d", key="arguments.k")]}
    not_objects = b"", b"[]", b"{}{}", b'{"a":NaN}', b'{"a":1e999}', b'{"a":"\xff"}'
    unstorable = b'{"a":"\\u0000"}', b'{"a":"\\ud800"}', b'{"a":' * 65 + b"1" + b"}" * 65
    cases = [
        (guests.echo(), {"parameters": needs_n}, "invalid_arguments", "'n'"),
        (guests.command("unreachable"), {}, "trapped", "unreachable"),
        (guests.answering({}, **clock), {}, "trapped", "frozen"),
        (guests.spinner(), {"fuel_limit": 1000}, "out_of_fuel", "1,000"),
        (guests.memory_eater(), {"memory_limit_bytes": MIB}, "out_of_memory", "1 MiB"),
        (guests.exiting(3), {}, "executor_failed", "3"),
        (guests.flooder(), {}, "invalid_output", "1 MiB"),
        (guests.answering({}), {"output_schema": needs_n}, "invalid_output", "output_schema"),
        (guests.answering({"n": 1}), reads, "invalid_output", "result"),
        (guests.answering({"result": 1}), reads, "invalid_output", "result"),
        (guests.answering({"result": {}, "operations": 1}), reads, "invalid_output", "operations"),
        *((guests.printing(raw), {}, "invalid_output", "") for raw in not_objects + unstorable),
    ]
    for index, (module, fields, code, words) in enumerate(cases):
        function = await register(local_shop, f"f{index}", module, **fields)
        for _ in range(2):
            call = await local_shop.call(function.tool_name)
            assert (call.status, call.error_code, call.result) == ("failed", code, None), index
            assert (call.cached, call.runs) == (False, int(code != "invalid_arguments"))
            assert words in call.text
    entries = (await local_shop.audit.list(event="function.called")).data
    assert [e.detail["outcome"] for e in entries[::-2]] == [code for _, _, code, _ in cases]
    await register(local_shop, "frozen", guests.answering({}, **clock), wasi="frozen")
    assert (await local_shop.call("function__frozen")).result == {}


async def test_the_operators_limits_bound_a_call(sqlite_url):
    limits = {"input_bytes": 40, "output_bytes": 30, "run_ms": 200, "max_fuel": 10**15}
    async with greenroom.open_runtime(sqlite_url, limits=limits) as runtime:
        shop = await runtime.workspace()
        await register(shop, "echo", guests.echo())
        await register(shop, "spin", guests.spinner(), fuel_limit=10**15)
        overhead = len('{"arguments":{"a":""}}')
        for size, code in [
            (30, None),
            (31, "invalid_output"),
            (40, "invalid_output"),
            (41, "invalid_arguments"),
        ]:
            call = await shop.call("function__echo", {"a": "x" * (size - overhead)})
            assert call.error_code == code
        assert "input_bytes" in call.text
        assert (await shop.call("function__spin")).error_code == "timeout"


async def test_a_malformed_request_is_refused_on_its_field(local_shop):
    await register(local_shop, "f", guests.echo())
    for change, field in [
        *(({"name": n}, "name") for n in ("f", "function__", "function__g", "function__f\n")),
        ({"arguments": []}, "arguments"),
        ({"arguments": {"a": [float("nan")]}}, "arguments.a[0]"),
        ({"arguments": {"a": "\0"}}, "arguments.a"),
        ({"version": 0}, "version"),
        ({"version": 2**40}, "version"),
        ({"dry_run": "yes"}, "dry_run"),
        ({"idempotency_key": ""}, "idempotency_key"),
        ({"idempotency_key": "k" * 257}, "idempotency_key"),
        ({"args": {}}, "args"),
    ]:
        with refused("validation_error", field):
            await local_shop.tools.call(**{"name": "function__f"} | change)


async def test_the_cache_is_kept_apart_by_arguments_version_key_and_person(runtime, keys, shop):
    function = await register(shop, "f", guests.echo())
    first = await shop.call("function__f", {"a": 1, "b": 2})
    again = await shop.call("function__f", {"b": 2.0, "a": 1})
    assert (again.cached, again.runs, again.text) == (True, 0, first.text)
    assert again.id != first.id
    assert not (await shop.call("function__f", {"a": True, "b": 2})).cached
    by_key = await runtime.authenticate(keys.api_key)
    for caller in by_key, shop.for_person("u1"), shop.for_person("u2"):
        calls = [await caller.call("function__f", {"a": 1, "b": 2}) for _ in range(2)]
        assert [call.cached for call in calls] == [False, True]
    await add_version(shop, function, guests.answering({"new": True}))
    assert (await shop.call("function__f", {"a": 1, "b": 2})).result == {"new": True}


async def test_a_version_with_reads_writes_or_context_is_never_cached(local_shop):
    await local_shop.datastores.create("d")
    for name, value in (
        ("reads", read("r", "d", key="'k'")),
        ("writes", "d"),
        ("context", "subject"),
    ):
        await register(local_shop, name, guests.answering({"result": {}}), **{name: [value]})
        calls = [await local_shop.call(f"function__{name}") for _ in range(2)]
        assert [(c.error_code, c.cached, c.runs) for c in calls] == [(None, False, 1)] * 2


async def test_several_calls_are_independent_and_answered_in_order(shop):
    await register(shop, "echo", guests.echo())
    await register(shop, "trap", guests.command("unreachable"))
    await shop.call("function__echo", idempotency_key="used")
    requests = [{"name": "function__echo", "arguments": {"n": n}} for n in range(98)]
    odd_ones = [{"name": "function__trap"}, requests[0] | {"idempotency_key": "used"}]
    trapped, clashed, *echoes = (await shop.tools.call_many(odd_ones + requests)).data
    assert (trapped.error_code, clashed.error_code) == ("trapped", "idempotency_conflict")
    assert (clashed.status, clashed.name, clashed.version) == ("failed", "function__echo", 1)
    assert [call.result["arguments"]["n"] for call in echoes] == [*range(98)]


async def test_a_faulty_list_of_calls_starts_none_of_them(local_shop):
    await register(local_shop, "f", guests.echo())
    sound = {"name": "function__f"}
    for calls, field, words in [
        ([sound] * 101, "calls", "calls_per_request"),
        ([sound, {"name": "function__g"}], "calls[1].name", "function__g"),
        ([sound, sound | {"args": {}}], "calls[1].args", "not a known field"),
    ]:
        with refused("validation_error", field, words):
            await local_shop.tools.call_many(calls)
    assert (await local_shop.tools.call_many([])).data == []
    assert (await local_shop.usage.list()).data == []


async def test_every_call_leaves_one_audit_and_one_usage_row_without_its_content(runtime, shop):
    other = await runtime.workspace("other")
    for each in shop, other:
        await register(each, "f", guests.echo(), parameters={"type": "object", "required": ["a"]})
    calls = [await shop.call("function__f", {name: "confidential"}) for name in "aab"]
    await other.call("function__f", {"a": "confidential"})
    entries = (await shop.audit.list(event="function.called")).data[::-1]
    for call, entry in zip(calls, entries, strict=True):
        expected = {
            "name": "f",
            "version": 1,
            "outcome": call.error_code or "succeeded",
            "fuel_used": call.fuel_used,
            "runs": call.runs,
            "operations": 0,
        }
        assert entry.detail.items() >= expected.items()
    (foreign,) = (await other.audit.list(event="function.called")).data
    for name in "input_fingerprint", "output_fingerprint":
        first, cached, failed, elsewhere = (e.detail[name] for e in [*entries, foreign])
        assert first == cached
        assert first not in (failed, elsewhere)
    assert "confidential" not in json.dumps(to_builtins(entries))
    usage = (await shop.usage.list()).data
    assert [(row.kind, row.name) for row in usage] == [("tool_invocation", "function__f")] * 3
    assert sum(total.count for total in (await shop.usage.summary()).data) == 3
