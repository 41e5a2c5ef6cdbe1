"""Subjects and workspaces take turns at memory tasks, and at the model."""

from contextlib import AsyncExitStack

import trio
import trio.testing

from greenroom.actors.knowledge.ingestion import RUNNING_TASKS, SUBJECT_ADDS, WORKSPACE_TASKS
from greenroom.runtime.errors import overloaded
from greenroom.storage.engine.waiting import Turns
from greenroom.storage.knowledge.memories import MEMORIES, TASKS
from tests.support.access import refusal
from tests.support.remembering import (
    HURRIED,
    Held,
    add,
    listed,
    opened,
    remember,
    runs,
    until,
    with_model,
)
from tests.support.seams import storage_that
from tests.support.upstream import facts, scripted_upstream, shown


class Doorman:
    """A model that notes who asks, and answers one of them each time that it is told to."""

    def __init__(self):
        self.asked, self.answers = [], trio.Semaphore(0)

    async def __call__(self, request):
        self.asked.append(shown(request)["messages"][0]["content"])
        await self.answers.acquire()
        return facts()

    def open_up(self):
        for _ in range(1000):
            self.answers.release()


async def test_a_flood_of_adds_holds_up_no_other_subject(sqlite_url):
    queued = []

    async def note(step, *arguments):
        queued.extend([step] * runs(TASKS.enqueue, arguments))

    async with opened(sqlite_url, storage=storage_that(note)) as runtime:
        shop = await runtime.workspace()
        async with trio.open_nursery() as nursery:
            for number in range(20 * SUBJECT_ADDS):
                nursery.start_soon(add, shop, f"note {number}")
            await until(lambda: queued)
            await remember(shop, "unhindered", user_id="bo")
            assert len(queued) < 15 * SUBJECT_ADDS


async def test_workspaces_take_turns_and_a_slow_model_holds_up_no_other_task(database_url):
    model = Doorman()
    async with scripted_upstream(model) as upstream, opened(database_url, upstream) as runtime:

        async def backlog(name, subjects):
            shop = await runtime.workspace(name)
            for number in range(subjects):
                await add(shop, f"I am in {name}", mode="chat", user_id=f"user {number}")
            return shop

        first = await backlog("first", WORKSPACE_TASKS + 6)
        await backlog("second", WORKSPACE_TASKS + 6)
        await until(lambda: len(model.asked) == RUNNING_TASKS)
        assert model.asked.count("I am in first") == WORKSPACE_TASKS
        assert await remember(first, "needs no model", user_id="bo")

        await backlog("third", 1)
        for ended in (1, 2, 3):  # One round of the three.
            model.answers.release()
            await until(lambda ended=ended: len(model.asked) == RUNNING_TASKS + ended)
        assert "I am in third" in model.asked
        model.open_up()


async def test_a_subjects_next_task_goes_behind_the_other_subjects(sqlite_url):
    model = Doorman()
    async with with_model(sqlite_url, model) as (shop, _):
        for text in ("I am first", "I am next"):
            for number in range(WORKSPACE_TASKS):
                await add(shop, text, mode="chat", user_id=f"user {number}")
        await add(shop, "I came last", mode="chat")
        await until(lambda: len(model.asked) == WORKSPACE_TASKS)
        model.answers.release()
        await until(lambda: len(model.asked) > WORKSPACE_TASKS)
        assert model.asked[-1] == "I came last"
        model.open_up()


async def test_waiting_too_long_for_neighbours_costs_a_task_no_attempt(database_url):
    refusals = [overloaded("Too many requests are waiting.")] * 3

    async def congested(step, *arguments):
        if refusals and runs(MEMORIES.put, arguments):
            raise refusals.pop()

    settings = {"tuning": HURRIED, "limits": {"task_attempts": 1}}
    async with opened(database_url, storage=storage_that(congested), **settings) as runtime:
        shop = await runtime.workspace()
        await add(shop, "first")
        await remember(shop, "second")
        assert (refusals, await listed(shop)) == ([], ["first", "second"])


async def test_a_task_may_outwait_its_mailbox(sqlite_url, mock_clock, caplog):
    """Only an erasure lets a subject's task be due while its actor is still busy with another."""
    mock_clock.rate, model = 1, Held(facts())
    settings = {"tuning": HURRIED, "limits": {"task_attempts": 1}}
    async with with_model(sqlite_url, model, **settings) as (shop, _):
        await add(shop, "I am here", mode="chat")
        await model.asked.wait()
        await shop.subjects.erase("ann")
        await add(shop, "first")
        last = await add(shop, "second")
        await remember(shop, "due later", user_id="bo")
        await trio.testing.wait_all_tasks_blocked(0.005)
        mock_clock.jump(31)
        model.go.set()
        await shop.tasks.wait(last)
        assert await listed(shop, user_id="ann") == ["first", "second"]
    assert "will be taken up again" in caplog.text


async def test_keys_get_freed_slots_in_turn_and_wait_for_a_limited_time(autojump_clock):
    turns, served = Turns(2, "a test", patience=10), []

    async def use(key):
        async with turns.of(key):
            served.append(key)
            await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        for key in "aaaaaabbc":
            nursery.start_soon(use, key)
            await trio.sleep(0.01)
    assert "".join(served) == "aaabcabaa"

    async with AsyncExitStack() as held, trio.open_nursery() as nursery:
        for key in "aa":
            await held.enter_async_context(turns.of(key))

        async def refused():
            began = trio.current_time()
            assert await refusal(use("b")) == "overloaded"
            assert round(trio.current_time() - began) == 10

        for _ in range(2):
            nursery.start_soon(refused)
            await trio.sleep(5)
