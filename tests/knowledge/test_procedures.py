"""Procedures through keys: who sees and changes them, their versions, and search."""

import pytest
import trio

from greenroom import GreenroomError
from tests.support.access import Issuer, data_of, refusal
from tests.support.marks import sqlite_only
from tests.support.procedures import MARKER, RESTOCK, STEPS, found, listed, write
from tests.support.remembering import bound, staffed
from tests.support.servers import client

WRONG_ID = "pr_00000000-0000-4000-8000-000000000000"


async def error_of(operation):
    with pytest.raises(GreenroomError) as caught:
        await operation
    return caught.value


async def outcome(operation):
    try:
        await operation
    except GreenroomError as error:
        return error.code
    return "done"


@pytest.fixture
def issuer(runtime, keys):
    return Issuer(runtime, keys)


@sqlite_only
async def test_a_procedure_goes_through_every_route(url, issuer):
    key = await issuer.key(**bound("agent", "stock-bot"))
    async with client(url, key.secret) as api:
        made = (await data_of(api, "procedures/create", **RESTOCK, reason="First."))["procedure"]
        which, at = {"procedure_id": made["procedure_id"]}, made["created_at"]
        summary = which | {
            "name": "weekly-restock",
            "description": "For Mondays.",
            "kind": "procedure",
            "scope": "workspace",
            "workspaces": None,
            "origin": "agent",
            "agents_can_edit": False,
            "version": 1,
            "pending_version": None,
            "verification": "unverified",
            "status": "active",
            "visibility": "private",
            "owner_agent_id": "stock-bot",
            "user_id": None,
            "created_at": at,
            "updated_at": at,
        }
        assert made == summary | {"content": STEPS, "includes": []}
        assert made["procedure_id"].startswith("pr_")
        got = await data_of(api, "procedures/get", **which)
        assert got == {"procedure": made | {"content": MARKER + STEPS}}
        page = await data_of(api, "procedures/list")
        assert page == {"procedures": [summary], "next_cursor": None, "withheld_count": 0}
        (hit,) = (await data_of(api, "procedures/search", query="mugs"))["hits"]
        assert (hit["procedure"], hit.keys()) == (summary, {"procedure", "score", "excerpt"})

        changed = (await data_of(api, "procedures/update", **which, name="daily"))["procedure"]
        assert changed == made | {
            "name": "daily",
            "version": 2,
            "updated_at": changed["updated_at"],
        }
        first, second = (await data_of(api, "procedures/history", **which))["versions"]
        assert first == RESTOCK | {
            "version": 1,
            "verification": "unverified",
            "content": MARKER + STEPS,
            "author": {"key_id": key.key.id, "subject": {"type": "agent", "id": "stock-bot"}},
            "created_at": at,
            "reason": "First.",
        }
        assert (second["name"], second["reason"]) == ("daily", None)
        retired = await data_of(api, "procedures/retire", **which, reason="The shop has closed.")
        assert retired["procedure"]["status"] == "retired"


async def test_every_cell_of_the_table_of_keys(runtime, shop, issuer):
    master = await issuer.master()
    sibling = await master.workspaces.create("sibling")
    bot, rival = [await issuer.handle(**bound("agent", id)) for id in ("bot", "rival")]
    ann, bob = [await issuer.handle(**bound("user", id)) for id in ("ann", "bob")]
    writers = {
        "bot's private": (bot, "private"),
        "bot's": (bot, "team"),
        "rival's private": (rival, "private"),
        "rival's": (rival, "team"),
        "ann's": (ann, "team"),
        "bob's": (bob, "team"),
        "nobody's": (shop, "team"),
        "the sibling's": (await runtime.workspace(sibling.id), "team"),
        "a stranger's": (
            await runtime.authenticate((await runtime.init("x@example.com")).api_key),
            "team",
        ),
    }
    account = writers.keys() - {"a stranger's"}
    workspace = account - {"the sibling's"}
    team = workspace - {"bot's private", "rival's private"}
    bots = {"bot's", "bot's private"}
    table = [  # A key, what it reads, whose history it reads, and whether it can change those.
        (bot, team | bots, bots, True),
        (await issuer.handle(**bound("agent", "bot", reads="workspace")), team | bots, bots, True),
        (await issuer.handle(**bound("agent", "ann")), team, set(), True),
        (ann, team, {"ann's"}, True),
        (await issuer.handle(**bound("user", "ann", reads="workspace")), team, {"ann's"}, True),
        (await issuer.handle(**bound("user", "bot")), team, set(), True),
        (await issuer.handle(), workspace, workspace, True),
        (await issuer.handle("reader"), workspace, workspace, False),
        (master, account, account, False),
        (await issuer.visitor("ann"), team, set(), False),
    ]
    ids = {name: await write(by, visibility=seen) for name, (by, seen) in writers.items()}
    for row, (handle, reads, owns, writes) in enumerate(table):
        procedures, readable = handle.procedures, {ids[name] for name in reads}
        assert await listed(handle) == await found(handle, "mugs") == readable, row
        for name, id in ids.items():
            own = "done" if name in owns else "not_found"
            read = "done" if name in reads else "not_found"
            assert await outcome(procedures.get(id)) == read, (row, name)
            assert await outcome(procedures.history(id)) == own, (row, name)
            updated = await outcome(procedures.update(id, description="For Fridays."))
            assert updated == (own if writes else "forbidden"), (row, name)
        if not writes:
            assert await refusal(write(handle)) == "forbidden"
    for row, (handle, _, owns, writes) in enumerate(table):  # Retiring twice is no error.
        for name, id in ids.items():
            own = "done" if name in owns else "not_found"
            retired = await outcome(handle.procedures.retire(id))
            assert retired == (own if writes else "forbidden"), (row, name)
    assert await listed(master) == {ids["the sibling's"]}


