"""No door gets round an approval."""

import json
from functools import partial

import pytest
import trio

from greenroom import GreenroomError, read_manifest
from greenroom.runtime.ids import now_ms
from greenroom.testing import open_scratch
from tests.support import guests
from tests.support.conversations import outcomes, shop_with
from tests.support.functions import ANYTHING, add_version, register
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http, over_stdio
from tests.support.policies import LESSER_ADMINS, rule, unknown
from tests.support.refunds import FIELDS, TOOL, arguments, ask, log_in, paid, refund, set_up
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.servers import run_command
from tests.support.upstream import in_turn, says

UNGUARDED = FIELDS | {"approval": None}


async def once_unguarded(shop):
    """Version 1 needs no approval, and the live version 2 does."""
    function = await set_up(shop, approval=None)
    for name, pin in (("live", {}), ("pinned", {"version": 1})):
        await shop.toolsets.create(name, [{"type": "tool", "name": TOOL, "alias": "pay", **pin}])
    return await add_version(shop, function, guests.puppet(), **FIELDS)


@sqlite_only
async def test_a_pinned_version_an_alias_and_a_batch_of_calls(shop, owner, issuer):
    await once_unguarded(shop)
    request = {"name": TOOL, "arguments": arguments()}
    for caller in (shop, owner, await issuer.handle("admin"), await issuer.handle(verbs=["call"])):
        by_alias = partial(caller.tools.call, name="pay", arguments=arguments())
        for old in (
            partial(refund, caller, version=1),
            partial(by_alias, toolset="pinned"),
            partial(by_alias, toolset="live", version=1),
            partial(caller.tools.call_many, [request | {"version": 1}]),
        ):
            with unknown():
                await old()
        calls = [
            await refund(caller, version=2),
            await by_alias(toolset="live"),
            *(await caller.tools.call_many([request] * 3)).data,
        ]
        ((code, _),) = {(call.error_code, call.approval_id) for call in calls}
        assert code == "approval_required"
        keyed = (await caller.tools.call_many([request] * 3, idempotency_key="batch")).data
        assert len({call.approval_id for call in keyed} - {None}) == 3
    assert (await refund(shop, version=1, dry_run=True)).error_code is None
    assert await paid(shop) == 0


async def test_a_guarded_version_that_is_not_live_neither_pays_nor_asks(local_shop):
    function = await once_unguarded(local_shop)
    await local_shop.functions.update(function.id, live_version=1)
    call = await refund(local_shop, version=2)
    assert (call.error_code, call.approval_id) == ("approval_cancelled", None)
    assert ((await local_shop.approvals.list()).data, await paid(local_shop)) == ([], 0)


async def test_a_server_that_knows_only_the_unguarded_version(shop, database_url):
    function = await set_up(shop, approval=None)
    async with open_in(database_url) as second:
        there = await second.workspace()
        for version in (None, 1):
            await refund(there, version=version)
        await add_version(shop, function, guests.puppet(), **FIELDS)
        assert await ask(there)
        with unknown():
            await refund(there, version=1)
    assert await paid(shop) == 2


async def test_a_write_function(local_shop):
    shop = local_shop
    function = await set_up(shop)
    with refused("validation_error", "write_function"):
        await shop.datastores.create("mine", write_function="refund")
    await add_version(shop, function, guests.answering({}))
    await shop.datastores.create("mine", write_function="refund")
    with refused("in_use"):
        await shop.functions.update(function.id, live_version=1)


async def test_a_timer(local_shop, clock):
    """Its target must be internal, both when it is set and when it runs."""
    shop, module = local_shop, guests.puppet()
    function = await set_up(shop)
    await register(
        shop, "later", module, writes=["orders"], runs_as="backend", schedules=["refund"]
    )
    timer = {"op": "schedule", "datastore": "orders", "key": "k", "function": "refund"}
    timer |= {"arguments": arguments(), "after_ms": 60_000}
    assert "not internal" in (await shop.call("function__later", {"operations": [timer]})).text

    await add_version(shop, function, module, **UNGUARDED, internal=True)
    assert (await shop.call("function__later", {"operations": [timer]})).error_code is None
    await shop.functions.update(function.id, live_version=1, discard_pending=True)
    clock.at_ms = now_ms() + 60_000
    with trio.fail_after(30):
        while not (await shop.schedules.list()).data[0].attempts:
            await trio.sleep(0.05)
    assert ((await shop.approvals.list()).data, await paid(shop)) == ([], 0)


