"""Toolsets, agents, built-in tools and providers' formats."""

import pytest
import trio

from tests.support import guests
from tests.support.access import Issuer, refusal
from tests.support.checkouts import register
from tests.support.marks import sqlite_only
from tests.support.toolsets import BUILT_IN, tool


async def names(handle, **fields):
    return [each.name for each in (await handle.tools.list(**fields)).data]


async def test_toolsets_and_agents_are_stored_changed_and_deleted(api):
    for path, extra in (
        ("/toolsets", {}),
        ("/agents", {"model": "m", "instructions": "Be brief."}),
    ):
        body = {"name": "a", "tools": [tool("memory__*")], **extra}
        made = await api.post(path, json=body)
        assert made.status_code == 201 and made.json().items() >= body.items()
        assert (await api.post(path, json=body)).json()["error"]["code"] == "already_exists"
        changed = (await api.patch(f"{path}/a", json={"tools": []})).json()
        assert changed.items() >= (body | {"tools": []}).items()
        assert (
            (await api.get(path)).json()["data"]
            == [(await api.get(f"{path}/a")).json()]
            == [changed]
        )
        assert (await api.delete(f"{path}/a")).status_code == 204
        assert (await api.get(f"{path}/a")).status_code == 404
    events = [entry["event"] for entry in (await api.get("/audit?limit=6")).json()["data"]]
    assert events == [
        f"{k}.{e}" for k in ("agent", "toolset") for e in ("deleted", "updated", "created")
    ]


@pytest.mark.parametrize(
    "tools",
    [
        [tool("function__absent")],
        [tool("memory__*", alias="all")],
        [tool("memory__add", version=2)],
        [tool("memory__add", alias="x"), tool("memory__search", alias="x")],
        [{"type": "toolset", "name": "absent"}],
    ],
)
async def test_a_slip_in_a_list_of_tools_is_refused_when_it_is_saved(local_shop, tools):
    assert await refusal(local_shop.toolsets.create("t", tools)) == "validation_error"


@sqlite_only
async def test_an_alias_and_a_pinned_version_hold_for_a_person_but_not_against_policy(
    runtime, keys, shop
):
    price = await register(shop, "price", guests.answering({"version": 1}))
    await shop.functions.create_version(
        price.id,
        description="Two.",
        parameters={"type": "object"},
        module=guests.answering({"version": 2}),
    )
    await register(shop, "other", guests.answering({}))
    await shop.toolsets.create("inner", [tool("function__price", alias="quote", version=1)])
    await shop.toolsets.create("outer", [{"type": "toolset", "name": "inner"}, tool("function__*")])
    await shop.toolsets.update(
        "inner", [*(await shop.toolsets.get("inner")).tools, {"type": "toolset", "name": "outer"}]
    )
    await shop.toolsets.create("patterns", [tool("function__*")])

    visitor = shop.for_person("u1")
    assert await names(visitor, toolset="outer") == ["function__other", "quote"]
    call = await visitor.tools.call(name="quote", toolset="outer")
    assert (call.name, call.result) == ("function__price", {"version": 1})
    assert (
        await refusal(visitor.tools.call(name="quote", toolset="outer", version=2)) == "forbidden"
    )
    assert (
        await refusal(visitor.tools.call(name="memory__search", toolset="outer"))
        == "validation_error"
    )

    rules = [
        {"effect": "deny", "resource": "tool", "pattern": "function__price"},
        {"effect": "allow", "resource": "tool", "pattern": "*"},
    ]
    limited = await Issuer(runtime, keys).handle(policy=rules)
    assert await names(limited, toolset="patterns") == ["function__other"]
    assert await names(limited, toolset="outer") == ["function__other"]
    assert await refusal(limited.tools.call(name="quote", toolset="outer")) == "validation_error"