@sqlite_only
async def test_a_refusal_is_the_very_answer_to_a_wrong_id(url, shop, issuer):
    bot = await issuer.handle(**bound("agent", "bot"))
    readable, private, retired = [
        await write(bot, visibility=v) for v in ("team", "private", "team")
    ]
    await bot.procedures.retire(retired)

    async def answer(api, route, id, **fields):
        response = await api.post(f"/api/v2/procedures/{route}", json={"procedure_id": id} | fields)
        request_id = response.headers["x-request-id"].encode()
        headers = {k: v for k, v in response.headers.items() if k not in ("x-request-id", "date")}
        return response.status_code, headers, response.content.replace(request_id, b"")

    attempts = [
        ("update", {"content": "Mine now."}),
        ("update", {"expected_version": 7}),
        ("update", {"includes": [WRONG_ID]}),
        ("retire", {}),
        ("history", {}),
    ]
    for subject in (bound("agent", "rival", reads="workspace"), bound("user", "bot")):
        async with client(url, (await issuer.key(**subject)).secret) as api:
            assert (await answer(api, "get", readable))[0] == 200
            assert await answer(api, "get", private) == await answer(api, "get", WRONG_ID)
            for route, fields in attempts:
                wrong = await answer(api, route, WRONG_ID, **fields)
                assert wrong[0] == 404
                for id in (readable, private, retired):
                    assert await answer(api, route, id, **fields) == wrong
    untouched = await shop.procedures.get(readable)
    assert (untouched.version, untouched.status) == (1, "active")


@sqlite_only
async def test_only_an_agents_procedure_can_be_private(shop, issuer):
    bot, ann = [await issuer.handle(**bound(*who)) for who in (("agent", "bot"), ("user", "ann"))]
    for handle in (shop, ann):
        for attempt in (
            handle.procedures.create(**RESTOCK),
            handle.procedures.update(await write(handle), visibility="private"),
        ):
            error = await error_of(attempt)
            assert (error.code, error.field) == ("validation_error", "visibility")
            assert "team" in error.message
    id = await write(bot)
    moved = await shop.procedures.update(id, visibility="private")
    assert (moved.owner_agent_id, moved.user_id) == ("bot", None)
    assert id not in await listed(ann) | await found(ann, "mugs")
    await bot.procedures.update(id, visibility="team")
    assert id in await listed(ann) & await found(ann, "mugs")
    anns = await shop.procedures.update(await write(ann), content="Dust the mugs.")
    assert (anns.owner_agent_id, anns.user_id) == (None, "ann")


async def test_of_racing_updates_that_name_one_version_one_wins(shop):
    id, outcomes = await write(shop), {}

    async def update(text):
        outcomes[text] = await outcome(shop.procedures.update(id, content=text, expected_version=1))

    async with trio.open_nursery() as nursery:
        for number in range(12):
            nursery.start_soon(update, f"Order {number} mugs.")
    assert sorted(outcomes.values()) == ["done"] + ["version_conflict"] * 11
    first, second = await shop.procedures.history(id)
    assert first.content == MARKER + STEPS
    assert outcomes[second.content.removeprefix(MARKER)] == "done"


@sqlite_only
async def test_retiring_is_for_good_and_hides_nothing_from_get(shop):
    id, other = await write(shop), await write(shop)
    assert await found(shop, "mugs") == {id, other}
    await shop.procedures.retire(id)
    assert await listed(shop) == await found(shop, "mugs") == {other}
    kept = await shop.procedures.get(id)
    assert (kept.status, kept.content) == ("retired", MARKER + STEPS)
    assert await refusal(shop.procedures.update(id, content="Again.")) == "retired"
    assert await shop.procedures.retire(id) == kept
    assert len(await shop.procedures.history(id)) == 1


@sqlite_only
async def test_a_reader_gets_only_the_includes_that_it_can_see(shop, issuer):
    bot, rival = [await issuer.handle(**bound("agent", id)) for id in ("bot", "rival")]
    private, shared = await write(bot, visibility="private"), await write(bot)
    id = await write(bot, includes=[private, shared, shared])
    await bot.procedures.update(id, name="renamed")
    assert (await bot.procedures.get(id)).includes == [private, shared]
    assert (await rival.procedures.get(id)).includes == [shared]

    hidden, missing = [
        await error_of(write(rival, includes=[shared, x])) for x in (private, WRONG_ID)
    ]
    assert (hidden.field, hidden.message) == ("includes[1]", missing.message)
    assert await refusal(bot.procedures.update(id, includes=[id])) == "validation_error"
    assert (await bot.procedures.update(id, includes=[])).includes == []


