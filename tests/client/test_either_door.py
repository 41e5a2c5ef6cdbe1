"""The same code, on the embedded handle and on each kind of client."""

import datetime
import decimal
from contextlib import aclosing
from operator import attrgetter

import pytest
import trio

from greenroom import GreenroomError
from greenroom.runtime.chat.conversations import TurnFailed
from greenroom.runtime.transactions.functions import UnchangedFunction
from tests.support import guests, refunds
from tests.support.checkouts import ANY, keys_in, register, register_tally
from tests.support.clients import open_client, refusal
from tests.support.furnishing import AWKWARD, lines_of
from tests.support.seams import open_in
from tests.support.servers import serving
from tests.support.sources import script
from tests.support.upstream import in_turn, says, scripted_upstream

KEYS = [".", "..", "a/../b", "/a//b/", "?x=1#y", "%2F", "a b+c", " ", "é😀", "\\", "records/x"]
EMIT = {"op": "emit", "datastore": "orders", "type": "placed", "data": {"n": 1}}


async def agree(door, inside, method, *values, **named):
    """Structs are equal only if they are of one class, so this compares the types too."""
    answer = await attrgetter(method)(door)(*values, **named)
    assert answer == await attrgetter(method)(inside)(*values, **named)
    return answer


async def test_records_and_datastores(door, inside):
    made = await door.datastores.create("notes", history_days=1)
    assert made == await agree(door, inside, "datastores.get", "notes")
    assert (await door.datastores.update("notes", description="All.")).description == "All."
    assert (await door.datastores.update("notes", description=None)).description is None
    for key in KEYS:
        written = await door.records.put("notes", key, AWKWARD)
        assert written == await agree(door, inside, "records.get", "notes", key)
    assert await keys_in(door, "notes") == sorted(KEYS)
    assert await door.records.get("notes", "absent") is None
    await agree(door, inside, "records.list", "notes", prefix="a b+", limit=2)
    assert (await agree(door, inside, "records.query", "notes", count=True)).count == len(KEYS)
    assert (await agree(door, inside, "records.history", "notes", "..")).data
    assert await door.records.forget_history("notes", "..") is None

    first = await door.records.put("notes", "k", {"n": 1}, if_absent=True)
    await door.records.put("notes", "k", {"n": 2}, if_match=first.etag)
    for condition in ({"if_match": first.etag}, {"if_match": "é\r\n"}, {"if_absent": True}):
        error = await refusal(door.records.delete("notes", "k", **condition))
        assert error.code == "precondition_failed"
    assert await door.records.delete("notes", "k") is None

    assert (await door.datastores.raise_counter("notes", "a/b", 9)).value == 9
    count = [{"op": "counter", "datastore": "notes", "counter": "a/b"}]
    assert (await door.datastores.batch(count)).operations[0].value == 10
    assert (await door.datastores.batch(count, idempotency_key="b")).idempotent_replay is False
    assert (await agree(door, inside, "datastores.batch", count, idempotency_key="b")).operations
    await agree(
        door, inside, "datastores.batch", [{"op": "delete", "datastore": "notes", "key": "k"}]
    )
    await agree(door, inside, "datastores.list")
    await door.datastores.delete("notes")
    assert (await door.datastores.list()).data == []


async def test_refusals_are_alike(door, inside):
    await door.datastores.create("notes")
    await door.records.put("notes", "k", {})
    for method, *values in [
        ("datastores.create", "notes"),
        ("datastores.create", "no spaces"),
        ("datastores.get", ""),
        ("datastores.get", ".."),
        ("datastores.get", 7),
        ("datastores.get",),
        ("datastores.delete", "notes/records/k"),
        ("records.get", "absent", "k"),
        ("records.get", "notes", ""),
        ("records.get", "notes", "a\nb"),
        ("records.get", "notes", "\ud800"),
        ("records.put", "notes", "k", {"n": float("nan")}),
        ("records.put", "notes", "k", {"n": decimal.Decimal(1)}),
        ("records.put", "notes", "k", {"n": datetime.date(2027, 1, 1)}),
        ("records.put", "notes", "k", {1: 2}),
        ("records.put", "notes", "k", []),
        ("call", "function__absent"),
        ("functions.get", "../files"),
        ("keys.list",),
        ("review.list",),
    ]:

        async def attempt(handle, method=method, values=values):
            return await attrgetter(method)(handle)(*values)

        ours, theirs = await refusal(attempt(door)), await refusal(attempt(inside))
        assert vars(ours) == vars(theirs), (method, values)
    assert (await refusal(door.datastores.list(colour="red"))).field == "colour"
    assert (await refusal(door.datastores.update("notes", description=b"x"))).field == "description"
    with pytest.raises(TypeError):
        await door.records.get("notes", "k", key="k")
    assert (await door.records.get("notes", "k")).revision == 1


