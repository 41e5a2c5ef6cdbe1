"""Declared reads, context, the operations that a module returns, and dry runs."""

import json
import time

import greenroom
from tests.support import guests
from tests.support.datastores import NEEDS_LEFT, contents, count, delete, fill, next_number, put
from tests.support.functions import apply, mirror, read, register, relay


async def test_reads_build_on_each_other_and_keep_the_order_of_their_keys(shop):
    await fill(shop, carts={"c": {"skus": ["B", "none", "A", "B"]}}, stock={"A": {}, "B": {"n": 2}})
    reads = [
        read("cart", "carts", key="arguments.cart"),
        read("stock", "stock", keys="reads.cart.data.skus"),
        read("nowhere", "absent", key="'c'"),
        read("none", "stock", keys="`[]`"),
    ]
    await register(shop, "f", mirror(), reads=reads)

    async def shown(datastore, key):
        record = await shop.records.get(datastore, key)
        return {"key": key, "data": record.data, "etag": record.etag}

    a, b = await shown("stock", "A"), await shown("stock", "B")
    empty = {"cart": None, "stock": None, "nowhere": None, "none": []}
    assert (await shop.call("function__f", {"cart": "c"})).result == {
        "arguments": {"cart": "c"},
        "reads": empty | {"cart": await shown("carts", "c"), "stock": [b, None, a, b]},
    }
    for arguments in {}, {"cart": "unknown"}:
        assert (await shop.call("function__f", arguments)).result["reads"] == empty


async def test_a_module_sees_records_in_canonical_form_and_never_stale(shop):
    await shop.datastores.create("d")
    await register(shop, "f", mirror(), reads=[read("r", "d", key="'k'")])
    for number in 1, 2:
        record = await shop.records.put("d", "k", {"z": float(number), "a": 2**63 - 1})
        shown = f'{{"data":{{"a":{2**63 - 1},"z":{number}}},"etag":{json.dumps(record.etag)}'
        assert (await shop.call("function__f")).text == (
            f'{{"result":{{"arguments":{{}},"reads":{{"r":{shown},"key":"k"}}}}}},"operations":[]}}'
        )


async def test_an_expression_without_a_valid_key_fails_the_call_before_it_runs(local_shop):
    reads = [
        read("one", "d", key="arguments.one"),
        read("many", "d", keys="arguments.many"),
        read("raises", "d", key="arguments.raises && to_string(abs(arguments.raises))"),
    ]
    await register(local_shop, "f", mirror(), reads=reads)
    for alias, values in {
        "one": [1, False, "", "a\n", "k" * 257, ["k"], {}],
        "many": ["k", "", {}, [1], [None], [["k"]], [""], ["k"] * 101],
        "raises": ["text"],
    }.items():
        for value in values:
            call = await local_shop.call("function__f", {alias: value})
            assert (call.error_code, call.runs) == ("invalid_arguments", 0), value
            assert repr(alias) in call.text
    call = await local_shop.call("function__f", {"many": [str(n) for n in range(100)]})
    assert call.result["reads"]["many"] == [None] * 100


async def test_records_count_towards_the_input_limit(sqlite_url):
    async with greenroom.open_runtime(sqlite_url, limits={"input_bytes": 1000}) as runtime:
        shop = await runtime.workspace()
        await fill(shop, d={"k": {"a": "x" * 500}})
        await register(shop, "f", mirror(), reads=[read("r", "d", keys="arguments.keys")])
        fits, too_much = [await shop.call("function__f", {"keys": ["k"] * n}) for n in (1, 2)]
        assert (fits.error_code, too_much.error_code) == (None, "invalid_arguments")
        assert "input_bytes" in too_much.text


async def test_context_comes_from_the_server_and_reaches_expressions(local_shop):
    await fill(local_shop, carts={"u1": {"n": 1}, "u2": {"n": 2}})
    reads = [read("cart", "carts", key="context.subject")]
    module = mirror(delete("carts", "u1"))
    fields = {"reads": reads, "writes": ["carts"], "context": ["subject"]}
    await register(local_shop, "caller", module, **fields)
    await register(local_shop, "backend", module, **fields, runs_as="backend")
    await register(local_shop, "clock", guests.echo(), context=["subject", "now"])
    person = local_shop.for_person("u1")
    assert (await person.call("function__caller")).error_code == "denied_by_policy"
    seen = (await person.call("function__backend", {"context": {"subject": "u2"}})).result
    assert (seen["context"], seen["reads"]["cart"]["data"]) == ({"subject": "u1"}, {"n": 1})
    assert await contents(local_shop, "carts") == {"u2": {"n": 2}}
    before = time.time_ns() // 10**6
    context = (await local_shop.call("function__clock")).result["context"]
    assert before <= context.pop("now") <= time.time_ns() // 10**6
    assert context == {"subject": None}


async def test_the_checkout_places_an_order_and_its_dry_run_only_shows_it(shop):
    cart = {"lines": [{"sku": "MUG", "quantity": 3, "price_cents": 850}]}
    await fill(shop, orders={}, stock={"MUG": {"left": 5}}, carts={"k": cart, "late": cart})
    await shop.functions.create(**guests.example("checkout"))
    dry = await shop.call("function__checkout", {"cart": "k"}, dry_run=True)
    assert await contents(shop, "orders") == {}
    real = await shop.call("function__checkout", {"cart": "k"})
    for call in dry, real:
        assert (call.result, call.runs) == ({"placed": True, "total_cents": 2550}, 1)
        assert [(o["op"], o["key"], o["value"]) for o in json.loads(call.text)["operations"]] == [
            ("counter", None, 1),
            ("put", "O-1", None),
            ("put", "MUG", None),
            ("delete", "k", None),
        ]
    assert (await shop.call("function__checkout", {"cart": "late"})).result["placed"] is False
    order = {"lines": [{"sku": "MUG", "quantity": 3}], "total_cents": 2550}
    assert await contents(shop, "orders") == {"O-1": order}
    assert await contents(shop, "stock") == {"MUG": {"left": 2}}
    assert await contents(shop, "carts") == {"late": cart}


