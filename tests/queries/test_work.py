"""One job, one wave and one step of a build each do a bounded amount of work."""

import sqlite3

import pytest

from greenroom.storage.engine.opening import StorageEnvironment
from greenroom.storage.engine.sqlite import SqliteSettings
from greenroom.testing import open_scratch
from tests.support.checkouts import keys_in, together
from tests.support.queries import put, query, register_puppet, store, stored_entries, until_ready
from tests.support.refusals import refused
from tests.support.seams import open_in, storage_that
from tests.support.sources import register_source, source_in

BY_WORDS = [{"words": field} for field in "abc"]
LONG = dict.fromkeys("abc", " ".join(f"w{n}" for n in range(2000)))
KEYS = [f"k{n:02}" for n in range(12)]
ALLOW = source_in("javascript", "export default () => ({});")
SLOW = source_in(
    "javascript", "export default () => { for (let n = 0; n < 1e5; n++); return {}; };"
)


def delete(key):
    return {"op": "delete", "datastore": "d", "key": key}


def noting_entries(sizes):
    """Storage that notes how many index entries each statement adds."""

    async def note(step, *arguments):
        if step in ("commit_alone", "run"):
            sizes.append(max(map(len, arguments[-1].rows.values())))
        elif step == "execute":
            sizes.extend(len(each.values.get("rows", ())) for each in arguments[0])

    return storage_that(note)


async def test_too_many_index_entries_are_refused_and_waves_and_builds_go_in_parts(database_url):
    sizes = []
    async with open_in(database_url, storage=noting_entries(sizes)) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d", indexes=BY_WORDS)
        await register_puppet(shop, "f", writes=["d"])
        await together(*(shop.records.put("d", key, LONG) for key in KEYS))
        assert 6000 <= max(sizes) <= 42_000

        for operations in ([*map(delete, KEYS)], [put("d", f"new-{key}", LONG) for key in KEYS]):
            with refused("validation_error", "operations", "the limit job_work"):
                await shop.datastores.batch(operations)
        call = await shop.call("function__f", {"operations": [*map(delete, KEYS)]})
        assert call.error_code == "executor_failed" and "the limit job_work" in call.text
        assert await keys_in(shop, "d") == KEYS
        await store(shop, "d", dict.fromkeys(KEYS, LONG | {"left": 1}))  # No entry changes.

        await shop.datastores.create("e")
        await store(shop, "e", {key: {"a": LONG["a"]} for key in KEYS})
        sizes.clear()
        await shop.datastores.update("e", indexes=BY_WORDS[:1])
        await until_ready(shop, "e")
        assert 2000 <= max(sizes) <= 6000
    assert len(stored_entries(database_url, "e")) == 24_000


@pytest.mark.parametrize(
    "guard",
    [
        {"source": SLOW},
        {"source": ALLOW, "reads": [query("many", where={"of": {"eq": "arguments.key"}})]},
    ],
    ids=["runs", "scans"],
)
async def test_write_functions_count_and_one_record_can_always_be_deleted(sqlite_url, guard):
    async with open_in(sqlite_url) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("many")
        await store(shop, "many", {f"m{n}": {} for n in range(500)})
        await shop.datastores.create("d")
        await store(shop, "d", {key: {} for key in KEYS})
        await shop.datastores.create("long", indexes=BY_WORDS)
        await shop.records.put("long", "k", LONG)
        await register_source(shop, "guard", **guard)
        for name in ("d", "long"):
            await shop.datastores.update(name, write_function="guard")

    async with open_in(sqlite_url, settings={"limits": {"job_work": 2000}}) as runtime:
        shop = await runtime.workspace()
        with refused("validation_error", "operations", "the limit job_work"):
            await shop.datastores.batch([*map(delete, KEYS)])
        assert await keys_in(shop, "d") == KEYS
        await shop.records.delete("long", "k")
    assert stored_entries(sqlite_url, "long") == []


async def test_sqlite_removes_a_records_entries_without_reading_those_of_the_others(sqlite_url):
    thousands_of_instructions = []

    def connect(*arguments, **named):
        connection = sqlite3.connect(*arguments, **named)
        connection.set_progress_handler(lambda: thousands_of_instructions.append(1), 1000)
        return connection

    storage = StorageEnvironment(sqlite=SqliteSettings(connect))
    async with open_in(sqlite_url, storage=storage) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d", indexes=BY_WORDS)
        await store(shop, "d", dict.fromkeys(KEYS[:5], LONG) | {"short": {"a": "word"}})
        thousands_of_instructions.clear()
        await shop.records.delete("d", "short")
        assert len(thousands_of_instructions) < 30


async def test_a_sample_of_long_texts_is_loaded_in_smaller_batches(tmp_path):
    (tmp_path / "greenroom.toml").write_text(
        '[datastores.d]\nindexes = [{words = "a"}]\nsample = {file = "d.csv", key = "k"}\n'
    )
    (tmp_path / "d.csv").write_text("k,a\n" + "".join(f"k{n},{LONG['a']}\n" for n in range(30)))
    async with open_scratch(tmp_path) as scratch:
        assert len(await scratch.records("d")) == 30
