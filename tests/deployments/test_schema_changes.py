"""A new schema must fit the stored records, and those that are written while it is checked."""

from contextlib import contextmanager

import pytest
import trio

from greenroom import GreenroomError
from greenroom.actors.housekeeping import SweepTuning
from greenroom.actors.transactions.checks import FEW_ROWS
from greenroom.runtime.errors import unavailable
from greenroom.runtime.ids import now_ms
from greenroom.storage.transactions.watches import LEASE_MS
from greenroom.storage.transactions.watches import SQL as WATCHES
from tests.support.checkouts import until
from tests.support.databases import sql
from tests.support.remembering import runs
from tests.support.seams import open_in, storage_that

WHOLE = {"properties": {"n": {"type": "integer"}}}
MANY = 3 * FEW_ROWS


async def patch(shop, **fields):
    await shop.datastores.update("orders", **fields)


async def deploy(shop, **fields):
    await shop.deployments.apply(datastores={"orders": fields})


async def plan(shop, **fields):
    await shop.deployments.apply(datastores={"orders": fields}, plan=True)


async def store(shop, values):
    puts = [
        {"op": "put", "datastore": "orders", "key": key, "data": {"n": n}}
        for key, n in values.items()
    ]
    for start in range(0, len(puts), 200):
        await shop.datastores.batch(puts[start : start + 200])


async def furnish(shop, count=0, **values):
    await shop.datastores.create("orders", open_to_persons=True)
    await store(shop, {f"k{n:04}": n for n in range(count)} | values)


@contextmanager
def refused(*words, code="validation_error"):
    with pytest.raises(GreenroomError) as caught:
        yield caught
    assert caught.value.code == code and caught.value.field.endswith("schema"), caught.value
    for each in words:
        assert each in caught.value.message


@pytest.mark.parametrize("count", [3, MANY])
async def test_misfits_are_counted_and_the_first_are_named(shop, database_url, count):
    await furnish(shop, count, **{f"odd{n}": f"text{n}" for n in range(7)})
    await shop.for_person("ann").records.put("orders", "own", {"n": 0.5})
    for change in (patch, plan, deploy):
        with refused("8 stored records", "'odd0': n: \"text0\" is not of type", "and 3 more"):
            await change(shop, schema=WHOLE)
    assert (await shop.datastores.get("orders")).schema is None
    await store(shop, {f"odd{n}": n for n in range(7)})
    with refused("1 stored record does", "'own' of the person 'ann'"):
        await deploy(shop, schema=WHOLE)
    await shop.subjects.erase("ann")
    await patch(shop, schema=WHOLE)
    assert sql(database_url, "SELECT count(*) FROM watches") == [(0,)]


async def test_large_records_are_all_checked(shop):
    await furnish(shop)
    for n in range(12):
        await store(shop, {f"k{n}": "x" * 100_000})
    with refused("12 stored records"):
        await patch(shop, schema=WHOLE)


@pytest.mark.parametrize("change", [patch, deploy])
async def test_formats_count_and_an_unchanged_schema_is_not_checked(local_shop, sqlite_url, change):
    schema = {"properties": {"n": {"type": "string", "format": "date"}}}
    await furnish(local_shop, a="soon")
    await change(local_shop, schema=schema)
    with refused("'a': n:"):
        await change(local_shop, schema=schema, check_formats=True)
    sql(sqlite_url, """UPDATE records SET data = '{"n": 1}'""")  # As an import can leave it.
    await change(local_shop, schema=schema, description="Something else.")


@pytest.mark.parametrize("change", [patch, deploy])
@pytest.mark.parametrize("moment", ["during the scan", "just before the lock"])
async def test_a_misfit_that_another_server_writes_meanwhile_is_found(database_url, change, moment):
    has_scanned = has_written = False

    async def interfere(step, *arguments):
        nonlocal has_scanned, has_written
        is_scan = step == "fetch_within" and runs(WATCHES.records, arguments)
        is_switch = step == "begin" and any(name.endswith("/catalog") for name in arguments[0])
        if has_scanned and not has_written and (is_scan if "scan" in moment else is_switch):
            has_written = True
            await store(other_shop, {"k0000": "late", "k0001": 5})
        has_scanned |= is_scan

    async with (
        open_in(database_url) as other,
        open_in(database_url, storage=storage_that(interfere)) as runtime,
    ):
        await furnish(other_shop := await other.workspace(), MANY)
        with refused("1 stored record does", "'k0000'"):
            await change(await runtime.workspace(), schema=WHOLE)


async def test_writers_go_on_and_the_lock_covers_only_what_is_new(database_url):
    read_under_lock, is_done = [], False

    def note(query, rows):
        if query.statement in (WATCHES.records, WATCHES.written_records) and is_locked:
            read_under_lock.append(len(rows))

    async def follow(step, *arguments):
        nonlocal is_locked
        if step == "begin" and any(name.endswith("/catalog") for name in arguments[0]):
            is_locked = True
        elif step in ("commit", "rollback"):
            is_locked = False

    async def keep_writing(shop):
        while not is_done:
            await store(shop, {"hot": 1, "k0000": 2})

    is_locked = False
    async with (
        open_in(database_url) as other,
        open_in(database_url, storage=storage_that(after=follow, fetched=note)) as runtime,
        trio.open_nursery() as nursery,
    ):
        await furnish(writer := await other.workspace(), MANY)
        nursery.start_soon(keep_writing, writer)
        await deploy(await runtime.workspace(), schema=WHOLE)
        is_done = True
    assert read_under_lock and sum(read_under_lock) < FEW_ROWS


async def test_a_key_learns_nothing_about_records_that_it_may_not_read(runtime, keys, shop):
    async def admin(pattern):
        policy = [{"effect": "deny", "resource": "record", "pattern": pattern}]
        key = await master.keys.create(keys.workspace_id, "limited", role="admin", policy=policy)
        return await runtime.authenticate(key.secret)

    master = await runtime.authenticate(keys.master_key)
    await furnish(shop, open="plain", secret="NO93")
    await shop.for_person("ann").records.put("orders", "diary", {"n": "private"})
    limited = await admin("orders/secret")
    with refused("2 stored records", "'open'", "a person's own record") as caught:
        await patch(limited, schema=WHOLE)
    assert not any(word in str(caught.value) for word in ("secret", "NO93", "diary", "private"))
    for guess in ("NO93", "NO94"):
        with refused("hides some", code="denied_by_policy"):
            await patch(limited, schema={"properties": {"n": {"not": {"const": guess}}}})
    await patch(await admin("orders/absent"), schema={"type": "object"})


async def test_the_watch_of_a_server_that_is_gone_expires(database_url, clock):
    async def fail_after_the_watch_began(step, *arguments):
        if step == "fetch_within" or runs(WATCHES.delete, arguments):
            raise unavailable("The database is gone.")

    def count(table):
        return sql(database_url, f"SELECT count(*) FROM {table}")[0][0]

    async with open_in(database_url, clock=clock, sweep=SweepTuning(seconds=0.02)) as runtime:
        await furnish(shop := await runtime.workspace(), MANY)
        async with open_in(database_url, storage=storage_that(fail_after_the_watch_began)) as dying:
            with pytest.raises(GreenroomError, match="gone"):
                await patch(await dying.workspace(), schema=WHOLE)
        await store(shop, {"a": 1})
        await shop.for_person("ann").records.put("orders", "own", {})
        assert count("watched_writes") == 2
        await shop.subjects.erase("ann")
        assert count("watched_writes") == 1
        clock.at_ms = now_ms() + LEASE_MS
        await until(lambda: count("watches") == count("watched_writes") == 0)
