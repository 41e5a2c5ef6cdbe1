"""Declaring, building and dropping indexes, and where their entries go."""

import json
import signal
from random import Random

import pytest
import trio

from greenroom.actors.housekeeping import SweepTuning
from tests.support.checkouts import until
from tests.support.databases import sql
from tests.support.furnishing import load, written
from tests.support.processes import run_module
from tests.support.queries import keys_of, put, store, stored_entries, until_ready
from tests.support.query_model import INDEXES, random_data
from tests.support.refusals import refused
from tests.support.seams import open_in

BY_N, BY_WORDS = {"fields": ["n"]}, {"words": "title"}
in_small_steps = pytest.mark.environment(sweep=SweepTuning(rows=3))


async def test_indexes_are_part_of_the_definition(local_shop):
    shop = local_shop
    assert (await shop.datastores.create("plain")).indexes == []
    made = await shop.datastores.create("d", indexes=[BY_N, BY_WORDS])
    assert (made.indexes, made.indexes_ready) == ([BY_N, BY_WORDS], True)
    await shop.records.put("d", "k", {"n": 1})
    assert (await shop.datastores.update("d", description="Kept.")).indexes == made.indexes
    assert (await shop.datastores.update("d", indexes=[BY_WORDS, BY_N])).indexes_ready
    assert not (await shop.datastores.update("d", indexes=[{"fields": ["m"]}])).indexes_ready
    await until_ready(shop, "d")
    assert (await shop.datastores.update("d", indexes=None)).indexes == []
    latest = (await shop.audit.list(event="datastore.updated")).data[0]
    assert latest.detail == {"name": "d", "fields": ["indexes"]}
    for indexes, field, cause in [
        ([{}], "indexes[0]", "exactly one of"),
        ([BY_N | BY_WORDS], "indexes[0]", "exactly one of"),
        ([{"fields": []}], "indexes[0].fields", "at least 1"),
        ([{"fields": [*"abcde"]}], "indexes[0].fields", "at most 4"),
        ([{"fields": ["a", "a"]}], "indexes[0]", "more than once"),
        ([{"words": "a."}], "indexes[0].words", "dotted path"),
        ([BY_N, BY_N], "indexes", "twice"),
        (
            [{"words": name} for name in "abcdefghi"],
            "indexes",
            "more than 8 items (the limit index",
        ),
    ]:
        with refused("validation_error", field, cause):
            await shop.datastores.update("d", indexes=indexes)


async def test_the_largest_entry_fits_and_a_text_of_many_words_is_found(database_url):
    random, limits = Random(0), {"key_chars": 320, "id_chars": 320}

    def noise(length):
        return "".join(chr(random.randint(0x20000, 0x2A000)) for _ in range(length))

    async with open_in(database_url, settings={"limits": limits}) as runtime:
        shop, name, key = await runtime.workspace(), "d" * 54, noise(320)
        indexes = [{"fields": [*"abcd"]}, BY_WORDS]
        await shop.datastores.create(name, open_to_persons=True, indexes=indexes)
        data = {field: noise(500) for field in "abcd"}
        person = shop.for_person(noise(320))
        await person.records.put(name, key, data | {"title": [f"w{n}" for n in range(20_000)]})
        for where in ({f: {"eq": data[f]} for f in data}, {"title": {"words": "W19999 w7"}}):
            assert keys_of(await person.records.query(name, where=where)) == [key]
    assert len(stored_entries(database_url, name)) == 2