async def test_functions_and_calls(door, inside):
    await register_tally(door)
    echo = await register(door, "echo", guests.echo(), journal_days=1)
    # A plain function's own member `result` is not mistaken for a transaction's.
    await register(door, "plain", guests.answering({"result": 1}))
    assert (await door.call("function__plain")).result == {"result": 1}
    for name in ("function__echo", "function__tally"):
        first = await door.call(name, {"a": 1}, idempotency_key=name)
        again = await door.call(name, {"a": 1}, idempotency_key=name)
        theirs = await inside.call(name, {"a": 1}, idempotency_key=name)
        assert (first.idempotent_replay, again.idempotent_replay) == (False, True)
        assert (type(again), again.id, again.result) == (type(theirs), first.id, theirs.result)
    dry = await door.call("function__tally", dry_run=True, debug=True)
    assert dry.debug.output["result"] == {}
    many = await door.tools.call_many([{"name": "function__tally"}, {"name": "function__echo"}])
    assert [call.result for call in many.data] == [{}, {"arguments": {}}]
    assert await keys_in(door, "tally") == ["N-1", "N-2"]
    kept = (await agree(door, inside, "calls.list", function="echo")).data[0]
    await agree(door, inside, "calls.get", kept.id)
    assert (await agree(door, inside, "functions.replay", echo.id)).different == 0

    same = await door.functions.deploy("echo", module=guests.echo(), **ANY)
    assert isinstance(same, UnchangedFunction)
    broken = await door.functions.deploy("echo", module=guests.exiting(3), **ANY)
    assert broken == await agree(door, inside, "functions.get", echo.id)
    failed = await door.call("function__echo")
    assert (failed.status, failed.version, failed.result) == ("failed", 2, None)
    assert (await door.functions.update(echo.id, live_version=1)).live_version == 1
    await agree(door, inside, "functions.versions", echo.id)
    await agree(door, inside, "functions.list")
    await agree(door, inside, "tools.list")
    await agree(door, inside, "tools.list", format="openai")
    await door.functions.delete(echo.id)
    for method in ("audit.list", "usage.list", "usage.summary", "whoami", "schedules.list"):
        await agree(door, inside, method)


async def test_files_sources_and_a_module_too_large_for_a_body(door, inside):
    file = await door.files.create(b"\0\r\n--", 'a "b"/é.bin')
    assert (file.filename, file.size_bytes) == ('a "b"/é.bin', 5)
    assert file == await agree(door, inside, "files.get", file.id)
    await door.files.delete(file.id)
    custom_section = b"\0\x80\x80\x40" + bytes(2**20)
    await register(door, "large", guests.echo() + custom_section)
    assert (await door.call("function__large", {"a": 1})).result == {"arguments": {"a": 1}}
    assert (await door.files.list()).data == []
    written = await door.functions.create("written", source=script(), **ANY)
    await agree(door, inside, "functions.source", written.id)


async def test_a_project_is_deployed(door, inside):
    project = {
        "functions": [{"name": "echo", "module": guests.echo(), **ANY}],
        "datastores": {"notes": {"description": "All."}},
    }
    assert len((await agree(door, inside, "deployments.apply", plan=True, **project)).changes) == 2
    assert (await door.deployments.apply(**project)).applied
    assert (await agree(door, inside, "deployments.apply", **project)).changes == []


@pytest.mark.environment(settings={"webhook_allow": ["127.0.0.1"]})
async def test_events_are_followed(door, inside, url):
    await door.datastores.create("orders")
    module = guests.answering({"result": {}, "operations": [EMIT, EMIT]})
    await register(door, "place", module, writes=["orders"])
    await door.call("function__place")
    async with aclosing(door.events.follow("orders", after=1)) as events:
        assert await anext(events) == (await inside.events.list("orders")).data[1]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(inside.call, "function__place")
            assert [(await anext(events)).sequence for _ in range(2)] == [3, 4]
    await agree(door, inside, "events.list", "orders", after=4, wait=1e-5)
    assert (await refusal(anext(door.events.follow("orders", after=9)))).code == "gone"

    hook = await door.webhooks.create("mail", f"{url}/healthz", "orders")
    assert (await door.webhooks.rotate("mail")).secret != hook.secret
    assert (await door.webhooks.update("mail", enabled=False)).enabled is False
    for method in ("get", "deliveries", "retry"):
        await agree(door, inside, f"webhooks.{method}", "mail")
    await door.webhooks.delete("mail")
    await agree(door, inside, "webhooks.list")


