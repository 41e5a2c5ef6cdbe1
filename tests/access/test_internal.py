"""Internal functions: the few ways to run one, and who may change one."""

from functools import partial

import pytest
from mcp import MCPError

from tests.support.access import Issuer, function_tools
from tests.support.conversations import outcomes, shop_with
from tests.support.functions import ANYTHING, add_version, register, saying
from tests.support.furnishing import load, written
from tests.support.guests import answering
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http, over_stdio
from tests.support.policies import ELSEWHERE, LESSER_ADMINS, unknown
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.upstream import in_turn, says

TOOL = "function__release"


def entry(**fields):
    return {"type": "tool", "name": TOOL, **fields}


async def once_public(shop):
    """Version 1 is an ordinary one, and the live version 2 is internal."""
    function = await register(shop, "release", saying(1))
    await shop.toolsets.create("all", [{"type": "tool", "name": "*"}])
    await shop.toolsets.create("live", [entry(alias="go")])
    await shop.toolsets.create("pinned", [entry(alias="go", version=1)])
    return await add_version(shop, function, saying(2), internal=True)


async def calls_made(shop):
    return len((await shop.audit.list(event="function.called")).data)


async def test_only_a_full_admins_direct_call_runs_it(runtime, keys, shop):
    await once_public(shop)
    issuer = Issuer(runtime, keys)
    others = [await issuer.handle("admin", **rights) for rights in LESSER_ADMINS]
    others += [await issuer.handle(), await issuer.handle(verbs=["call"])]
    for caller in others:
        for version in (None, 1, 2):
            for dry_run in (False, True):
                with unknown():
                    await caller.call(TOOL, version=version, dry_run=dry_run)
            with unknown():
                await caller.tools.call_many([{"name": TOOL, "version": version}])
    with unknown():
        await shop.for_person("ann").call(TOOL)
    assert await calls_made(shop) == 0
    assert (await others[-2].functions.list()).data == []

    for admin in (shop, await issuer.handle("admin", verbs=["tooling", "datastores"])):
        assert (await admin.call(TOOL)).result == {"n": 2}
        assert (await admin.tools.call_many([{"name": TOOL}])).data[0].result == {"n": 2}
        assert (await admin.call(TOOL, version=1, dry_run=True)).result == {"n": 1}
        with unknown():
            await admin.call(TOOL, version=1)


async def test_it_is_in_no_list_and_no_toolset_leads_to_it(local_shop):
    shop = local_shop
    await once_public(shop)
    assert await function_tools(shop) == []
    assert TOOL not in [tool.name for tool in (await shop.tools.list(toolset="all")).data]
    for toolset, name in (("all", TOOL), ("live", "go"), ("pinned", "go")):
        for fields in ({}, {"version": 1, "dry_run": True}, {"listed_only": False}):
            with unknown():
                await shop.tools.call(name=name, toolset=toolset, **fields)
    for version in (None, 1, 2):
        with unknown():
            await shop.toolsets.create("new", [entry(version=version)])
    assert await calls_made(shop) == 0


@sqlite_only
async def test_a_version_that_is_not_live_is_internal_too(runtime, keys, shop):
    function = await once_public(shop)
    await shop.functions.update(function.id, live_version=1)
    member = await Issuer(runtime, keys).handle()
    assert (await member.tools.call(name="go", toolset="pinned")).result == {"n": 1}
    for caller, fields in ((member, {"name": TOOL}), (shop, {"name": "go", "toolset": "live"})):
        with unknown():
            await caller.tools.call(**fields, version=2)
    assert (await shop.call(TOOL, version=2)).result == {"n": 2}
    await shop.functions.update(function.id, enabled=False)
    with unknown():
        await shop.call(TOOL, version=2)


