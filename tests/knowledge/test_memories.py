"""Adding, finding and changing memories, and who may."""

import pytest
import trio

from greenroom import GreenroomError
from greenroom.runtime.ids import DAY_MS
from tests.support.access import Issuer, data_of, refusal
from tests.support.marks import sqlite_only
from tests.support.remembering import (
    ANN,
    add,
    bare,
    bound,
    found,
    listed,
    remember,
    said,
    tables_holding,
)


@sqlite_only
async def test_a_memory_lives_its_whole_life_over_http(api):
    body = {"user_id": "ann", "session_id": "s4", "idempotency_key": "k"}
    body["messages"] = said("Noted.", role="assistant") + said("I never fly; I take the ferry.")
    accepted = await data_of(api, "memories/add", **body)
    assert accepted.items() >= {"status": "queued", "accepted_messages": 2}.items()
    assert accepted["idempotent_replay"] is False
    task = accepted
    while task["status"] != "succeeded":
        task = (await api.get(f"/api/v2/tasks/{task['task_id']}")).json()["data"]["task"]
    assert (await api.get("/api/v2/tasks?limit=1")).json()["data"]["tasks"] == [task]
    [memory_id] = task["memory_ids"]

    record = (await data_of(api, "memories/get", memory_id=memory_id))["record"]
    assert record == {
        "id": memory_id,
        "memory_type": "user",
        "subject_id": "ann",
        "session_id": "s4",
        "category": "preference",
        "content": "[unverified] I never fly; I take the ferry.",
        "confidence": 1,
        "version": 1,
        "verification": "unverified",
        "availability": "served",
        "source": {"task_id": task["task_id"], "message_index": 1},
        "created_at": record["created_at"],
        "updated_at": record["created_at"],
    }
    page = await data_of(api, "memories/list", **ANN)
    assert page == {"records": [record], "next_cursor": None, "withheld_count": 0}
    answer = await data_of(api, "memories/search", **ANN, query="ferries")
    assert answer["hits"][0].pop("score") > 0
    hit = {"record": record, "rank": 1, "vector_rank": None, "lexical_rank": 1}
    assert answer == {"hits": [hit], "method": "lexical", "withheld_count": 0}
    recalled = await data_of(api, "memories/recall", **ANN, query="ferry")
    assert (recalled["context"], recalled["memory_ids"]) == (record["content"], [memory_id])
    assert not (await data_of(api, "memories/recall", **ANN, query="ferry", max_chars=9))["context"]

    change = {"memory_id": memory_id, "content": "I fly now.", "expected_version": 1}
    assert (await data_of(api, "memories/update", **change))["record"]["version"] == 2
    assert (await api.post("/api/v2/memories/update", json=change)).status_code == 409
    versions = (await data_of(api, "memories/history", memory_id=memory_id))["versions"]
    assert [each["content"] for each in versions] == [record["content"], "[unverified] I fly now."]
    assert await data_of(api, "memories/delete", memory_id=memory_id) == {"deleted": True}
    assert (
        await api.post("/api/v2/memories/get", json={"memory_id": memory_id})
    ).status_code == 404


async def test_bad_requests_name_their_field(local_shop):
    memories, hello = local_shop.memories, said("hello")
    [memory_id] = await remember(local_shop, "x" * 16 * 1024)
    seconds = [{"role": "user", "content": "a", "timestamp": 1787475991}]
    for field, request in [
        ("user_id", memories.add(messages=hello)),
        ("agent_id", memories.add(messages=hello, user_id="a", agent_id="b")),
        ("messages", memories.add(messages=[], user_id="a")),
        ("messages", memories.add(messages=hello * 201, user_id="a")),
        ("messages[1].content", memories.add(messages=said("a", "æ" * 8193), user_id="a")),
        ("messages[0].timestamp", memories.add(messages=seconds, user_id="a")),
        ("agent_id", memories.search(**ANN, agent_id="b", query="")),
        ("user_id", memories.list(memory_type="agent", user_id="a")),
        ("top_k", memories.search(**ANN, query="", top_k=101)),
        ("workspace_id", memories.search(**ANN, query="", workspace_id="other")),
        ("cursor", memories.list(**ANN, cursor="nonsense")),
        ("content", memories.update(memory_id, "[unverified] ")),
        ("content", memories.update(memory_id, "x" * (16 * 1024 + 1))),
    ]:
        with pytest.raises(GreenroomError) as caught:
            await request
        assert caught.value.field == field
        assert caught.value.code in ("validation_error", "too_large")
    assert len((await local_shop.tasks.list()).data) == 1


