"""Tasks: their order, their retries, and what crashes, rivals and erasures do to them."""

import sys

import trio

from greenroom.runtime.knowledge.tasks import retry_delay
from greenroom.storage.knowledge.memories import TASKS
from tests.support.access import data_of, refusal, register
from tests.support.databases import sql
from tests.support.remembering import (
    HURRIED,
    Held,
    add,
    bare,
    found,
    listed,
    opened,
    remember,
    runs,
    said,
    tables_holding,
    until,
    with_model,
)
from tests.support.seams import storage_that
from tests.support.servers import client, server_process
from tests.support.upstream import STALL, Raw, facts, in_turn, scripted_upstream, shown, vectors


class Endings:
    """Watches storage for a task's last transaction, which leaves no trace if it was fenced off."""

    def __init__(self):
        self.storage, self._begun = storage_that(self._note), trio.Event()

    async def _note(self, step, *arguments):
        if runs(TASKS.dequeue, arguments):
            self._begun.set()

    async def after_releasing(self, model, shop):
        self._begun = trio.Event()
        model.go.set()
        await self._begun.wait()
        # A workspace's writes take turns, so this one is answered after that transaction.
        assert await refusal(shop.memories.delete("none")) == "not_found"


async def test_kill_9_with_200_tasks_queued_loses_none_and_doubles_none(database_url):
    async with opened(database_url) as runtime:
        keys = await runtime.init()
    users = [f"user{number}" for number in range(4)]
    texts = [f"note {number}" for number in range(50)]
    async with scripted_upstream(in_turn(*[STALL] * 4, facts("first"))) as upstream:
        flags = ("--model-url", upstream.url, "--model", "m", "--embedding-model", "none")
        async with (
            server_process(database_url, *flags) as server,
            client(server.url, keys.api_key) as api,
        ):
            for user in users:  # Each one's first task hangs, so the rest pile up behind it.
                await data_of(api, "memories/add", user_id=user, messages=said("I am here"))
            await until(lambda: len(upstream.requests) == 4)
            for user, text in [(user, text) for user in [*users, "busy"] for text in texts]:
                body = {"mode": "verbatim", "user_id": user, "messages": said(text)}
                await data_of(api, "memories/add", **body)
            server.process.kill()
        assert sql(database_url, "SELECT count(*) FROM task_queue")[0][0] >= 204

        async with opened(database_url, upstream) as runtime:
            shop = await runtime.workspace()
            for user in [*users, "busy"]:
                await remember(shop, "last", user_id=user)
                first = ["first"] if user in users else []
                assert await listed(shop, user_id=user) == [*first, *texts, "last"]
    statuses = sql(database_url, "SELECT status, count(*) FROM tasks GROUP BY status")
    assert statuses == [("succeeded", 259)]


async def test_a_process_that_lost_its_lease_writes_nothing(database_url):
    slow, endings = Held(facts("from the slow one")), Endings()
    tuning = HURRIED | {"renewal_seconds": 1000}
    async with with_model(database_url, slow, tuning=tuning, storage=endings.storage) as (shop, _):
        task_id = await add(shop, "I am here", mode="chat")
        await slow.asked.wait()
        sql(database_url, "UPDATE task_queue SET due_at = 0")
        heir = Held(facts("from the heir"))
        async with with_model(database_url, heir, tuning=tuning) as (other, _):
            await heir.asked.wait()
            await endings.after_releasing(slow, shop)
            assert (await shop.tasks.get(task_id)).status == "running"
            heir.go.set()
            await other.tasks.wait(task_id)
        assert await listed(shop) == await found(shop, "heir slow") == ["from the heir"]


async def test_a_slow_task_keeps_its_lease_and_holds_up_only_its_subject(sqlite_url):
    model = Held(facts("first"))
    async with with_model(sqlite_url, model, tuning={"renewal_seconds": 0.02}) as (shop, _):
        tasks = [await add(shop, "I am here", mode="chat"), await add(shop, "second")]
        await model.asked.wait()
        deadline = "SELECT max(due_at) FROM task_queue"
        before = sql(sqlite_url, deadline)
        await until(lambda: sql(sqlite_url, deadline) > before)
        assert await remember(shop, "unhindered", user_id="bo")
        await register(shop, "tool")
        assert (await shop.call("function__tool")).error_code is None
        assert [(await shop.tasks.get(id)).status for id in tasks] == ["running", "queued"]
        model.go.set()
        await shop.tasks.wait(tasks[1])
        assert await listed(shop, user_id="ann") == ["first", "second"]