async def test_another_process_stops_at_once_and_a_retry_runs_nothing(
    database_url, runtime, keys, shop
):
    function = await register(shop, "release", saying(1))
    key = await Issuer(runtime, keys).key()
    async with open_in(database_url) as second:
        member = await second.authenticate(key.secret)
        first = await member.call(TOOL, idempotency_key="before")
        await member.call(TOOL, version=1)
        await add_version(shop, function, saying(2), internal=True)
        await shop.call(TOOL, idempotency_key="the admin's")
        for fields in ({"version": 1}, {}, {"idempotency_key": "the admin's"}):
            with unknown():
                await member.call(TOOL, **fields)
        again = await member.call(TOOL, idempotency_key="before")
        assert (again.id, again.idempotent_replay, again.result) == (first.id, True, {"n": 1})
    assert await calls_made(shop) == 3


@sqlite_only
@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_mcp_does_not_reach_it_with_a_full_admins_key(connect, url, keys, shop):
    await once_public(shop)
    async with connect(url, keys.api_key) as session:
        assert TOOL not in [tool.name for tool in (await session.list_tools()).tools]
        with pytest.raises(MCPError, match="There is no tool"):
            await session.call_tool(TOOL, {})
    assert await calls_made(shop) == 0


async def test_a_conversation_does_not_reach_it_even_if_it_began_earlier(sqlite_url):
    answers = in_turn(*[says(calls=[(TOOL, {})]), "Sorry."] * 2)

    async def script(request):
        await add_version(it.shop, function, saying(2), internal=True)
        return answers(request)

    async with shop_with(sqlite_url, script) as it:
        function = await register(it.shop, "release", saying(1))
        ask = partial(it.shop.chat.complete, messages=[{"role": "user", "content": "Go."}])
        for is_offered in (True, False):
            completion = await ask(tools=[{"type": "tool", "name": "function__*"}])
            assert outcomes(completion["tool_runs"]) == [(TOOL, "validation_error")]
            offered = [tool["function"]["name"] for tool in it.asked[-1]["tools"]]
            assert (TOOL in offered) == is_offered
        for version in (None, 1):
            with unknown():
                await ask(tools=[entry(version=version)])
        assert await calls_made(it.shop) == 0


async def test_only_a_full_admin_changes_a_function_that_has_or_gets_one(runtime, keys, shop):
    function, plain = await once_public(shop), await register(shop, "plain", saying(1))
    await add_version(shop, function, saying(3))  # Neither the live nor the latest is internal.
    for rights in LESSER_ADMINS:
        admin = await Issuer(runtime, keys).handle("admin", **rights)
        for change in (
            partial(register, admin, "new", saying(1), internal=True),
            partial(add_version, admin, plain, saying(2), internal=True, activate=False),
            partial(add_version, admin, function, saying(4)),
            partial(admin.functions.deploy, "release", module=saying(4), **ANYTHING),
            partial(admin.functions.update, function.id, live_version=1),
            partial(admin.functions.update, function.id, enabled=False),
            partial(admin.functions.delete, function.id),
        ):
            with refused("forbidden", saying="internal version needs an admin key with no policy"):
                await change()
        assert (await add_version(admin, plain, saying(2))).version == 2
    await shop.functions.delete(function.id)
    assert (await register(admin, "release", saying(1))).version == 1


@sqlite_only
async def test_a_datastore_runs_it_as_its_write_function(runtime, keys, shop):
    await register(shop, "release", answering({"data": {"seen": True}}), internal=True)
    await shop.datastores.create("holds", write_function="release")
    admin = await Issuer(runtime, keys).handle("admin", policy=ELSEWHERE)
    assert (await admin.records.put("holds", "h", {})).data == {"seen": True}
    await admin.datastores.update("holds", description="The same.", write_function="release")
    with refused("forbidden"):
        await admin.datastores.create("mine", write_function="release")


@sqlite_only
async def test_an_import_keeps_it_internal(runtime, keys, shop):
    await once_public(shop)
    await load(runtime, await written(runtime.export_workspace, "default"), "copy")
    workspace_id = (await (await runtime.workspace("copy")).whoami()).workspace_id
    master = await Issuer(runtime, keys).master()
    key = await master.keys.create(workspace_id, "lesser", role="admin", policy=ELSEWHERE)
    admin = await runtime.authenticate(key.secret)
    with unknown():
        await admin.call(TOOL)
    with refused("forbidden"):
        await admin.functions.delete((await admin.functions.list()).data[0].id)