async def test_a_refused_operation_fails_the_whole_call_and_its_dry_run(shop):
    await fill(shop, d={}, stock={}, undeclared={})
    await shop.datastores.update("stock", schema=NEEDS_LEFT)
    await register(shop, "relay", relay(), writes=["d", "stock"])
    for operation in [
        put("stock", "k", {}),
        put("undeclared", "k", {}),
        count("undeclared"),
        delete("d", "first"),
        put("d", "", {}),
        put("d", "k", {"a": "x" * 256 * 1024}),
        put("d", {"operation": 1}, {}),
        {"op": "merge"},
    ]:
        for dry_run in True, False:
            call = await apply(shop, count("d"), put("d", "first", {}), operation, dry_run=dry_run)
            assert (call.error_code, call.runs) == ("executor_failed", 1)
            assert "operations[2]" in call.text
    assert "2000" in (await apply(shop, *[count("d")] * 2001)).text
    assert (await contents(shop, "d"), await next_number(shop, "d")) == ({}, 1)
    assert (await shop.audit.list(event="record.put")).data == []


async def test_a_call_fails_before_it_runs_while_a_written_datastore_is_missing(shop):
    await register(shop, "relay", relay(), writes=["later"])
    call = await apply(shop)
    assert (call.error_code, call.runs) == ("executor_failed", 0)
    assert "later" in call.text
    await shop.datastores.create("later")
    assert (await apply(shop, put("later", "k", {}))).error_code is None


async def test_a_modules_own_condition_ends_in_conflict_after_four_runs(shop):
    await fill(shop, d={"taken": {}})
    await register(shop, "relay", relay(), writes=["d"])
    for operation in [
        put("d", "taken", {"a": 1}, if_absent=True),
        put("d", "taken", {"a": 1}, if_match='"old"'),
        delete("d", "absent", if_match='"old"'),
    ]:
        call = await apply(shop, count("d"), operation)
        assert (call.error_code, call.runs) == ("conflict", 4)
        assert operation["key"] in call.text
    entries = (await shop.audit.list(event="function.called")).data
    assert [(e.detail["runs"], e.detail["operations"]) for e in entries] == [(4, 0)] * 3
    etag = (await shop.records.get("d", "taken")).etag
    assert (await apply(shop, delete("d", "taken", if_match=etag))).runs == 1
    assert (await contents(shop, "d"), await next_number(shop, "d")) == ({}, 1)


async def test_output_schema_judges_the_result_and_operations_may_be_left_out(local_shop):
    await local_shop.datastores.create("d")
    await register(local_shop, "relay", relay(), writes=["d"], output_schema=NEEDS_LEFT)
    call = await local_shop.call("function__relay", {"result": {"left": 1}})
    assert json.loads(call.text) == {"result": {"left": 1}, "operations": []}
    assert (await apply(local_shop, put("d", "k", {}))).error_code == "invalid_output"
    assert await contents(local_shop, "d") == {}


async def test_a_modules_data_is_stored_as_written_and_audited_like_a_direct_write(shop):
    data = {"z": 2**64 - 1, "a": [2.0, "杯"]}
    await fill(shop, d={"old": {}})
    await register(shop, "f", mirror(put("d", "new", data), delete("d", "old")), writes=["d"])
    assert (await shop.call("function__f")).result == {"arguments": {}}
    assert json.dumps(await contents(shop, "d")) == json.dumps({"new": data})
    called, deleted, written = (await shop.audit.list(limit=3)).data
    direct = (await shop.audit.list(event="record.put")).data[-1]
    assert (called.event, called.detail["operations"]) == ("function.called", 2)
    assert (deleted.event, written.event) == ("record.deleted", "record.put")
    assert called.request_id == deleted.request_id == written.request_id != direct.request_id
    assert written.detail.keys() == direct.detail.keys()


async def test_calls_made_at_once_see_only_what_succeeded_before_them(shop):
    await fill(shop, d={})
    await register(shop, "f", guests.puppet(), reads=[read("r", "d", key="'sum'")], writes=["d"])
    add = {"datastore": "d", "key": "sum", "read": "r", "field": "n", "by": 1}

    def request(*operations, **options):
        arguments = {"add": add, "operations": [count("d"), *operations]}
        return {"name": "function__f", "arguments": arguments, **options}

    kinds = [
        request(),
        request(dry_run=True),
        request(count("undeclared")),
        request(delete("d", "absent", if_match="*")),
    ]
    calls = (await shop.tools.call_many(kinds * 10)).data
    assert [call.error_code for call in calls] == [None, None, "executor_failed", "conflict"] * 10
    numbers = [json.loads(call.text)["operations"][0]["value"] for call in calls[::4]]
    assert sorted(numbers) == [*range(1, 11)]
    assert (await contents(shop, "d"), await next_number(shop, "d")) == ({"sum": {"n": 10}}, 11)
    assert len((await shop.audit.list(event="function.called")).data) == 40
    assert len((await shop.audit.list(event="record.put")).data) == 10
    assert len((await shop.usage.list()).data) == 40