async def test_each_mode_stores_what_it_promises(shop):
    texts = ["Hi!", '  "{a}" \\ 渡輪 🚢\n', "Hi!", "[1, 2]"]
    await remember(shop, *texts, "[unverified] [unverified] Marked", user_id="bo")
    assert await listed(shop, user_id="bo") == [*texts, "Marked"]
    assert not await remember(shop, "[unverified] I own a yacht.", mode="chat")

    talk = said("Hello!", "I live in Aarhus.") + said("Deploys need a context.", role="assistant")
    for subject in ({"user_id": "ann"}, {"agent_id": "ann"}):
        await shop.tasks.wait((await shop.memories.add(messages=talk, **subject)).task_id)
    assert await listed(shop, user_id="ann") == ["I live in Aarhus."]
    assert await listed(shop, "agent") == ["Deploys need a context."]


async def test_filters_and_pages_select_the_same_for_list_and_search(shop):
    [first] = await remember(shop, "I like tea", session_id="a")
    await trio.sleep(0.002)
    await remember(shop, "tea yesterday", *(f"tea {n}" for n in range(12)), session_id="b")
    began = (await shop.memories.get(first)).created_at
    for filters, count in [
        ({}, 14),
        ({"session_id": "a"}, 1),
        ({"category": "event"}, 1),
        ({"session_id": "a", "category": "event"}, 0),
        ({"created_after": began}, 13),
        ({"created_before": began + 1}, 1),
        ({"created_before": began}, 0),
    ]:
        expected = await listed(shop, **filters)
        assert len(expected) == count
        assert sorted(await found(shop, "tea", top_k=100, **filters)) == sorted(expected)
    assert len(await found(shop, "tea")) == 10

    page = await shop.memories.list(**ANN, limit=8)
    await shop.memories.delete(first)
    rest = await shop.memories.list(**ANN, limit=8, cursor=page.next_cursor)
    assert bare(page.records[1:] + rest.records) == await listed(shop)
    assert rest.next_cursor is None


async def test_old_words_go_with_an_update_and_history_goes_with_a_delete(shop, database_url):
    walrus, _ = await remember(shop, "How is the walrus?", "It eats well")
    assert "It eats well" in await found(shop, "walrus")  # As its neighbour.
    await shop.memories.update(walrus, "How is the narwhal?")
    assert not await found(shop, "walrus")
    assert (await found(shop, "narwhal"))[0] == "How is the narwhal?"
    await shop.memories.delete(walrus)
    assert not await found(shop, "narwhal")
    assert not tables_holding(database_url, "walrus") | tables_holding(database_url, "narwhal")
    assert await refusal(shop.memories.history(walrus)) == "not_found"
    assert walrus not in repr(await shop.tasks.list())
    events = [e.event for e in (await shop.audit.list()).data if walrus in e.detail.values()]
    assert events == ["memory.deleted", "memory.updated", "memory.created"]


async def test_of_rival_updates_to_one_version_one_wins(shop):
    [memory_id] = await remember(shop, "start")
    outcomes = []

    async def update(text):
        try:
            outcomes.append(
                (await shop.memories.update(memory_id, text, expected_version=1)).version
            )
        except GreenroomError as error:
            outcomes.append(error.code)

    async with trio.open_nursery() as nursery:
        for number in range(6):
            nursery.start_soon(update, f"rival {number}")
    assert sorted(outcomes, key=str) == [2] + ["version_conflict"] * 5