async def test_persons_approvals_and_keys(door, inside, open_door, runtime, keys):
    await door.datastores.create("carts", open_to_persons=True)
    ann = door.for_person("ann/é")
    await ann.records.put("carts", "mine", {})
    assert (await ann.whoami()).subject == {"type": "user", "id": "ann/é"}
    assert await door.for_person("bob").records.get("carts", "mine") is None
    assert (await refusal(ann.datastores.create("more"))).code == "forbidden"
    with pytest.raises(GreenroomError, match="bound to no agent or user"):
        ann.for_person("bob")
    await door.subjects.erase("ann/é")
    assert await ann.records.get("carts", "mine") is None

    await refunds.set_up(door)
    request = await refunds.ask(door)
    await (await refunds.log_in(runtime, keys)).approvals.approve(request, 1)
    approval = await agree(door, inside, "approvals.get", request)
    assert approval.call.result == (await inside.approvals.get(request)).call.result
    await agree(door, inside, "approvals.list")

    master = await runtime.authenticate(keys.master_key)
    async with open_door(keys.master_key) as remote:
        workspace = await remote.workspaces.create("second")
        assert (await remote.workspaces.update(workspace.id, name="other")).name == "other"
        await remote.keys.create(workspace.id, "till", role="reader")
        await agree(remote, master, "workspaces.list", limit=1)
        [key] = (await agree(remote, master, "keys.list", workspace.id)).data
        assert (await remote.keys.revoke(key.id)).revoked_at


async def test_knowledge_toolsets_and_export(door, inside):
    said = [{"role": "user", "content": "Ann likes tea."}]
    accepted = await door.memories.add(messages=said, mode="verbatim", user_id="ann")
    [memory_id] = (await door.tasks.wait(accepted.task_id)).memory_ids
    await agree(door, inside, "tasks.list")
    changed = await door.memories.update(memory_id, "Ann likes green tea.")
    assert changed.version == (await agree(door, inside, "memories.get", memory_id)).version == 2
    await agree(door, inside, "memories.history", memory_id)
    whose = {"memory_type": "user", "user_id": "ann"}
    await agree(door, inside, "memories.list", **whose)
    await agree(door, inside, "memories.search", query="tea", **whose)
    await agree(door, inside, "memories.recall", query="tea", **whose)
    assert await door.memories.delete(memory_id) is True

    made = await door.procedures.create(
        name="restock", description="How.", content="Count.", visibility="team"
    )
    await door.procedures.update(made.procedure_id, content="Count twice.")
    await agree(door, inside, "procedures.get", made.procedure_id)
    await agree(door, inside, "procedures.history", made.procedure_id)
    await agree(door, inside, "procedures.list")
    await agree(door, inside, "procedures.search", "count")
    await door.procedures.retire(made.procedure_id)

    await register_tally(door)
    await door.toolsets.create("till", [{"type": "tool", "name": "function__tally"}])
    await door.agents.create("clerk", tools=[{"type": "toolset", "name": "till"}])
    await agree(door, inside, "toolsets.list")
    await agree(door, inside, "agents.get", "clerk")


async def test_an_export_is_sent_piece_by_piece(door, kind):
    await door.datastores.create("notes")
    await door.records.put("notes", "k", {"n": 1})
    pieces = []

    async def send(piece):
        pieces.append(piece)

    await door.export.write(pieces.append if kind == "blocking" else send)
    assert [line["key"] for line in lines_of(b"".join(pieces), "record")] == ["k"]


async def test_a_conversation(kind, sqlite_url):
    calling = says(calls=[("function__tally", {})])
    answers = in_turn("Plain.", calling, "It is counted.", calling, 400)
    request = {
        "messages": [{"role": "user", "content": "Count."}],
        "tools": [{"type": "tool", "name": "function__tally"}],
        "temperature": 0,
    }
    chunks = []

    async def keep(chunk):
        chunks.append(chunk)

    async def converse(door):
        await register_tally(door)
        assert (await door.chat.complete(**request))["choices"][0]["message"]["content"] == "Plain."
        chat = door.chat.streaming(chunks.append if kind == "blocking" else keep)
        turn = await chat.complete(**request, stream=True)
        message = {"role": "assistant", "content": "It is counted."}
        assert turn["choices"] == [{"index": 0, "message": message, "finish_reason": "stop"}]
        assert [run["status"] for run in turn["tool_runs"]] == ["succeeded"]
        deltas = [chunk["choices"][0]["delta"].get("content", "") for chunk in chunks]
        assert "".join(deltas) == "It is counted."
        failure = await refusal(door.chat.complete(**request))
        assert isinstance(failure, TurnFailed)
        assert [run.status for run in failure.tool_runs] == ["succeeded"]
        assert await keys_in(door, "tally") == ["N-1", "N-2"]
        assert (await refusal(door.chat.complete(**request, stream=True))).field == "stream"

    async with (
        scripted_upstream(answers) as model,
        open_in(sqlite_url, settings={"model_url": model.url, "model": "small"}) as runtime,
    ):
        key = (await runtime.init()).api_key
        if kind == "embedded":
            await converse(await runtime.authenticate(key))
        else:
            async with serving(runtime) as url, open_client(kind, url, key) as client:
                await converse(client)