async def test_pages_skip_what_a_key_cannot_see(shop, issuer):
    bot, ann = [await issuer.handle(**bound(*who)) for who in (("agent", "bot"), ("user", "ann"))]
    ids = [await write(bot, visibility=seen) for seen in ("team", "private") * 5]
    pages = [await ann.procedures.list(limit=2)]
    while cursor := pages[-1].next_cursor:
        pages.append(await ann.procedures.list(limit=2, cursor=cursor))
    assert [len(page.procedures) for page in pages] == [2, 2, 1]
    assert {each.procedure_id for page in pages for each in page.procedures} == set(ids[::2])
    assert await found(ann, "mugs", top_k=5) == set(ids[::2])


async def test_search_covers_name_description_and_content_with_plain_excerpts(local_shop):
    content = "Wipe <b>lids</b> & jugs. " + "Then wait. " * 720 + "Lock the pantry."
    id = await write(local_shop, content, name="closing", description="After twilight.")
    await write(local_shop)
    for word in ("closing", "twilight", "jugs", "pantry"):
        (hit,) = (await local_shop.procedures.search(word)).hits
        assert hit.procedure.procedure_id == id
        assert hit.excerpt.startswith(MARKER) and f"<mark>{word}</mark>" in hit.excerpt
        assert len(hit.excerpt) < 1000
    (hit,) = (await local_shop.procedures.search("jugs")).hits
    assert "<b>lids</b> & <mark>jugs</mark>" in hit.excerpt
    assert await found(local_shop, '"jugs* AND (NEAR') == {id}
    assert (await local_shop.memories.search(memory_type="agent", query="jugs")).hits == []


async def test_the_marker_is_never_stored(sqlite_url):
    async with staffed(sqlite_url) as (shop, owner, _):
        id = await write(shop, MARKER * 2 + STEPS, name=MARKER + "restock", reason=MARKER + "New.")
        again = await shop.procedures.update(id, content=(await shop.procedures.get(id)).content)
        assert again.content == STEPS
        first, second = await owner.procedures.history(id)
        assert (first.name, first.reason) == ("restock", "New.")
        assert first.content == second.content == STEPS
        for field in ("name", "content"):
            assert (await error_of(shop.procedures.update(id, **{field: MARKER}))).field == field


async def test_the_size_limit_counts_bytes_without_the_marker(sqlite_url):
    async with staffed(sqlite_url, limits={"procedure_bytes": 100}) as (shop, _, _):
        id = await write(shop, "é" * 50)
        await shop.procedures.update(id, content=(await shop.procedures.get(id)).content)
        assert await refusal(shop.procedures.update(id, content="é" * 50 + "x")) == "too_large"
        assert (await shop.procedures.get(id)).version == 2


@sqlite_only
async def test_content_past_256_kib_is_refused_by_the_limits_name(api, shop):
    body = RESTOCK | {"content": "x" * (256 * 1024 + 1), "visibility": "team"}
    response = await api.post("/api/v2/procedures/create", json=body)
    assert response.status_code == 413
    assert "262144 bytes (the limit procedure_bytes)" in response.json()["error"]["message"]
    assert await listed(shop) == set()


@sqlite_only
async def test_searches_share_the_quota_of_memory_and_are_counted(shop, keys, issuer):
    master = await issuer.master()
    await master.workspaces.update(workspace_id=keys.workspace_id, search_quota_per_day=2)
    id = await write(shop)
    await shop.memories.search(memory_type="user", query="mugs")
    assert await found(shop, "mugs") == {id}
    assert await refusal(shop.procedures.search("mugs")) == "quota_exceeded"
    assert await listed(shop) == {id}
    usage = [(row.kind, row.name) for row in (await shop.usage.list()).data]
    assert sorted(usage) == [("retrieval", "memories.search"), ("retrieval", "procedures.search")]


@sqlite_only
async def test_each_change_leaves_one_audit_entry_without_text(shop, issuer):
    key = await issuer.key()
    member = await issuer.runtime.authenticate(key.secret)
    id = await write(member, reason="Mugs ran out.")
    await member.procedures.update(id, content="Order mugs.")
    await refusal(member.procedures.update(id, content="Order cups.", expected_version=1))
    for _ in range(2):
        await member.procedures.retire(id, reason="No more mugs.")
    entries = [entry for entry in (await shop.audit.list()).data if entry.key_id == key.key.id]
    assert [(entry.event, entry.detail) for entry in reversed(entries)] == [
        ("procedure.created", {"procedure_id": id, "version": 1}),
        ("procedure.updated", {"procedure_id": id, "version": 2}),
        ("procedure.retired", {"procedure_id": id}),
    ]