async def test_a_failing_model_is_retried_a_bounded_number_of_times(database_url):
    script = in_turn(429, Raw(b"<html>"), facts("at last"), 500)
    async with with_model(database_url, script, tuning=HURRIED, limits={"task_attempts": 3}) as (
        shop,
        upstream,
    ):
        assert await remember(shop, "I am here", mode="chat")
        doomed = await add(shop, "I keep a walrus", mode="chat")
        await remember(shop, "next in line")
        task = await shop.tasks.get(doomed)
        assert (task.status, task.memory_ids, len(upstream.requests)) == ("failed", [], 6)
        assert "500" in task.error
        assert await listed(shop) == ["at last", "next in line"]
    assert not tables_holding(database_url, "walrus")


def test_retries_back_off_and_wait_as_long_as_the_model_asks_within_reason():
    assert [retry_delay(attempts, None) for attempts in (1, 2, 3, 9999)] == [0.5, 1.5, 4.5, 60]
    assert [retry_delay(1, asked) for asked in (7, 3600)] == [7, 60]


async def test_a_task_whose_every_attempt_is_interrupted_fails(sqlite_url):
    with trio.CancelScope() as scope:
        async with with_model(sqlite_url, model := Held(None)) as (shop, _):
            task_id = await add(shop, "I am here", mode="chat")
            await model.asked.wait()
            scope.cancel()
    sql(sqlite_url, "UPDATE task_queue SET due_at = 0")
    async with opened(sqlite_url, tuning=HURRIED, limits={"task_attempts": 1}) as runtime:
        task = await (await runtime.workspace()).tasks.wait(task_id)
    assert (task.status, task.error) == ("failed", "Every attempt at the task was interrupted.")


async def test_a_process_without_a_model_leaves_extraction_to_those_with_one(sqlite_url):
    async with with_model(sqlite_url, lambda _: Raw(b"", 429, {"retry-after": "50"})) as (shop, _):
        task_id = await add(shop, "I am here", mode="chat")
    sql(sqlite_url, "UPDATE task_queue SET due_at = due_at - 60000")
    async with opened(sqlite_url) as runtime:
        await remember(await runtime.workspace(), "this was due later", user_id="bo")
    assert sql(sqlite_url, "SELECT task_id, attempts FROM task_queue") == [(task_id, 1)]


async def test_leaving_the_block_finishes_the_tasks(sqlite_url):
    async with opened(sqlite_url) as runtime:
        shop = await runtime.workspace()
        for number in range(10):
            await add(shop, f"note {number}")
    assert sql(sqlite_url, "SELECT count(*) FROM memories") == [(10,)]


async def test_rival_processes_store_a_fact_once_and_a_repeated_request_once(database_url):
    async with opened(database_url) as one, opened(database_url) as two:
        shops, answers = [await one.workspace(), await two.workspace()], []
        request = {"mode": "verbatim", "user_id": "ann", "idempotency_key": "k"}

        async def send(shop, fact):
            answers.append(await shop.memories.add(**request, messages=said("once")))
            await remember(shop, fact, fact, mode="chat")

        async with trio.open_nursery() as nursery:
            for shop in shops:
                for fact in ("I live in Aarhus.", "i live in  AARHUS"):
                    nursery.start_soon(send, shop, fact)
        assert len(await listed(shops[0])) == 2
        assert len({(answer.task_id, answer.created_at) for answer in answers}) == 1
        assert sorted(answer.idempotent_replay for answer in answers) == [False, True, True, True]
        other_body = shops[0].memories.add(**request, messages=said("twice"))
        assert await refusal(other_body) == "idempotency_conflict"
        assert await remember(shops[0].for_person("bo"), "own", user_id="bo", idempotency_key="k")


async def test_the_queue_is_bounded_and_one_person_cannot_fill_it(sqlite_url):
    model = Held(facts())
    async with with_model(sqlite_url, model, limits={"queued_tasks": 10}) as (shop, _):
        await add(shop.for_person("ann"), "I am here", mode="chat", idempotency_key="k")
        assert await refusal(add(shop.for_person("ann"), "more")) == "overloaded"
        tasks = [await add(shop, "more") for _ in range(9)]
        assert await refusal(add(shop, "more", user_id="bo")) == "overloaded"
        assert await add(shop.for_person("ann"), "I am here", mode="chat", idempotency_key="k")
        model.go.set()
        await shop.tasks.wait(tasks[-1])
        assert await remember(shop, "room again")


