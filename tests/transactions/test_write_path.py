"""What a commit costs in round trips, what is remembered between waves, and who waits for whom."""

import json
import threading
import time
from collections import Counter

import pytest
import trio

from greenroom.actors import mailbox
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.sandbox import Sandbox
from greenroom.storage.engine.database import IDLE_SECONDS
from tests.support import guests
from tests.support.checkouts import keys_in, register, register_tally, stock_shop, together, until
from tests.support.furnishing import load, written
from tests.support.seams import open_in, sandbox_that, storage_that

READ_MUG = {"kind": "record", "as": "mug", "datastore": "stock", "key": "'MUG'"}
ADD_ONE = {"add": {"datastore": "stock", "key": "MUG", "read": "mug", "field": "n", "by": 1}}


class Trips:
    """Counts the round trips of actors, and can hold up their commits."""

    def __init__(self):
        self.steps, self.storage = Counter(), storage_that(self._note)
        self.let_commit = None

    async def _note(self, step, *_):
        if trio.lowlevel.current_task().name.startswith("Address"):
            self.steps[step] += 1
            if step == "commit_alone" and self.let_commit is not None:
                await self.let_commit.wait()

    async def of(self, awaitable):
        self.steps.clear()
        answer = await awaitable
        assert answer.error_code is None, answer.text
        return self.steps.total()


@pytest.fixture
def trips():
    return Trips()


@pytest.fixture
async def watched(database_url, trips):
    async with open_in(database_url, storage=trips.storage) as runtime:
        yield runtime


def check_out(shop, number, function="checkout"):
    return shop.call(f"function__{function}", {"cart": f"k-{number}"}, idempotency_key=str(number))


async def register_adder(shop):
    await shop.datastores.create("stock")
    await shop.records.put("stock", "MUG", {"n": 0})
    await register(shop, "add", guests.puppet(), reads=[READ_MUG], writes=["stock"])


async def test_a_lone_checkout_takes_two_round_trips_and_three_after_a_rival(watched, trips, shop):
    ours = await watched.workspace()
    await stock_shop(shop, carts=4, mugs=4)
    await check_out(ours, 0)
    assert await trips.of(check_out(ours, 1)) == 2
    await check_out(shop, 2)
    assert await trips.of(check_out(ours, 3)) == 3
    assert await keys_in(shop, "orders") == ["O-1", "O-2", "O-3", "O-4"]


async def test_a_pure_call_takes_one_round_trip(watched, trips):
    shop = await watched.workspace()
    await register(shop, "pure", guests.answering({}))
    assert [await trips.of(shop.call("function__pure")) for _ in range(2)] == [1, 1]


async def test_functions_and_plain_writes_on_one_datastore_share_waves(watched, trips):
    shop = await watched.workspace()
    await stock_shop(shop, carts=84, mugs=84)
    for name in "abcd":
        await shop.functions.create(**guests.example("checkout") | {"name": name})
    for number, name in enumerate("abcd"):
        await check_out(shop, number, name)
    trips.steps.clear()
    answers = await together(
        *(check_out(shop, number, "abcd"[number % 4]) for number in range(4, 84)),
        *(shop.records.put("stock", f"PLATE-{number}", {}) for number in range(20)),
    )
    assert {call.runs for call in answers[:80]} == {1}
    assert watched.metrics.get_sample_value("greenroom_lost_checks_total") == 0
    assert trips.steps["commit_alone"] < 25
    assert not trips.steps["begin"]


async def test_two_servers_on_different_keys_do_not_defeat_each_other(watched, shop):
    await shop.datastores.create("stock")

    async def write(door, key):
        for number in range(30):
            await door.records.put("stock", key, {"n": number})

    await together(write(shop, "MUG"), write(await watched.workspace(), "PLATE"))
    assert watched.metrics.get_sample_value("greenroom_lost_checks_total") == 0


async def test_reads_wait_for_no_write_and_the_next_wave_runs_meanwhile(watched, trips):
    shop = await watched.workspace()
    await register_adder(shop)
    await register(shop, "look", guests.puppet(), reads=[READ_MUG])
    await shop.call("function__add", ADD_ONE)
    trips.steps.clear()
    trips.let_commit = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(shop.call, "function__add", ADD_ONE)
        await until(lambda: trips.steps["commit_alone"])
        assert (await shop.records.get("stock", "MUG")).data == {"n": 1}
        loads = trips.steps["fetch"]
        nursery.start_soon(shop.records.put, "stock", "PLATE", {})
        await until(lambda: trips.steps["fetch"] > loads)
        assert trips.steps["commit_alone"] == 1
        trips.let_commit.set()
    assert (await shop.records.get("stock", "MUG")).data == {"n": 2}


