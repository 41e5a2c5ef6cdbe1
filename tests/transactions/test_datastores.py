"""Datastores, their records, and batches."""

import json
import re

from msgspec import to_builtins

import greenroom
from tests.support import guests
from tests.support.datastores import NEEDS_LEFT, contents, count, delete, fill, next_number, put
from tests.support.functions import add_version, every_page, read, register
from tests.support.refusals import refused


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


async def test_an_update_changes_the_fields_given_and_null_clears(shop):
    made = await shop.datastores.create("d", description="Ø", schema=NEEDS_LEFT)
    assert (made.open_to_persons, made.write_function) == (False, None)
    assert await shop.datastores.get("d") == made
    opened = await shop.datastores.update("d", open_to_persons=True)
    assert (opened.description, opened.schema, opened.open_to_persons) == ("Ø", NEEDS_LEFT, True)
    bare = await shop.datastores.update("d", description=None, schema=None, open_to_persons=None)
    assert (bare.description, bare.schema, bare.open_to_persons) == (None, None, False)
    assert bare.created_at == made.created_at
    upper = await shop.datastores.create("E")
    assert await every_page(shop.datastores.list, limit=1) == [[upper], [bare]]
    with refused("already_exists", "name"):
        await shop.datastores.create("d")
    for name in "", "-a", "a/b", "n" * 55:
        with refused("validation_error", "name"):
            await shop.datastores.create(name)
    with refused("validation_error", "schema"):
        await shop.datastores.update("d", schema={"$ref": "#"})


async def test_a_new_schema_applies_to_later_writes(shop):
    await fill(shop, stock={"old": {"left": 0}})
    await shop.datastores.update("stock", schema=NEEDS_LEFT)
    with refused("validation_error", "data", "left"):
        await shop.records.put("stock", "old", {})
    await shop.records.put("stock", "new", {"left": 1})
    assert await contents(shop, "stock") == {"new": {"left": 1}, "old": {"left": 0}}


async def test_a_datastore_goes_with_its_records_and_counters_unless_in_live_use(shop):
    await fill(shop, d={"k": {}}, kept={"k": {}})
    await shop.datastores.batch([count("d"), count("kept")])
    function = await register(shop, "user", guests.echo(), writes=["d"])
    for next_version in {"reads": [read("r", "d", key="'k'")]}, {}:
        with refused("in_use", saying="user"):
            await shop.datastores.delete("d")
        await add_version(shop, function, guests.echo(), **next_version)
    await shop.datastores.delete("d")
    for method, *arguments in [
        (shop.datastores.get,),
        (shop.datastores.update,),
        (shop.datastores.delete,),
        (shop.records.list,),
        (shop.records.get, "k"),
        (shop.records.put, "k", {}),
        (shop.records.delete, "k"),
    ]:
        with refused("not_found", saying="datastore"):
            await method("d", *arguments)
    await shop.datastores.create("d")
    assert (await contents(shop, "d"), await next_number(shop, "d")) == ({}, 1)
    assert (await contents(shop, "kept"), await next_number(shop, "kept")) == ({"k": {}}, 2)


async def test_a_put_replaces_the_whole_record_and_an_old_etag_never_matches(shop):
    await shop.datastores.create("d")
    first = await shop.records.put("d", "k", {"a": 1}, if_absent=True)
    assert re.fullmatch(r'"dsr_\w{26}\.1"', first.etag)
    second = await shop.records.put("d", "k", {"b": 2}, if_match=first.etag)
    assert (second.data, second.etag) == ({"b": 2}, first.etag.replace(".1", ".2"))
    assert second.created_at == first.created_at <= second.updated_at
    for condition in {"if_match": first.etag}, {"if_match": ""}, {"if_absent": True}:
        with refused("precondition_failed"):
            await shop.records.put("d", "k", {}, **condition)
        with refused("precondition_failed"):
            await shop.records.delete("d", "k", **condition)
    assert await shop.records.get("d", "k", if_match=f"{first.etag}, {second.etag}") == second
    await shop.records.delete("d", "k", if_match="*")
    assert await shop.records.get("d", "k") is None
    with refused("not_found", saying="record"):
        await shop.records.delete("d", "k")
    with refused("precondition_failed"):
        await shop.records.put("d", "k", {}, if_match="*")
    assert (await shop.records.put("d", "k", {"a": 1})).revision == 1
    with refused("precondition_failed"):
        await shop.records.get("d", "k", if_match=first.etag)


