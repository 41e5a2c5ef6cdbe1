"""Mailboxes, supervision and the orderly stop."""

import pytest
import trio

import greenroom
from greenroom.actors import supervisor
from greenroom.actors.housekeeping import SweepTuning
from greenroom.actors.supervisor import Address, Supervisor
from tests.support.checkouts import keys_in, register_tally, together, until
from tests.support.seams import open_in, sandbox_that, storage_that
from tests.support.servers import client, serving

ADDRESS = Address("function", "workspace", "doubler")


class Doubler:
    async def serve(self, envelopes):
        for envelope in envelopes:
            envelope.answer(envelope.message * 2)


def waiting(runtime):
    return sum(runtime._core.dispatcher._supervisor.depths().values())


async def test_a_full_mailbox_is_overloaded_and_writes_nothing(sqlite_url, gate):
    settings = {"limits": {"waiting_calls": 3}}
    async with open_in(
        sqlite_url, settings=settings, threads=gate.threads, loop_seconds=0
    ) as runtime:
        key, shop = (await runtime.init()).api_key, await runtime.workspace()
        await register_tally(shop)
        answers = []
        async with serving(runtime) as url, client(url, key) as api, trio.open_nursery() as nursery:

            async def call():
                answers.append(await api.post("/tools/function__tally/call"))

            for _ in range(5):
                nursery.start_soon(call)
            await until(lambda: len(answers) == 2)
            gate.opened.set()
        assert [answer.status_code for answer in answers] == [503, 503, 200, 200, 200]
        error = answers[0].json()["error"]
        assert (error["code"], error["type"]) == ("overloaded", "api_error")
        assert "waiting_calls" in error["message"]
        assert int(answers[0].headers["retry-after"]) > 0
        assert await keys_in(shop, "tally") == ["N-1", "N-2", "N-3"]


async def test_a_crashed_actor_answers_its_callers_and_harms_no_other(sqlite_url):
    def crash_if_asked(stdin):
        if b"crash" in stdin:
            raise ZeroDivisionError

    async with open_in(sqlite_url, sandbox=sandbox_that(crash_if_asked)) as runtime:
        shop = await runtime.workspace()
        for name in ("frail", "sound"):
            await register_tally(shop, name)
        calls = [("function__frail", {"crash": True}), ("function__sound", {})] * 3
        answers = await together(*(shop.call(*call) for call in calls))
        await shop.call("function__frail")
        assert await keys_in(shop, "frail") == ["N-1"]
    assert [error.code for error in answers[::2]] == ["outcome_unknown"] * 3
    assert [call.status for call in answers[1::2]] == ["succeeded"] * 3


async def test_an_actor_that_keeps_crashing_rests_and_then_serves_again(nursery, autojump_clock):
    actors = Supervisor(nursery, capacity=8)

    async def code_for(message):
        with pytest.raises(greenroom.GreenroomError) as raised:
            await actors.ask(ADDRESS, Doubler, message)
        return raised.value.code

    for _ in range(supervisor.RESTARTS):
        assert await code_for(None) == "outcome_unknown"
    assert await code_for(1) == "unavailable"
    assert await actors.ask(ADDRESS._replace(name="other"), Doubler, 1) == 2
    await trio.sleep(supervisor.REST_SECONDS + 1)
    assert await actors.ask(ADDRESS, Doubler, 2) == 4


async def test_rare_crashes_never_use_up_the_budget(nursery, autojump_clock):
    actors = Supervisor(nursery, capacity=8)
    for _ in range(3 * supervisor.RESTARTS):
        [error] = await together(actors.ask(ADDRESS, Doubler, None))
        assert error.code == "outcome_unknown"
        assert await actors.ask(ADDRESS, Doubler, 1) == 2
        await trio.sleep(supervisor.RESTART_WINDOW_SECONDS / 3)


async def test_an_idle_actor_goes_and_loses_no_message_on_its_way(nursery, autojump_clock):
    actors = Supervisor(nursery, capacity=8)
    for number in range(50):  # Trio shuffles the tasks that wake at one instant.
        assert await actors.ask(ADDRESS, Doubler, number) == 2 * number
        await trio.sleep(supervisor.IDLE_SECONDS)
    await trio.sleep(1)
    assert actors.depths() == {}


async def test_giving_up_does_not_withdraw_a_call(local_shop, gate):
    await register_tally(local_shop)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: local_shop.call("function__tally", idempotency_key="once"))
        await gate.reached.wait()
        nursery.cancel_scope.cancel()
    gate.opened.set()
    assert (await local_shop.call("function__tally", idempotency_key="once")).idempotent_replay
    assert await keys_in(local_shop, "tally") == ["N-1"]


async def test_a_call_whose_caller_gave_up_is_counted(sqlite_url, gate):
    async with open_in(sqlite_url, threads=gate.threads, loop_seconds=0) as runtime:
        await register_tally(shop := await runtime.workspace())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(shop.call, "function__tally")
            await gate.reached.wait()
            nursery.cancel_scope.cancel()
        gate.opened.set()
        await shop.call("function__tally")
        async with serving(runtime, metrics_key="m") as url, client(url, "m") as operator:
            metrics = (await operator.get("/metrics")).text
    assert 'greenroom_calls_total{outcome="succeeded"} 2.0' in metrics


@pytest.mark.parametrize("cancelled", [False, True], ids=["orderly", "cancelled"])
async def test_a_stop_answers_every_accepted_call(database_url, gate, cancelled):
    answers = []

    async def call_often(shop):
        answers.extend(await together(*(shop.call("function__tally") for _ in range(20))))

    async with trio.open_nursery() as callers:
        with trio.CancelScope() as scope:
            async with open_in(database_url, threads=gate.threads, loop_seconds=0) as runtime:
                shop = await runtime.workspace()
                await register_tally(shop)
                callers.start_soon(call_often, shop)
                await until(lambda: waiting(runtime) == 20)
                (scope.cancel if cancelled else gate.opened.set)()
    if cancelled:
        assert {error.code for error in answers} <= {"unavailable", "outcome_unknown"}
    else:
        assert {call.status for call in answers} == {"succeeded"}
    [late] = await together(shop.call("function__tally"))
    assert (len(answers), late.code) == (20, "unavailable")
    async with greenroom.open_runtime(database_url) as runtime:
        assert len(await keys_in(await runtime.workspace(), "tally")) == (0 if cancelled else 20)


async def test_a_background_task_that_raises_is_logged_and_started_again(sqlite_url, caplog):
    sweeps = []

    async def break_two_sweeps(step, *arguments):
        if step == "begin" and "sweep" in arguments[0]:
            sweeps.append(step)
            if len(sweeps) <= 2:
                raise ZeroDivisionError

    storage, sweep = storage_that(break_two_sweeps), SweepTuning(seconds=0.01)
    async with open_in(sqlite_url, storage=storage, sweep=sweep) as runtime:
        await until(lambda: len(sweeps) > 3)
        await runtime.check_health()
    crashes = [record.fields for record in caplog.records if record.exc_info]
    assert crashes == [{"task": "sweep"}] * 2


async def test_a_task_that_keeps_crashing_rests_and_is_never_given_up(autojump_clock):
    starts = []

    async def task():
        starts.append(trio.current_time())
        if len(starts) < supervisor.RESTARTS + 3:
            raise ZeroDivisionError

    await supervisor.supervised("frail", task)
    rest = supervisor.REST_SECONDS
    assert starts == [0] * supervisor.RESTARTS + [rest, 2 * rest, 3 * rest]