@sqlite_only
async def test_a_key_that_edits_the_function(shop, issuer):
    function, module = await once_unguarded(shop), guests.puppet()
    for rights in LESSER_ADMINS:
        admin = await issuer.handle("admin", **rights)
        for change in (
            partial(add_version, admin, function, module, **UNGUARDED),
            partial(admin.functions.deploy, "refund", module=module, **ANYTHING | UNGUARDED),
            partial(admin.functions.update, function.id, live_version=1),
            partial(admin.functions.delete, function.id),
            partial(register, admin, "new", module, **FIELDS),
        ):
            with refused("forbidden", saying="approval"):
                await change()
    assert await ask(shop)


async def test_its_events_cannot_be_forged_and_name_no_hidden_tool(shop, issuer):
    await set_up(shop)
    id = await ask(shop)
    hiding = await issuer.handle(policy=[rule("deny", "tool", TOOL)])
    for reader, name in ((shop, "refund"), (hiding, None)):
        (event,) = (await reader.events.list("tills")).data
        assert event.function == name
        assert event.data == {"approval_id": id, "function": name, "status": "pending"}

    await register(shop, "forge", guests.puppet(), writes=["tills"])
    for type in ("approval.requested", "approval.decided"):
        forged = {"op": "emit", "datastore": "tills", "type": type, "data": event.data}
        call = await shop.call("function__forge", {"operations": [forged]})
        assert call.error_code == "executor_failed" and "is reserved" in call.text


@sqlite_only
@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_mcp(connect, url, keys, shop):
    await set_up(shop)
    async with connect(url, keys.api_key) as session:
        answers = [await session.call_tool(TOOL, arguments()) for _ in range(2)]
    (request,) = (await shop.approvals.list()).data
    for answer in answers:
        text = answer.content[0].text
        assert answer.is_error and text.startswith("Error (approval_required)")
        assert request.id in text and "do not try again" in text
    assert await paid(shop) == 0


async def test_a_conversation_and_its_repeat(sqlite_url):
    insisting = says(calls=[(TOOL, arguments())])
    async with shop_with(sqlite_url, in_turn(*[insisting, insisting, "It waits."] * 2)) as it:
        await it.shop.datastores.create("tills")
        await it.shop.records.put("tills", "main", {"refunds": 0})
        await register(it.shop, "refund", guests.puppet(), **FIELDS)
        turn = partial(
            it.shop.chat.complete,
            messages=[{"role": "user", "content": "Refund it."}],
            tools=[{"type": "tool", "name": TOOL}],
            subject="ann",
            idempotency_key="turn",
        )
        completion = await turn()
        assert outcomes(completion["tool_runs"]) == [(TOOL, "approval_required")] * 2
        (id,) = {run["approval_id"] for run in completion["tool_runs"]}
        assert id in it.asked[-1]["messages"][-1]["content"]
        assert await paid(it.shop) == 0

        await (await log_in(it.issuer.runtime, it.keys)).approvals.approve(id, 1)
        assert await turn() == completion
        assert (len((await it.shop.approvals.list()).data), await paid(it.shop)) == (1, 1)


MANIFEST = """
name = "refund"
description = "Refunds."
source = "main.js"
writes = ["refunds"]

[parameters]
type = "object"
"""
RULE = 'when = "result.cents > `5000`", show = "{cents: result.cents}"'
SOURCE = """export default (call) => {
  call.put("refunds", "last", call.arguments);
  return call.arguments;
};"""


async def test_an_author_tries_it_with_run_and_a_scratch_runtime(tmp_path):
    manifest = tmp_path / "function.toml"
    (tmp_path / "main.js").write_text(SOURCE)
    manifest.write_text(MANIFEST + f"approval = {{{RULE}}}\n")
    with pytest.raises(GreenroomError, match="approval is inside a schema"):
        read_manifest(manifest)
    manifest.write_text(MANIFEST + "[approval]\n" + RULE.replace('", ', '"\n'))

    ran = await run_command("run", tmp_path, '{"cents": 9000}')
    assert 'Needs approval  of {"cents":9000}' in ran.stdout and "put refunds/last" in ran.stdout
    ran = await run_command("run", tmp_path, '{"cents": 9}', "--json")
    assert json.loads(ran.stdout)["approval"] is None

    async with open_scratch(manifest) as scratch:
        call = await scratch.admin.call(TOOL, {"cents": 9000})
        assert await scratch.records("refunds") == {}
        await scratch.owner.approvals.approve(call.approval_id, 1)
        assert await scratch.records("refunds") == {"last": {"cents": 9000}}
        await scratch.admin.call(TOOL, {"cents": 9001})
        await scratch.advance(86_400)
        assert (await scratch.admin.events.list("refunds")).data[-1].data["status"] == "expired"
