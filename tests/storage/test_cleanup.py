"""Deleting a datastore, erasing a person and sweeping, when each takes many steps."""

from contextlib import asynccontextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace

import pytest
import trio

from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.errors import unavailable
from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.storage.cleanups import LEASE_MS
from greenroom.storage.engine import locks
from greenroom.storage.engine.steps import Steps
from greenroom.storage.erasure.erasure import SQL as ERASURE
from greenroom.storage.knowledge.search.documents import SQL as SEARCHABLES
from greenroom.storage.rows.records import SQL as RECORDS
from tests.support.access import Issuer, refusal
from tests.support.checkouts import keys_in, register, together, until
from tests.support.databases import sql
from tests.support.furnishing import lines_of, load, written
from tests.support.guests import puppet
from tests.support.policies import put
from tests.support.remembering import add, found, remember, runs, tables_holding
from tests.support.seams import SetClock, open_in, storage_that

STEP = 3
NEVER = 3600
ANN = "ann@example.com"


class Watch:
    """Storage that notes every deletion, and can stop a job between two of its transactions."""

    def __init__(self):
        self.transactions = []  # Each one's locks, how many rows it deleted, its start and end.
        self.stopped, self.go_on = trio.Event(), trio.Event()
        self.error = None
        self._open, self._stop_after, self._is_armed = {}, None, False

    def stop_after(self, statement):
        self._stop_after = statement

    def open(self, url, *, settings=None, clock=None, **tuning):
        storage = storage_that(self._before, self._after, fetched=self._fetched)
        sweep = SweepTuning(**{"rows": STEP, "resume_seconds": NEVER} | tuning)
        return open_in(
            url, settings=settings, storage=storage, sweep=sweep, clock=clock or SetClock()
        )

    async def _before(self, step, *arguments):
        if step == "begin" and self._is_armed:
            self._is_armed = False
            self.stopped.set()
            await self.go_on.wait()
            if self.error:
                raise self.error

    async def _after(self, step, *arguments):
        task = trio.lowlevel.current_task()
        if step == "begin":
            self._open[task] = {"locks": arguments[0], "rows": 0, "began": trio.current_time()}
        elif step == "commit":
            self.transactions.append(self._open.pop(task) | {"ended": trio.current_time()})
        elif self._stop_after and runs(self._stop_after, arguments):
            self._stop_after, self._is_armed = None, True

    def _fetched(self, query, rows):
        task = trio.lowlevel.current_task()
        if "most" in query.values and task in self._open:  # Timers look without a transaction.
            self._open[task]["rows"] += len(rows)

    @property
    def steps(self):
        return [transaction for transaction in self.transactions if transaction["rows"]]


@pytest.fixture
def watch():
    return Watch()


def count(url, table):
    return sql(url, f"SELECT count(*) FROM {table}")[0][0]


def successor(url):
    """A server that starts after the leases have run out."""
    clock = SetClock()
    clock.at_ms = now_ms() + 2 * LEASE_MS
    return open_in(url, clock=clock, sweep=SweepTuning(resume_seconds=0.01))


async def fill(shop, name="old"):
    await shop.datastores.create(name, open_to_persons=True)
    counters = [{"op": "counter", "datastore": name, "counter": f"n{n}"} for n in range(5)]
    await shop.datastores.batch([put(name, f"k{n}") for n in range(12)] + counters)
    await shop.for_person(ANN).datastores.batch([put(name, f"own{n}") for n in range(4)])


@asynccontextmanager
async def half_cleared(url, watch):
    """A second server, beside one that has deleted `old` and is stuck between two steps."""
    async with watch.open(url) as first, Watch().open(url) as second:
        await fill(shop := await first.workspace())
        watch.stop_after(RECORDS.clear)
        await shop.datastores.delete("old")
        await watch.stopped.wait()
        assert count(url, "records") == 16 - STEP
        yield second


async def test_a_datastore_is_cleared_in_bounded_steps_with_rests_between(database_url, watch):
    async with watch.open(database_url) as runtime:
        shop, other = await runtime.workspace(), await runtime.workspace("other")
        for each, name in [(shop, "old"), (shop, "old2"), (other, "old")]:
            await fill(each, name)
        await shop.datastores.delete("old")
        await until(lambda: not count(database_url, "clearings"))
    assert (count(database_url, "records"), count(database_url, "counters")) == (32, 10)
    assert max(step["rows"] for step in watch.steps) == STEP
    for one, following in pairwise(watch.steps[1:]):
        assert following["began"] - one["ended"] >= min(one["ended"] - one["began"], 1)


