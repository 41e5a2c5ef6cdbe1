"""Registering functions, their versions, and the files that modules come from."""

import base64
import hashlib

from msgspec.structs import asdict

import greenroom
from tests.support import guests
from tests.support.access import function_tools
from tests.support.functions import ANYTHING, MIB, add_version, every_page, read, register, saying
from tests.support.refusals import refused


async def test_a_new_function_has_version_1_and_the_defaults(shop):
    module = saying(1)
    function = await register(shop, "one", module)
    assert asdict(function) == ANYTHING | {
        "id": function.id,
        "name": "one",
        "tool_name": "function__one",
        "version": 1,
        "live_version": 1,
        "journal_days": 0,
        "enabled": True,
        "output_schema": None,
        "fuel_limit": 100_000_000,
        "memory_limit_bytes": 64 * MIB,
        "wasi": "strict",
        "reads": [],
        "writes": [],
        "context": [],
        "runs_as": "caller",
        "callers": None,
        "time_zone": "UTC",
        "check_formats": False,
        "show_operations": True,
        "internal": False,
        "approval": None,
        "schedules": [],
        "cron": None,
        "app": None,
        "module_sha256": hashlib.sha256(module).hexdigest(),
        "language": "wasm",
        "created_at": function.created_at,
        "updated_at": function.created_at,
    }
    assert len(str(function.created_at)) == 13
    assert await shop.functions.get(function.id) == function
    with refused("already_exists", "name"):
        await register(shop, "one", saying(2))


async def test_every_field_comes_back_as_given_even_at_its_limit(shop):
    fields = {
        "description": "Preis für 杯子",
        "parameters": {"type": "object", "properties": {"zebra": {}, "a": {"maximum": 2**63 - 1}}},
        "output_schema": {"required": ["n"]},
        "fuel_limit": 5_000_000_000,
        "memory_limit_bytes": 256 * MIB,
        "wasi": "frozen",
        "reads": [read(f"r{n}", "absent", key="arguments.a") for n in range(8)],
        "writes": [f"absent{n}" for n in range(16)],
        "context": ["subject", "now"],
        "runs_as": "backend",
    }
    stored = await shop.functions.get((await register(shop, "n" * 54, saying(1), **fields)).id)
    assert {name: getattr(stored, name) for name in fields} == fields
    assert list(stored.parameters["properties"]) == ["zebra", "a"]
    assert len(stored.tool_name) == 64


async def test_a_faulty_definition_is_refused_on_its_field(local_shop):
    cart = read("cart", "carts", key="arguments.cart")
    opens_files = guests.wasi_import("path_unlink_file", "i32 i32 i32")
    cases = [
        *(({"name": name}, "name", "") for name in ("", "_a", "a b", "é", "a\n", "n" * 55)),
        ({"description": ""}, "description", ""),
        ({"colour": "red"}, "colour", "not a known field"),
        ({"parameters": {"type": "array"}}, "parameters", "object"),
        ({"parameters": {"type": "object", "$ref": "#/nowhere"}}, "parameters", "$ref"),
        ({"output_schema": {"type": "text"}}, "output_schema", ""),
        ({"fuel_limit": 0}, "fuel_limit", ""),
        ({"fuel_limit": 5_000_000_001}, "fuel_limit", "max_fuel"),
        ({"memory_limit_bytes": 256 * MIB + 1}, "memory_limit_bytes", "max_memory_bytes"),
        ({"wasi": "full"}, "wasi", "frozen"),
        ({"context": ["mood"]}, "context[0]", "subject"),
        ({"runs_as": "root"}, "runs_as", "backend"),
        ({"writes": ["a", "a"]}, "writes", "more than once"),
        ({"writes": [f"d{n}" for n in range(17)]}, "writes", "16"),
        ({"reads": [cart | {"as": f"r{n}"} for n in range(9)]}, "reads", "8"),
        ({"reads": [cart, cart]}, "reads[1].as", "cart"),
        ({"reads": [cart | {"kind": "scan"}]}, "reads[0].kind", "records"),
        ({"reads": [cart | {"key": "arguments.["}]}, "reads[0].key", "JMESPath"),
        ({"reads": [cart, read("b", "stock", keys="skus(@)")]}, "reads[1].keys", "skus"),
        ({"module": None}, "module", "exactly one"),
        ({"module_file_id": "file_1"}, "module", "exactly one"),
        ({"module": None, "module_file_id": "file_1"}, "module_file_id", "no such file"),
        ({"module": "not base64!"}, "module", "base64"),
        ({"module": b"#!/bin/sh"}, "module", "not WebAssembly"),
        ({"module": bytes(4 * MIB + 1)}, "module", "4 MiB"),
        ({"module": guests.assemble('(module (memory (export "memory") 1))')}, "module", "_start"),
        ({"module": guests.command("", imports=opens_files)}, "module", "path_unlink_file"),
        ({"memory_limit_bytes": guests.PAGE}, "module", "memory to start"),
    ]
    sound = ANYTHING | {"name": "f", "module": saying(1)}
    for change, field, words in cases:
        with refused("validation_error", field, words):
            await local_shop.functions.create(**sound | change)
    for missing in "name", "description", "parameters":
        with refused("validation_error", missing, "required"):
            await local_shop.functions.create(**{k: v for k, v in sound.items() if k != missing})
    assert (await local_shop.functions.list()).data == []