async def test_what_is_remembered_goes_with_a_raised_counter(shop):
    await register_tally(shop)
    await shop.call("function__tally")
    await shop.datastores.raise_counter("tally", "n", at_least=500)
    await shop.call("function__tally")
    assert await keys_in(shop, "tally") == ["N-1", "N-501"]


async def test_an_import_that_brings_back_the_same_etags_is_not_mistaken(watched, runtime, shop):
    ours = await watched.workspace()
    await register_adder(ours)
    await ours.call("function__add", ADD_ONE)
    export = await written(runtime.export_workspace, "default")
    assert export.count(b'{"n":1}') == 1
    await shop.functions.delete((await shop.functions.list()).data[0].id)
    await shop.datastores.delete("stock")
    await load(runtime, export.replace(b'{"n":1}', b'{"n":40}'), "default")
    await ours.functions.update((await ours.functions.list()).data[0].id, enabled=True)
    await ours.call("function__add", ADD_ONE)
    assert (await shop.records.get("stock", "MUG")).data == {"n": 41}


async def test_a_slow_call_leaves_the_shared_wave_and_gets_all_its_fuel(shop):
    await register_adder(shop)
    await register(
        shop, "slow", guests.puppet(), reads=[READ_MUG], writes=["stock"], fuel_limit=10**9
    )
    answers = await together(
        shop.call("function__slow", ADD_ONE | {"spin": 20_000_000}),
        *(shop.call("function__add", ADD_ONE) for _ in range(5)),
    )
    assert [answer.error_code for answer in answers] == [None] * 6
    assert answers[0].fuel_used > 50_000_000
    assert (await shop.records.get("stock", "MUG")).data == {"n": 6}


async def test_a_wave_that_postgres_ends_for_idling_is_next_tried_without_locks(postgres_url):
    rival_calls = [ADD_ONE]

    async def overtake(step, *_):
        if step == "commit_alone" and rival_calls:
            await rival.call("function__add", rival_calls.pop())

    def dawdle(_):  # As the checks of a huge output would, which no deadline cuts short.
        if "locked" in threading.current_thread().name:
            time.sleep(IDLE_SECONDS + 0.3)

    seams = {"storage": storage_that(overtake), "sandbox": sandbox_that(dawdle)}
    async with open_in(postgres_url) as other, open_in(postgres_url, **seams) as runtime:
        await register_adder(rival := await other.workspace())
        shop = await runtime.workspace()
        [ended] = await together(shop.call("function__add", ADD_ONE))
        assert ended.code == "unavailable"
        assert (await shop.call("function__add", ADD_ONE)).error_code is None
        assert (await shop.records.get("stock", "MUG")).data == {"n": 2}


async def test_a_cold_compile_holds_up_only_its_own_callers(sqlite_url):
    slow_module = guests.answering({"result": {"slow": True}})
    is_compiling, may_finish = threading.Event(), threading.Event()

    class SlowCompiler(Sandbox):
        def compile(self, module, **named):
            if module == slow_module:
                is_compiling.set()
                assert may_finish.wait(20)
            return super().compile(module, **named)

    async with open_in(sqlite_url) as runtime:
        await register_tally(shop := await runtime.workspace())
        await register(shop, "slow", slow_module, writes=["tally"])
    async with open_in(sqlite_url, sandbox=SlowCompiler) as runtime, trio.open_nursery() as nursery:
        shop = await runtime.workspace()
        nursery.start_soon(shop.call, "function__slow")
        await until(is_compiling.is_set)
        assert json.loads((await shop.call("function__tally")).text)["operations"]
        await shop.records.put("tally", "direct", {})
        assert nursery.child_tasks
        may_finish.set()


async def test_a_message_that_waits_too_long_is_refused_and_never_served(nursery, autojump_clock):
    served = []

    class Slow:
        async def serve(self, envelopes):
            await trio.sleep(0.4 * mailbox.WAITING_SECONDS)
            served.append(envelopes[0].message)
            envelopes[0].answer("done")

    actors, address = Supervisor(nursery, capacity=8), Address("datastore", "workspace", "slow")
    envelopes = [actors.post(address, Slow, number) for number in range(5)]
    answers = await together(*(envelope.wait() for envelope in envelopes))
    assert [getattr(each, "code", each) for each in answers] == ["done"] * 3 + ["overloaded"] * 2
    assert served == [0, 1, 2]