async def test_an_index_built_during_writes_and_a_kill_equals_one_built_at_rest(database_url):
    random, indexes = Random(3), [INDEXES[1], BY_WORDS]
    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("d", open_to_persons=True)
        await store(shop, "d", {f"k{n}": random_data(random) for n in range(700)})
        await store(shop.for_person("ann"), "d", {f"a{n}": random_data(random) for n in range(50)})

    def reached():
        return sql(database_url, "SELECT state, after_key FROM indexes ORDER BY number")

    async def write(shop, stop):
        while not stop.is_set():
            deleted, *changed = (f"k{n}" for n in random.sample(range(800), 4))
            delete = {"op": "delete", "datastore": "d", "key": deleted}
            puts = [put("d", key, random_data(random)) for key in changed]
            await shop.datastores.batch([*puts, delete])
            await trio.sleep(0.01)

    idle = SweepTuning(resume_seconds=3600)  # This runtime only writes.
    async with open_in(database_url, sweep=idle) as runtime, trio.open_nursery() as nursery:
        shop, stop = await runtime.workspace(), trio.Event()
        nursery.start_soon(write, shop, stop)
        died = await run_module("tests.queries.dying_builder", database_url, json.dumps(indexes))
        assert died.returncode == -signal.SIGKILL, died.stderr
        assert [(state, bool(after)) for state, after in reached()] == [("building", True)] * 2
        assert not (await shop.datastores.get("d")).indexes_ready
        # As if its lease had run out. In a thread, since the writer may hold SQLite's lock.
        await trio.to_thread.run_sync(sql, database_url, "UPDATE indexes SET due_at = 0")
        eager = SweepTuning(rows=50, resume_seconds=0.05)
        async with open_in(database_url, sweep=eager), open_in(database_url, sweep=eager):
            await until_ready(shop, "d")
        stop.set()

    during_writes = stored_entries(database_url, "d")
    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.update("d", indexes=[])
        await shop.datastores.update("d", indexes=indexes)
        await runtime._core.indexer.build(shop._workspace_id, "d")
        assert (await shop.datastores.get("d")).indexes_ready
        await until(lambda: len(reached()) == 2)
    assert stored_entries(database_url, "d") == during_writes
    assert len(during_writes) > 500


@in_small_steps
async def test_an_index_declared_again_meets_none_of_its_old_entries(shop, database_url):
    await shop.datastores.create("d", indexes=[BY_N])
    await store(shop, "d", {f"k{n:02}": {"n": n} for n in range(40)})
    await shop.datastores.update("d", indexes=[])
    await store(shop, "d", {f"k{n:02}": {"n": -n} for n in range(40)})
    await shop.datastores.update("d", indexes=[BY_N])
    for _ in range(2):  # While it is built, and then with it.
        assert keys_of(await shop.records.query("d", order="-n", limit=2)) == ["k00", "k01"]
        await until_ready(shop, "d")
    await until(lambda: len(stored_entries(database_url, "d")) == 40)


@in_small_steps
async def test_entries_leave_with_their_person_and_their_datastore(shop, database_url):
    await shop.datastores.create("d", open_to_persons=True, indexes=[BY_N, BY_WORDS])
    await shop.for_person("bob").records.put("d", "bobs", {"n": 1, "title": "one"})
    await shop.records.put("d", "shared", {"n": 1, "title": "one"})
    others = stored_entries(database_url, "d")
    for count in (0, 10):  # In the request's own transaction or in steps.
        secrets = {f"k{n}": {"title": "a secret" if count else ""} for n in range(count or 1)}
        await store(shop.for_person(f"ann{count}"), "d", secrets)
        assert (await shop.subjects.erase(f"ann{count}")).records == len(secrets)
        assert stored_entries(database_url, "d") == others
    await shop.datastores.delete("d")
    await shop.datastores.create("d")
    assert stored_entries(database_url, "d") == sql(database_url, "SELECT 1 FROM indexes") == []


async def test_an_import_has_its_indexes_ready(runtime, shop, database_url, tmp_path):
    random = Random(0)
    await shop.datastores.create("d", open_to_persons=True, indexes=INDEXES)
    for handle in (shop.for_person("ann"), shop):
        await store(handle, "d", {f"k{random.random()}": random_data(random) for _ in range(20)})
    exported = await written(runtime.export_workspace, "default")
    copy_url = f"sqlite:///{tmp_path}/copy.db"
    async with open_in(copy_url) as other:
        await load(other, exported, "copy")
        assert (
            await (await other.workspace("copy")).datastores.list() == await shop.datastores.list()
        )

    def entries(url):
        return sorted(
            (index, bool(holder), *rest) for index, holder, *rest in stored_entries(url, "d")
        )

    assert entries(copy_url) == entries(database_url)