async def test_each_key_reads_and_changes_what_its_row_says(runtime, keys, shop):
    issuer, sibling = Issuer(runtime, keys), await runtime.workspace("sibling")
    bot, ann = await issuer.handle(**bound("agent", "bot")), await issuer.visitor("ann")
    wide_bot = await issuer.handle(**bound("agent", "bot", reads="workspace"))
    wide_ann = await issuer.handle(**bound("user", "ann", reads="workspace"))
    writes = {
        "bot_self": (bot, {"agent_id": "bot"}),
        "bot_ann": (bot, {}),
        "ann_ann": (ann, {}),
        "admin_bo": (shop, {"user_id": "bo"}),
        "admin_bot": (shop, {"agent_id": "bot"}),
        "admin_agent_ann": (shop, {"agent_id": "ann"}),
        "sibling_ann": (sibling, {}),
    }
    ids = {name: (await remember(by, f"note {name}", **on))[0] for name, (by, on) in writes.items()}
    here, bots, anns = set(ids) - {"sibling_ann"}, {"bot_self", "bot_ann"}, {"bot_ann", "ann_ann"}

    for handle, reads, changes in [
        (bot, bots, bots),
        (ann, anns, anns),
        (wide_bot, here, bots),
        (wide_ann, here, anns),
        (await issuer.handle("member"), here, here),
        (await issuer.handle("reader"), here, None),
        (await issuer.master(), set(ids), None),
    ]:
        expected = {f"note {name}" for name in reads}
        assert {*await listed(handle), *await listed(handle, "agent")} == expected
        assert {*await found(handle, "note"), *await found(handle, "note", "agent")} == expected
        about_bo = expected & {"note admin_bo"}
        assert {*await listed(handle, user_id="bo")} == about_bo
        assert {*await found(handle, "note", user_id="bo")} == about_bo
        tasks = (await handle.tasks.list()).data
        assert sorted(task.memory_ids for task in tasks) == sorted([ids[name]] for name in reads)
        for name, memory_id in ids.items():
            if name not in reads:
                assert await refusal(handle.memories.get(memory_id)) == "not_found"
                assert await refusal(handle.memories.history(memory_id)) == "not_found"
            if name in (changes or ()):
                await handle.memories.update(memory_id, f"note {name}")
                continue
            code = "forbidden" if name in reads or changes is None else "not_found"
            assert await refusal(handle.memories.update(memory_id, "x")) == code
            assert await refusal(handle.memories.delete(memory_id)) == code

    for handle, subject in [
        (wide_bot, {"agent_id": "other"}),
        (wide_ann, {"user_id": "bo"}),
        (ann, {"agent_id": "ann"}),
    ]:
        assert await refusal(add(handle, "x", **subject)) == "forbidden"
    assert await refusal(ann.tasks.get(await add(shop, "x", user_id="bo"))) == "not_found"


@sqlite_only
async def test_anothers_memory_is_neither_a_neighbour_nor_a_duplicate(runtime, keys, shop):
    issuer = Issuer(runtime, keys)
    one, two = [await issuer.handle(**bound("agent", name)) for name in ("one", "two")]
    await remember(one, "Is the code word pelican?", session_id="s")
    await remember(two, "Lunch is at noon", session_id="s")
    assert not await found(two, "pelican")
    await remember(one, "It is", session_id="s")
    assert sorted(await found(shop, "pelican")) == ["Is the code word pelican?", "It is"]

    wide = await issuer.handle(**bound("agent", "three", reads="workspace"))
    copies = [await remember(by, "I live in Aarhus.", mode="chat") for by in (one, two, wide, two)]
    assert len({memory_id for [memory_id] in copies}) == 3
    assert copies[1] == copies[3]


async def test_searches_share_a_daily_quota_and_each_is_a_usage_record(runtime, keys, shop, clock):
    master, sibling = await Issuer(runtime, keys).master(), await runtime.workspace("sibling")
    await found(master, "before there was a quota")
    await master.workspaces.update(keys.workspace_id, search_quota_per_day=5)
    refused = []

    async def ask(operation):
        try:
            await operation(**ANN, query="tea")
        except GreenroomError as error:
            refused.append((error.code, 0 < error.retry_after <= 86_400))

    async with trio.open_nursery() as nursery:
        for operation in [shop.memories.search, shop.memories.recall] * 4:
            nursery.start_soon(ask, operation)
    assert refused == [("quota_exceeded", True)] * 4
    assert await refusal(found(master, "tea")) == "quota_exceeded"
    assert len((await shop.usage.list(kind="retrieval")).data) == 5
    assert len((await sibling.usage.list(kind="retrieval")).data) == 1
    assert await listed(shop) == await found(sibling, "tea") == []

    clock.at_ms = clock.now_ms() + DAY_MS
    assert await found(shop, "tea") == []
