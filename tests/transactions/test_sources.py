"""A version's `source`: what is accepted, and how it is kept, shown and moved."""

import base64
import hashlib
import json

import pytest
from msgspec import to_builtins

from greenroom import GreenroomError
from greenroom.runtime.transactions.functions import UnchangedFunction
from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.databases import sql
from tests.support.datastores import peek
from tests.support.functions import MIB, add_version, register
from tests.support.furnishing import lines_of, load, written
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.sources import register_source, script

MODULE = guests.answering({})


def python(*paths, entry="main.py"):
    return {"language": "python", "entry": entry, "files": dict.fromkeys(("main.py", *paths), "")}


def packed(source):
    return json.dumps(source, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


REFUSALS = [
    *((python(path), "no part that is empty") for path in ("../a.py", "a/../b.py", "./a.py")),
    *((python(path), "no part that is empty") for path in ("", "a//b.py", "a/", "..")),
    (python("/etc/a.py"), "must be relative"),
    (python("C:/a.py"), "must be relative"),
    (python("a\\b.py"), "backslash"),
    (python("a\nb.py"), "control character"),
    (python("a" * 256), "longer than 255"),
    (python("a.py", "a/__init__.py"), "the same module"),
    (python("p/a/__init__.py", "p/a.py"), "the same module"),
    (python("a/b/c.py", "a"), "a is a file, and also the folder of a/b/c.py"),
    (python(entry="other.py"), "not among the files"),
    (python("main.js", entry="main.js"), "must end in .py"),
    (script() | {"language": "typescript"}, "must end in .ts"),
    (python(*(f"m{n}.py" for n in range(256))), "257 files; the limit source_files is 256"),
    (script(text="é" * 384 * 1024), "the limit source_bytes is 786432"),
    (script() | {"files": {}}, "not among the files"),
]


async def test_a_bad_source_is_refused_with_its_cause(local_shop):
    for source, cause in REFUSALS:
        with refused("validation_error", "source", cause):
            await register_source(local_shop, "f", source)
    for source, field in [
        (script(text="\0"), "source.files.text"),
        (script(text="\ud800"), "source.files.text"),
        (script(text=7), "source.files.text"),
        (script() | {"language": "wasm"}, "source.language"),
        (script() | {"colour": "red"}, "source.colour"),
    ]:
        with refused("validation_error", field):
            await register_source(local_shop, "f", source)
    for other in ({"module": MODULE}, {"module_file_id": "file_1"}):
        with refused("validation_error", "source", "exactly one"):
            await register_source(local_shop, "f", script(), **other)
    with refused("validation_error", "source", "main.js"):
        await register_source(local_shop, "f", script("{"))
    assert (await local_shop.functions.list()).data == []


async def test_a_source_is_named_by_its_hash_whatever_the_order_of_its_files(shop):
    source = script("{n: 1}", **{"z.js": "", "é/a.js": "// \u2028\r\n"})
    function = await register_source(shop, "f", source)
    sha256 = hashlib.sha256(packed(source)).hexdigest()
    assert (function.language, function.module_sha256) == ("javascript", sha256)
    assert (function.fuel_limit, function.memory_limit_bytes) == (2_000_000_000, 128 * MIB)
    assert (await shop.call("function__f")).result == {"n": 1}
    reordered = source | {"files": dict(reversed(source["files"].items()))}
    again = await shop.functions.deploy("f", source=reordered, **ANY)
    assert isinstance(again, UnchangedFunction)
    (entry,) = (await shop.audit.list(event="function.created")).data
    assert entry.detail == {
        "name": "f",
        "version": 1,
        "module_sha256": sha256,
        "language": "javascript",
    }


async def test_the_default_limits_stop_at_the_ceilings(sqlite_url):
    limits = {"max_fuel": 10**9, "max_memory_bytes": 100 * MIB}
    async with open_in(sqlite_url, settings={"limits": limits}) as runtime:
        function = await register_source(await runtime.workspace(), "f", script())
    assert (function.fuel_limit, function.memory_limit_bytes) == (10**9, 100 * MIB)


async def test_versions_of_one_source_each_get_their_own_declarations(local_shop):
    shop, source = local_shop, script("{n: call.arguments.count ? call.counter('orders', 'n') : 0}")
    await shop.datastores.create("orders")
    await register_source(shop, "plain", source)
    await register_source(shop, "counting", source, reads=[peek()], writes=["orders"])
    assert (await shop.call("function__plain")).result == {"n": 0}
    calls = [await shop.call("function__counting", {"count": True}) for _ in range(2)]
    assert [call.result for call in calls] == [{"n": 1}, {"n": 2}]


async def test_the_source_of_each_version_is_given_back(api, shop, database_url):
    first, third = script("{n: 1}", note="é\r\n"), script("{n: 3}")
    function = await register_source(shop, "f", first)
    await add_version(shop, function, MODULE)
    await shop.functions.create_version(function.id, source=third, activate=False, **ANY)
    path = f"/functions/{function.id}"
    versions = (await api.get(f"{path}/versions")).json()["data"]
    assert [each["language"] for each in versions] == ["javascript", "wasm", "javascript"]
    assert (await api.get(f"{path}/source")).json() == third
    assert to_builtins(await shop.functions.source(function.id, version=1)) == first
    for version, status in ((1, 200), (2, 404), (4, 404), (0, 422)):
        assert (await api.get(f"{path}/source?version={version}")).status_code == status
    await shop.functions.delete(function.id)
    assert sql(database_url, "SELECT count(*) FROM modules") == [(0,)]


async def test_the_stored_form_of_a_source_is_no_module(local_shop):
    await register_source(local_shop, "f", script(), memory_limit_bytes=64 * MIB)
    with refused("validation_error", "module"):
        await register(local_shop, "g", packed(script()))


async def test_a_definition_from_before_languages_is_unchanged(shop, database_url):
    function = await register(shop, "f", MODULE)
    ((stored,),) = sql(database_url, "SELECT definition FROM function_versions")
    released = json.loads(stored)
    del released["language"]
    sql(database_url, f"UPDATE function_versions SET definition = '{json.dumps(released)}'")
    assert isinstance(await add_version(shop, function, MODULE), UnchangedFunction)


async def test_an_export_holds_source_as_text_and_names_its_languages(runtime, shop):
    await register(shop, "module", MODULE)
    plain = await written(runtime.export_workspace, "default")
    assert lines_of(plain, "header")[0]["languages"] == []

    function = await register_source(shop, "f", script("{n: 1}"))
    export = await written(runtime.export_workspace, "default")
    assert lines_of(export, "header")[0]["languages"] == ["javascript"]
    line = {"type": "source", "sha256": function.module_sha256} | script("{n: 1}")
    assert lines_of(export, "source") == [line]
    await load(runtime, export, "copy", size=7)
    assert (await (await runtime.workspace("copy")).call("function__f")).result == {"n": 1}
    assert lines_of(await written(runtime.export_workspace, "copy"))[1:] == lines_of(export)[1:]


def hashed(source):
    return source | {"sha256": hashlib.sha256(packed(source)).hexdigest()}


AS_MODULE = {
    "type": "module",
    "sha256": hashed(script())["sha256"],
    "content": base64.b64encode(packed(script())).decode(),
}


@pytest.mark.parametrize(
    "code, language, cause",
    [
        (hashed(script()) | script("{n: 1}"), "javascript", "Line 2: .* not match its sha256"),
        (hashed(script(**{"../a.js": ""})), "javascript", "Line 2: The path '../a.js'"),
        (hashed(script("{")), "javascript", "Line 4: .*main.js"),
        (hashed(script()), "python", "Line 4: No earlier line has the python source"),
        (hashed(script()), None, "Line 4: No earlier line has the module"),
        (AS_MODULE, "javascript", "Line 2: The content is a source"),
    ],
)
async def test_an_import_checks_source_as_saving_does(sqlite_url, code, language, cause):
    async with open_in(sqlite_url) as runtime:
        await register(await runtime.workspace(), "f", MODULE, memory_limit_bytes=128 * MIB)
        header, _, function, version, end = lines_of(
            await written(runtime.export_workspace, "default")
        )
        version |= {"module_sha256": code["sha256"]} | ({"language": language} if language else {})
        lines = [header, {"type": "source"} | code, function, version, end]
        with pytest.raises(GreenroomError, match=cause):
            await load(runtime, "\n".join(map(json.dumps, lines)).encode(), "copy")