async def test_base64_may_be_wrapped_in_lines(local_shop):
    await register(local_shop, "f", base64.encodebytes(saying(1)).decode().replace("\n", "\r\n"))
    assert (await local_shop.call("function__f")).result == {"n": 1}


async def test_calls_follow_the_live_version_forward_and_back(shop):
    async def live(**options):
        call = await shop.call("function__f", **options)
        assert call.result == {"n": call.version}
        return call.version

    function = await register(shop, "f", saying(1))
    assert await live() == 1
    second = await add_version(shop, function, saying(2))
    assert (second.id, second.version, second.live_version, await live()) == (function.id, 2, 2, 2)
    third = await add_version(shop, function, saying(3), activate=False)
    assert (third.version, third.live_version, await live()) == (3, 2, 2)
    assert [await live(version=n) for n in (3, 1)] == [3, 1]
    for number in 1, 3, 2:
        updated = await shop.functions.update(function.id, live_version=number)
        assert (updated.version, updated.live_version, await live()) == (3, number, number)
        assert [tool.version for tool in await function_tools(shop)] == [number]
    with refused("validation_error", "live_version"):
        await shop.functions.update(function.id, live_version=4)
    with refused("validation_error", "name", "version 4"):
        await live(version=4)
    with refused("forbidden"):
        await shop.for_person("u1").call("function__f", version=1)
    assert (await shop.functions.get(function.id)).version == 3


async def test_only_a_difference_from_the_latest_makes_a_version(shop):
    function = await register(shop, "f", saying(1))
    same = await add_version(shop, function, saying(1), wasi="strict", reads=[])
    assert asdict(same) == asdict(function)
    for number in range(2, 12):
        assert (await add_version(shop, function, saying(1), fuel_limit=number)).version == number
    assert (await add_version(shop, function, saying(1))).version == 12
    with refused("validation_error", "name"):
        await add_version(shop, function, saying(1), name="g")
    pages = await every_page(shop.functions.versions, function.id, limit=9)
    assert [[f.version for f in page] for page in pages] == [[*range(1, 10)], [10, 11, 12]]
    assert [f.fuel_limit for f in pages[1]] == [10, 11, 100_000_000]


async def test_a_disabled_function_is_no_tool_until_it_is_enabled(shop):
    function = await register(shop, "f", saying(1))
    await shop.call("function__f")
    await shop.functions.update(function.id, enabled=False)
    await add_version(shop, function, saying(2))
    assert await function_tools(shop) == []
    for version in None, 1:
        with refused("validation_error", "name"):
            await shop.call("function__f", version=version)
    await shop.functions.update(function.id, enabled=True)
    assert (await shop.call("function__f")).result == {"n": 2}