async def test_values_come_back_as_they_went_in(shop):
    data = {
        "zebra": [2**63 - 1, -(2**63), 2**64 - 1, 2**53 + 1, 2.0, -0.0, 19.99, 5e-324, 1e308],
        "b": {"z": None, "": False, "a": []},
        "aa": [
            "日本語",
            "مرحبا",
            "👩‍👩‍👧",
            "e\u0301",
            "é",
            "\\u0000",
            "\x01\n\u2028\uffff",
            "'; --",
        ],
        "deep": nested(55),
    }
    keys = ["a/b?c#%20 ", '"\\{,}', "NULL", "1", "01", "e\u0301", "é", "😀" * 256]
    await fill(shop, d=dict.fromkeys(keys, data))
    assert json.dumps(await contents(shop, "d")) == json.dumps(dict.fromkeys(sorted(keys), data))
    for key in keys:
        assert (await shop.records.put("d", key, data)).revision == 2
        assert json.dumps((await shop.records.get("d", key)).data) == json.dumps(data)
        await shop.records.delete("d", key)
    assert await contents(shop, "d") == {}


async def test_what_cannot_come_back_is_refused(shop):
    await shop.datastores.create("d")
    for value in float("nan"), float("inf"), -float("inf"), "\0", "\ud800", b"", {1}, 10**400:
        with refused("validation_error", "data.a[0]"):
            await shop.records.put("d", "k", {"a": [value]})
    largest = {"a": "é" * ((256 * 1024 - len('{"a":""}')) // 2)}
    for data, words in [
        ([], "object"),
        ({"\0": 1}, "NUL"),
        ({1: 1}, "not text"),
        (nested(64), "json_depth"),
        ({"a": largest["a"] + "x"}, "record_bytes"),
    ]:
        with refused("validation_error", saying=words):
            await shop.records.put("d", "k", data)
    for key in "", "a\n", "\0", "\x7f", "\x85", "\udc00", "k" * 257:
        with refused("validation_error", "key"):
            await shop.records.put("d", key, {})
    assert await contents(shop, "d") == {}
    for data in largest, nested(63):
        assert (await shop.records.put("d", "k", data)).data == data


async def test_records_are_listed_by_code_point_and_a_prefix_is_plain_text(shop):
    last = "\U0010ffff"
    keys = ["a", "a b", "a%", "a_", "ab", "a\\", "A", "Z", "10", "9", "é", "\ud7ff", "\ue000"]
    keys += ["\uff5e", "😀", last, last * 2, f"a{last}", f"a{last}b", "b"]
    await fill(shop, d={key: {} for key in keys})
    for prefix in "", "a", "A", "a%", "a_", "a\\", "\ud7ff", last, f"a{last}", "none":
        pages = await every_page(shop.records.list, "d", prefix=prefix, limit=2)
        listed = [record.key for page in pages for record in page]
        assert listed == sorted(key for key in keys if key.startswith(prefix))


async def test_paging_neither_skips_nor_repeats_while_records_come_and_go(shop):
    await fill(shop, d={f"{n:03}": {} for n in range(100)})
    first = await shop.records.list("d")
    assert [record.key for record in first.data] == [f"{n:03}" for n in range(50)]
    await shop.datastores.batch(
        [delete("d", "049"), delete("d", "000"), put("d", "0", {}), put("d", "001", {"a": 1})]
    )
    second = await shop.records.list("d", cursor=first.next_cursor)
    assert [record.key for record in second.data] == [f"{n:03}" for n in range(50, 100)]
    assert second.next_cursor is None
    for field, value in ("limit", 0), ("limit", 201), ("cursor", "nonsense"), ("cursor", "é"):
        with refused("validation_error", field):
            await shop.records.list("d", **{field: value})


async def test_a_batch_answers_each_operation_with_all_seven_fields(shop):
    await fill(shop, orders={}, carts={"k": {}, "kept": {}})
    answer = await shop.datastores.batch(
        [
            count("orders"),
            count("orders"),
            count("orders", "other"),
            count("carts"),
            put("orders", {"operation": 1, "prefix": "O-"}, {"n": 2}, if_absent=True),
            put("orders", {"operation": 0}, {"n": 1}),
            put("carts", "kept", {"a": 1}),
            delete("carts", "k"),
            delete("carts", "absent"),
        ]
    )

    async def stored(datastore, key, created):
        etag = (await shop.records.get(datastore, key)).etag
        return {"op": "put", "datastore": datastore, "key": key, "etag": etag, "created": created}

    expected = [
        *({"op": "counter", "datastore": "orders", "value": value} for value in (1, 2, 1)),
        {"op": "counter", "datastore": "carts", "value": 1},
        await stored("orders", "O-2", True),
        await stored("orders", "1", True),
        await stored("carts", "kept", False),
        delete("carts", "k", deleted=True),
        delete("carts", "absent", deleted=False),
    ]
    nulls = dict.fromkeys(["key", "etag", "created", "value", "deleted"])
    assert to_builtins(answer) == {"operations": [nulls | result for result in expected]}
    assert await contents(shop, "carts") == {"kept": {"a": 1}}


async def test_a_failed_batch_names_its_operation_writes_nothing_and_takes_no_number(shop):
    await fill(shop, d={"k": {}}, stock={})
    await shop.datastores.update("stock", schema=NEEDS_LEFT)
    trail = await shop.audit.list()
    conflicts = [
        put("d", "k", {}, if_absent=True),
        put("d", "k", {}, if_match='"old"'),
        put("d", "absent", {}, if_match='"old"'),
        delete("d", "k", if_match='"old"'),
        delete("d", "absent", if_match='"old"'),
    ]
    faults = [
        put("stock", "k", {}),
        put("absent", "k", {}),
        count("absent"),
        delete("d", "O-1"),
        put("d", {"operation": 0, "prefix": "O-"}, {}),
        *(put("d", {"operation": index}, {}) for index in (1, 2, 3)),
        *(put("d", {"operation": 0, "prefix": prefix}, {}) for prefix in ("\n", "p" * 256)),
        put("d", "x", {}, key_from={"operation": 0}),
        put("d", "x", {}, if_absent=True, if_match="*"),
        {"op": "put", "datastore": "d", "data": {}},
    ]
    for code, operations in ("conflict", conflicts), ("validation_error", faults):
        for operation in operations:
            with refused(code, "operations[2]"):
                await shop.datastores.batch(
                    [count("d"), put("d", "O-1", {}), operation, count("d")]
                )
    assert await shop.audit.list() == trail
    assert (await contents(shop, "d"), await next_number(shop, "d")) == ({"k": {}}, 1)


async def test_a_fault_in_a_counter_operation_is_blamed_on_its_own_field(local_shop):
    for operation, field in [
        (count("d", "n" * 257), "counter"),
        (count("d") | {"op": "count"}, "op"),
        (count("d") | {"by": 2}, "by"),
        (count("not a name"), "datastore"),
        ({"op": "counter", "counter": "n"}, "datastore"),
    ]:
        with refused("validation_error", f"operations[0].{field}"):
            await local_shop.datastores.batch([operation])


async def test_a_batch_holds_from_none_to_2000_operations(shop):
    await shop.datastores.create("d")
    assert (await shop.datastores.batch([])).operations == []
    with refused("validation_error", "operations", "2000"):
        await shop.datastores.batch([count("d")] * 2001)
    results = (await shop.datastores.batch([count("d")] * 2000)).operations
    assert [result.value for result in results] == [*range(1, 2001)]


async def test_the_operator_can_change_the_limits_on_records(sqlite_url):
    limits = {"operations": 1, "record_bytes": 8, "key_chars": 2, "id_chars": 2, "json_depth": 5}
    async with greenroom.open_runtime(sqlite_url, limits=limits) as runtime:
        shop = await runtime.workspace()
        await fill(shop, d={"kk": {"a": 10}})
        for limit, operations in {
            "operations": [count("d")] * 2,
            "record_bytes": [put("d", "k", {"a": 100})],
            "key_chars": [put("d", "kkk", {})],
            "id_chars": [count("d", "nnn")],
            "json_depth": [put("d", "k", nested(3))],
        }.items():
            with refused("validation_error", saying=f"limit {limit}"):
                await shop.datastores.batch(operations)