@pytest.mark.parametrize(
    "price, per_row, settled", [(0.001, 0, 1000), (0.05, 0.00001, 1000), (0.001, 0.002, 200)]
)
async def test_steps_stay_small_for_large_rows_and_not_for_a_slow_disk(
    autojump_clock, price, per_row, settled
):
    steps = Steps(SimpleNamespace(step=nullcontext), 1000)
    for _ in range(10):
        async with steps.next({}):
            await trio.sleep(price + per_row * steps.rows)
    assert steps.rows == pytest.approx(settled, rel=0.01)


async def test_leftovers_show_nowhere_and_hold_up_nobody(database_url, watch):
    async with half_cleared(database_url, watch) as runtime:
        shop = await runtime.workspace()
        assert await refusal(shop.records.get("old", "k9")) == "not_found"
        assert await refusal(shop.records.list("old")) == "not_found"
        reads = [
            {"kind": "record", "as": "it", "datastore": "old", "key": "'k9'"},
            {"kind": "counter", "as": "n", "datastore": "old", "counter": "'n4'"},
        ]
        await register(shop, "peek", puppet(), reads=reads)
        seen = (await shop.call("function__peek")).result["reads"]
        assert (seen["it"], seen["n"]["next"]) == (None, 1)
        await shop.datastores.create("new")
        await shop.records.put("new", "k", {})
        export = await written(runtime.export_workspace, "default")
        assert {line["datastore"] for line in lines_of(export) if "datastore" in line} == {"new"}

        assert (await shop.subjects.erase(ANN)).records == 0  # They went with their datastore.
        assert not tables_holding(database_url, ANN)


@pytest.mark.parametrize("by_import", [False, True])
async def test_a_name_that_is_used_again_starts_empty(database_url, watch, by_import):
    async with half_cleared(database_url, watch) as runtime:
        shop = await runtime.workspace()
        if by_import:
            await (await runtime.workspace("source")).datastores.create("old")
            await load(runtime, await written(runtime.export_workspace, "source"))
        else:
            await shop.datastores.create("old")
        assert (count(database_url, "records"), count(database_url, "counters")) == (0, 0)
        await shop.records.put("old", "k9", {})

        # The first server wakes, and leaves the new datastore alone.
        before = len(watch.transactions)
        watch.go_on.set()
        await until(lambda: len(watch.transactions) > before)
        assert await keys_in(shop, "old") == ["k9"]


async def test_waiting_for_a_name_has_a_deadline(sqlite_url, watch):
    async with half_cleared(sqlite_url, watch), Watch().open(sqlite_url, name_seconds=0) as hasty:
        shop = await hasty.workspace()
        assert await refusal(shop.datastores.create("old")) == "overloaded"
        assert await refusal(shop.datastores.get("old")) == "not_found"


async def test_another_server_finishes_a_cleanup(database_url, watch):
    async with half_cleared(database_url, watch):
        pass
    async with successor(database_url):
        await until(lambda: not count(database_url, "clearings"))
    assert (count(database_url, "records"), count(database_url, "counters")) == (0, 0)


COUNTS = {"records": 8, "idempotent_answers": 7, "tokens": 7, "keys": 4, "memories": 7, "tasks": 4}


async def settle_in(runtime):
    """Gives Ann `COUNTS`, and Bob a little. Returns the admin, and Ann's credentials."""
    keys = await runtime.init()
    shop, issuer = await runtime.authenticate(keys.api_key), Issuer(runtime, keys)
    for name in ("carts", "notes"):
        await shop.datastores.create(name, open_to_persons=True)
    for n in range(7):
        puts = [put("carts", f"k{n}"), put("notes", "k")]
        await shop.for_person(ANN).datastores.batch(puts, idempotency_key=f"{n}")
    for texts in (
        ["Likes tea.", "Has a cat."],
        ["Runs.", "Swims."],
        ["Sings.", "Reads."],
        ["Skis."],
    ):
        for id in await remember(shop, *texts, user_id=ANN):
            await shop.memories.update(id, content=f"Was once {id}, and likes tea.")
    await shop.for_person("bob").records.put("carts", "k0", {})
    await remember(shop, "Bob likes tea.", user_id="bob")
    secrets = [(await shop.subjects.create_token(ANN)).token for _ in range(7)]
    secrets += [(await issuer.key(subject={"type": "user", "id": ANN})).secret for _ in range(4)]
    return shop, secrets