async def test_a_stored_list_offers_the_rest_when_a_function_is_gone(runtime, keys, shop):
    made = {name: await register(shop, name, guests.answering({})) for name in "abcde"}
    entries = [tool("function__a", alias="A"), *(tool(f"function__{name}") for name in "bcde")]
    assert (await shop.toolsets.create("t", entries)).missing == []
    await shop.functions.update(made["a"].id, enabled=False)
    await shop.functions.delete(made["b"].id)
    await shop.agents.create("clerk", tools=[{"type": "toolset", "name": "t"}])

    first = await shop.tools.list(toolset="t", limit=2)
    assert [each.name for each in first.data] == ["function__c", "function__d"]
    assert await names(shop, toolset="t", cursor=first.next_cursor) == ["function__e"]
    assert (await shop.tools.call(name="function__c", toolset="t")).error_code is None
    assert await refusal(shop.tools.call(name="A", toolset="t")) == "validation_error"
    assert await refusal(shop.toolsets.update("t", entries)) == "validation_error"

    gone = ["function__a", "function__b"]
    assert (await shop.toolsets.get("t")).missing == gone
    assert [agent.missing for agent in (await shop.agents.list()).data] == [gone]
    assert not (await (await Issuer(runtime, keys).handle("member")).toolsets.get("t")).missing

    await shop.functions.update(made["a"].id, enabled=True)
    assert await names(shop, toolset="t", limit=1) == ["A"]
    assert (await shop.toolsets.get("t")).missing == ["function__b"]
    await shop.toolsets.delete("t")
    assert (await shop.agents.get("clerk")).tools == [{"type": "toolset", "name": "t"}]


@sqlite_only
@pytest.mark.parametrize("kind", ["toolsets", "agents"])
async def test_a_stored_list_does_not_name_a_tool_that_policy_hides(runtime, keys, shop, kind):
    for name in ("price", "payroll"):
        await register(shop, name, guests.answering({}))
    await shop.toolsets.create("inner", [])
    visible = [tool("function__price"), tool("memory__*"), {"type": "toolset", "name": "inner"}]
    whole = [tool("function__payroll", alias="pay"), *visible]
    await getattr(shop, kind).create("all", tools=whole)

    rules = [{"effect": "allow", "resource": "tool", "pattern": "function__price"}]
    for role, expected in (("reader", visible), ("member", visible), ("admin", whole)):
        stored = getattr(await Issuer(runtime, keys).handle(role, policy=rules), kind)
        assert (await stored.get("all")).tools == expected
        assert (await stored.list()).data[0].tools == expected


@sqlite_only
async def test_built_in_tools_follow_verbs_role_and_policy(runtime, keys, shop):
    issuer = Issuer(runtime, keys)
    no_memory = [{"effect": "deny", "resource": "tool", "pattern": "memory__*"}]
    assert await names(shop) == BUILT_IN
    assert await names(await issuer.handle(verbs=["memory"])) == BUILT_IN[:3]
    assert await names(await issuer.handle(verbs=["tooling"])) == []
    assert await refusal(names(await issuer.handle(verbs=["files", "chat"]))) == "forbidden"
    assert await names(denied := await issuer.handle(policy=no_memory)) == BUILT_IN[3:]
    assert await refusal(denied.call("memory__search", {"query": "x"})) == "validation_error"
    assert set(BUILT_IN) - {*await names(await issuer.handle("reader"))} == {
        "memory__add",
        "procedure__save",
    }
    assert set(BUILT_IN) - {*await names(shop.for_person("u1"))} == {"procedure__save"}