async def test_deleting_frees_the_name_and_spares_a_twin_with_the_same_module(database_url):
    async with greenroom.open_runtime(database_url) as runtime:
        shop = await runtime.workspace()
        function = await register(shop, "f", saying(1))
        await register(shop, "twin", saying(1))
        await shop.call("function__f")
        await shop.functions.delete(function.id)
        for method in "get", "versions", "update", "delete":
            with refused("not_found"):
                await getattr(shop.functions, method)(function.id)
        with refused("validation_error", "name"):
            await shop.call("function__f")
        assert (await register(shop, "f", saying(2))).version == 1
        assert (await shop.call("function__f")).result == {"n": 2}
    async with greenroom.open_runtime(database_url) as runtime:
        assert (await (await runtime.workspace()).call("function__twin")).result == {"n": 1}


async def test_a_version_outlives_the_file_that_it_was_made_from(database_url):
    module = saying(1)
    async with greenroom.open_runtime(database_url, limits={"file_bytes": len(module)}) as runtime:
        shop = await runtime.workspace()
        with refused("too_large", "file", "file_bytes"):
            await shop.files.create(module + b"\0")
        file, empty = await shop.files.create(module, "één.wasm"), await shop.files.create(b"")
        assert (file.filename, file.size_bytes) == ("één.wasm", len(module))
        assert await shop.files.get(file.id) == file
        assert await every_page(shop.files.list, limit=1) == [[file], [empty]]
        with refused("validation_error", "module_file_id"):
            await register(await runtime.workspace("other"), "f", None, module_file_id=file.id)
        with refused("validation_error", "module", "not WebAssembly"):
            await register(shop, "f", None, module_file_id=empty.id)
        function = await register(shop, "f", None, module_file_id=file.id)
        assert function.module_sha256 == file.sha256
        await shop.files.delete(file.id)
        for method in shop.files.get, shop.files.delete:
            with refused("not_found"):
                await method(file.id)
    async with greenroom.open_runtime(database_url) as runtime:
        assert (await (await runtime.workspace()).call("function__f")).result == {"n": 1}


async def test_functions_and_tools_are_paged_by_name(shop):
    for name in "b", "a_", "B", "a-", "a1":
        await register(shop, name, saying(1))
    pages = await every_page(shop.functions.list, limit=2)
    assert [[f.name for f in page] for page in pages] == [["B", "a-"], ["a1", "a_"], ["b"]]
    pages = await every_page(shop.tools.list, limit=2)
    names = [[tool.name.removeprefix("function__") for tool in page] for page in pages]
    assert names[:3] == [["B", "a-"], ["a1", "a_"], ["b", "memory__add"]]
    assert [tool for page in pages for tool in page] == (await shop.tools.list()).data


async def test_each_change_to_a_function_is_audited_and_nothing_else_is(local_shop):
    function = await register(local_shop, "f", saying(1))
    for _ in range(2):
        await add_version(local_shop, function, saying(2))
    with refused("validation_error"):
        await local_shop.functions.update(function.id, live_version=3)
    await local_shop.functions.update(function.id, live_version=1)
    await local_shop.functions.delete(function.id)
    entries = (await local_shop.audit.list()).data
    assert [(e.event, e.detail["name"]) for e in entries if e.event.startswith("function.")] == [
        (f"function.{event}", "f") for event in ("deleted", "updated", "version_created", "created")
    ]


async def test_a_version_may_repeat_its_functions_name_but_not_change_it(api):
    module = base64.b64encode(guests.answering({})).decode()
    whole = {"name": "f", "description": "One.", "parameters": {"type": "object"}, "module": module}
    path = f"/functions/{(await api.post('/functions', json=whole)).json()['id']}/versions"
    assert (await api.post(path, json=whole)).status_code == 200
    assert (await api.post(path, json=whole | {"description": "Two."})).json()["version"] == 2
    renamed = await api.post(path, json=whole | {"name": "g"})
    assert (renamed.status_code, renamed.json()["error"]["field"]) == (422, "name")