async def assert_erased_once(url, runtime):
    shop = await runtime.workspace()
    assert tables_holding(url, ANN) == {"keys"}  # A revoked key keeps its subject.
    (entry,) = (await shop.audit.list(event="subject.erased")).data
    assert entry.key_id and {name: entry.detail[name] for name in COUNTS} == COUNTS
    revoked = (await shop.audit.list(event="key.revoked", request_id=entry.request_id)).data
    assert len(revoked) == COUNTS["keys"]
    assert await found(shop, "tea") == ["Bob likes tea."]
    assert await keys_in(shop.for_person("bob"), "carts") == ["k0"]
    ann = await runtime.authenticate((await shop.subjects.create_token(ANN)).token)
    await ann.records.put("carts", "new", {})
    assert await keys_in(ann, "carts") == ["new"]


def counts_in(erased):
    return {name: getattr(erased, name) for name in COUNTS}


async def test_an_erasure_keeps_the_workspaces_writers_out_only_once(database_url, watch):
    async with watch.open(database_url) as runtime:
        shop, _ = await settle_in(runtime)
        assert counts_in(await shop.subjects.erase(ANN)) == COUNTS
        persons = locks.persons((await shop.whoami()).workspace_id)
        assert sum(bool(each["locks"].get(persons)) for each in watch.transactions) == 1
        assert max(step["rows"] for step in watch.steps) == STEP
        await assert_erased_once(database_url, runtime)


async def test_between_the_steps_of_an_erasure_only_its_person_is_refused(database_url, watch):
    async with watch.open(database_url) as first, Watch().open(database_url) as second:
        admin, secrets = await settle_in(first)
        shop = await second.workspace()
        watch.stop_after(ERASURE.keys)

        async def meanwhile():
            await watch.stopped.wait()
            await shop.for_person("bob").records.put("carts", "k0", {})
            for secret in secrets:
                assert await refusal(second.authenticate(secret)) == "unauthenticated"
            assert await refusal(shop.for_person(ANN).records.put("carts", "a", {})) == "forbidden"
            assert await refusal(add(shop, "Is late.", user_id=ANN)) == "forbidden"
            assert await refusal(shop.subjects.create_token(ANN)) == "unavailable"
            assert ANN.encode() not in await written(second.export_workspace, "default")
            joined = await shop.subjects.erase(ANN)
            watch.go_on.set()
            return joined

        answers = await together(admin.subjects.erase(ANN), meanwhile())
        assert [counts_in(erased) for erased in answers] == [COUNTS, COUNTS]
        await assert_erased_once(database_url, second)


async def test_another_server_finishes_an_erasure_that_broke_off(database_url, watch):
    async with watch.open(database_url) as runtime:
        shop, _ = await settle_in(runtime)
        watch.stop_after(ERASURE.memories)
        watch.error = unavailable("The database is gone.")
        watch.go_on.set()
        assert await refusal(shop.subjects.erase(ANN)) == "outcome_unknown"
    assert "records" in tables_holding(database_url, ANN)
    async with successor(database_url) as runtime:
        await until(lambda: not count(database_url, "clearings"))
        await assert_erased_once(database_url, runtime)


async def test_an_erasure_is_not_called_unwritten_because_the_index_cannot_catch_up(sqlite_url):
    is_busy = False

    async def fail(_, *arguments):
        if is_busy and runs(SEARCHABLES.changes, arguments):
            raise unavailable("The database is busy.")

    async with open_in(sqlite_url, storage=storage_that(fail)) as runtime:
        await remember(shop := await runtime.workspace(), "Likes tea.", user_id=ANN)
        assert await found(shop, "tea", user_id=ANN) == ["Likes tea."]
        is_busy = True
        assert (await shop.subjects.erase(ANN)).memories == 1
        is_busy = False
        assert await found(shop, "tea", user_id=ANN) == []


async def test_sweeps_and_tombstones_go_in_bounded_steps(database_url, watch):
    async with open_in(database_url) as runtime:
        await settle_in(runtime)
    clock = SetClock()
    clock.at_ms = now_ms() + 40 * DAY_MS
    tables = ("receipts", "subject_tokens", "tasks", "audit")
    before = sum(count(database_url, table) for table in tables)
    async with watch.open(database_url, settings={"retention_days": 1}, clock=clock, seconds=0.01):
        await until(lambda: sum(step["rows"] for step in watch.steps) >= before)
    assert [count(database_url, table) for table in tables] == [0] * 4
    assert max(step["rows"] for step in watch.steps) == STEP

    async with open_in(database_url) as runtime:
        shop = await runtime.workspace()
        (id,) = await remember(shop, "Is passing through.")
        workspace_id = (await shop.whoami()).workspace_id
        rows = ", ".join(f"('{workspace_id}', 'gone{n}', 0, 1)" for n in range(300))
        columns = "workspace_id, id, serial, removed_at"
        sql(database_url, f"INSERT INTO searchables ({columns}) VALUES {rows}")
        await shop.memories.delete(id)
        assert 0 < count(database_url, "searchables WHERE removed_at = 1") < 300