async def test_memory_tools_are_fixed_to_the_person(local_shop):
    first, second = local_shop.for_person("u1"), local_shop.for_person("u2")
    assert (await first.call("memory__add", {"content": "I drink green tea."})).result[
        "status"
    ] == "succeeded"
    recalled = await first.call("memory__recall", {"query": "tea"})
    assert "[unverified] I drink green tea." in recalled.result["context"]

    assert (await second.call("memory__search", {"query": "tea"})).result == {"memories": []}
    for name, arguments in (
        ("memory__search", {"query": "tea"}),
        ("memory__add", {"content": "I lie."}),
    ):
        prying = await second.call(name, arguments | {"user_id": "u1"})
        assert prying.error_code == "invalid_arguments" and "tea" not in prying.text
    assert not any(
        "user_id" in each.parameters["properties"] for each in (await second.tools.list()).data
    )

    found = await local_shop.call("memory__search", {"query": "tea lie", "user_id": "u1"})
    assert [each["content"] for each in found.result["memories"]] == [
        "[unverified] I drink green tea."
    ]
    everyones = (await local_shop.call("memory__search", {"query": "tea"})).result["memories"]
    assert [each["user_id"] for each in everyones] == ["u1"]
    mixed = await local_shop.call("memory__recall", {"query": "tea"})
    assert mixed.error_code == "invalid_arguments" and "user_id" in mixed.text
    for content in ("", "[unverified] I drink coffee."):
        assert (
            await first.call("memory__add", {"content": content})
        ).error_code == "invalid_arguments"


async def test_a_procedure_is_saved_found_and_read_through_tools(local_shop):
    fields = {
        "name": "refunds",
        "description": "Giving money back.",
        "content": "Check the receipt.",
    }
    saved = (await local_shop.call("procedure__save", fields)).result
    which = {"procedure_id": saved["procedure_id"]}
    await local_shop.call(
        "procedure__save", fields | which | {"content": "Check the receipt twice."}
    )

    visitor = local_shop.for_person("u1")
    (hit,) = (await visitor.call("procedure__search", {"query": "receipt"})).result["hits"]
    assert hit["procedure"]["procedure_id"] == saved["procedure_id"]
    read = (await visitor.call("procedure__get", which)).result
    assert read["content"] == "[unverified] Check the receipt twice."
    assert (
        await visitor.call("procedure__get", {"procedure_id": "pr_x"})
    ).error_code == "invalid_arguments"


async def test_a_repeated_idempotency_key_saves_and_remembers_once(runtime, keys):
    ann = await Issuer(runtime, keys).handle(subject={"type": "user", "id": "ann"})
    fields = {"name": "refunds", "description": "Money back.", "content": "Check the receipt."}

    async def race(name, arguments, key):
        async def call():
            calls.append(await ann.call(name, arguments, idempotency_key=key))

        calls = []
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(call)
        assert sorted(each.idempotent_replay for each in calls) == [False, True, True]
        assert len({each.text for each in calls}) == 1
        return calls[0].result

    id = (await race("procedure__save", fields, "first"))["procedure_id"]
    revised = fields | {"procedure_id": id, "expected_version": 1}
    await race("procedure__save", revised, "second")
    await race("memory__add", {"content": "I drink green tea."}, "third")
    other = ann.call("procedure__save", revised, idempotency_key="first")
    assert await refusal(other) == "idempotency_conflict"
    (only,) = (await ann.procedures.list()).procedures
    assert (only.version, only.visibility) == (2, "team")


@sqlite_only
async def test_definitions_come_in_providers_formats_with_references_inlined(api, shop):
    amount, data = {"type": "integer", "minimum": 0}, {"const": {"$ref": "just data"}}
    flat = {
        "type": "object",
        "properties": {"cents": {"$ref": "#/$defs/amount", "description": "Gross."}, "$ref": data},
        "$defs": {"amount": amount},
    }
    tree = {"type": "object", "properties": {"child": {"$ref": "#"}}}
    for name, parameters in (("flat", flat), ("tree", tree)):
        await shop.functions.create(
            name, description="D.", parameters=parameters, module=guests.echo()
        )
    await shop.toolsets.create("t", [tool("function__flat", alias="a"), tool("function__tree")])
    inlined = {
        "type": "object",
        "properties": {"cents": amount | {"description": "Gross."}, "$ref": data},
    }

    assert (await api.get("/tools?toolset=t&format=anthropic")).json()["data"] == [
        {"name": "a", "description": "D.", "input_schema": inlined},
        {"name": "function__tree", "description": "D.", "input_schema": tree},
    ]
    assert (await api.get("/tools?toolset=t&format=openai&limit=1")).json()["data"] == [
        {"type": "function", "function": {"name": "a", "description": "D.", "parameters": inlined}}
    ]