async def test_a_fact_that_replaces_another_is_its_next_version(database_url):
    moved = {"content": "Lives in Oslo", "replaces": "k1", "confidence": 0.82, "message_index": 1}
    script = in_turn(facts("Lives in Aarhus"), facts(moved, moved | {"content": "Has a boat"}))
    async with with_model(database_url, script) as (shop, _):
        [home] = await remember(shop, "I live in Aarhus", mode="chat")
        again, boat = await remember(shop, "Well", "I sailed off to Oslo", mode="chat")
        assert again == home != boat
        history = await shop.memories.history(home)
        assert bare(history) == ["Lives in Aarhus", "Lives in Oslo"]
        assert [(m.version, m.confidence, m.source.message_index) for m in history] == [
            (1, 0.9, 0),
            (2, 0.82, 1),
        ]
        assert not await found(shop, "Aarhus")
        assert await found(shop, "Oslo") == ["Lives in Oslo"]


async def test_a_memory_deleted_while_the_model_thinks_does_not_come_back(sqlite_url):
    model = Held(facts({"content": "Lives in Oslo", "replaces": "k1"}))
    async with with_model(sqlite_url, model) as (shop, upstream):
        old, *_ = await remember(shop, "Lives in Aarhus", *(f"note {n}" for n in range(80)))
        task_id = await add(shop, "I have left Aarhus for Oslo", mode="chat")
        await model.asked.wait()
        known = [memory["content"] for memory in shown(upstream.requests[0])["known"]]
        assert (known[0], known[-1]) == ("Lives in Aarhus", "note 79")
        assert len(known) <= 50
        await shop.memories.delete(old)
        model.go.set()
        [new] = (await shop.tasks.wait(task_id)).memory_ids
        assert new != old
        assert bare(await shop.memories.history(new)) == ["Lives in Oslo"]


async def test_an_erasure_during_a_running_task_leaves_nothing(database_url):
    model, ann = Held(facts("walrus, extracted")), "ann@example.com"
    endings = Endings()
    async with (
        scripted_upstream(lambda body: vectors([[1.0, 0.5]] * len(body["input"]))) as embedder,
        with_model(
            database_url,
            model,
            embedding_url=embedder.url,
            embedding_model="e",
            storage=endings.storage,
        ) as both,
    ):
        shop = both[0]
        [stored] = await remember(shop, "walrus, stored", user_id=ann, idempotency_key="k")
        await shop.memories.update(stored, "walrus, updated")
        await remember(shop, "kept", user_id="bo")
        running = await add(shop, "walrus, running", mode="chat", user_id=ann)
        await add(shop, "walrus, queued", user_id=ann)
        await model.asked.wait()
        assert (await shop.memories.search(memory_type="user", query="x")).method == "hybrid"

        erased = await shop.subjects.erase(ann)
        assert (erased.memories, erased.tasks) == (1, 3)
        await endings.after_releasing(model, shop)
        assert not tables_holding(database_url, "walrus") | tables_holding(database_url, ann)
        assert sql(database_url, "SELECT count(vector) FROM searchables") == [(1,)]
        assert await found(shop, "walrus") == ["kept"]
        assert await refusal(shop.tasks.get(running)) == "not_found"
        assert await remember(shop, "a fresh start", user_id=ann, idempotency_key="k")


async def test_a_token_that_another_process_has_just_erased_adds_nothing(sqlite_url):
    async with opened(sqlite_url) as one, opened(sqlite_url) as two:
        shop = await one.workspace()
        ann = await two.authenticate((await shop.subjects.create_token("ann")).token)
        await shop.subjects.erase("ann")
        assert await refusal(add(ann, "too late")) in ("forbidden", "unauthenticated")


async def test_an_idle_runtime_loads_no_model_and_no_index(sqlite_url):
    program = f"""if True:
        import sys, trio, greenroom
        from greenroom.actors.knowledge.tuning import KnowledgeTuning
        async def main():
            async with greenroom.open_runtime({sqlite_url!r}) as runtime:
                await (await runtime.workspace()).subjects.erase("ann")
                await trio.sleep(KnowledgeTuning().poll_seconds * 1.2)
        trio.run(main)
        print(*{{"numpy", "onnxruntime", "tokenizers", "usearch", "tantivy"}} & sys.modules.keys())
    """
    result = await trio.run_process([sys.executable, "-c", program], capture_stdout=True)
    assert not result.stdout.strip()
