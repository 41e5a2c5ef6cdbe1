"""What `deployments.apply` changes, leaves alone and refuses."""

import base64

import pytest
from msgspec import UNSET

from greenroom import GreenroomError
from tests.support import guests
from tests.support.deployments import function, release
from tests.support.queries import put, query


def done(deployment):
    return [f"{change.action} {change.kind} {change.name}" for change in deployment.changes]


def fields_of(deployment):
    return {f.field: (f.before, f.after) for change in deployment.changes for f in change.fields}


def tools(*names, **more):
    return {"tools": [{"type": "tool", "name": f"function__{name}", **more} for name in names]}


async def events(shop):
    return sorted(entry.event for entry in (await shop.audit.list(limit=200)).data)


async def test_a_plan_changes_nothing_and_neither_does_a_second_deploy(shop):
    at_first = await events(shop)
    plan = await shop.deployments.apply(**release(0), plan=True)
    assert not plan.applied and await events(shop) == at_first
    first = await shop.deployments.apply(**release(0))
    assert (
        done(first)
        == done(plan)
        == [
            *("create datastore log-0", "create datastore sales", "create datastore stock"),
            *("create function sell", "create function sell-0"),
            *("create toolset shop", "create agent clerk", "create webhook mail"),
        ]
    )
    assert first.changes[-1].secret.startswith("whsec_") and plan.changes[-1].secret is UNSET
    written = await events(shop)
    kinds = {f"{kind}.created" for kind in ("datastore", "function", "toolset", "agent", "webhook")}
    assert set(written) - set(at_first) == {*kinds, "deployment.applied"}
    assert done(await shop.deployments.apply(**release(0))) == []
    assert await events(shop) == written


async def test_changes_are_told_field_by_field_and_a_field_left_out_is_reset(shop):
    schema = {"properties": {"n": {"const": 1}, "old": {}}}
    given = {"schema": schema, "description": "Old.", "history_days": 3}
    await shop.deployments.apply(datastores={"d": given}, functions=[function("f", journal_days=2)])
    changed = {"schema": {"properties": {"n": {"const": True}}}, "open_to_persons": True}
    deployment = await shop.deployments.apply(datastores={"d": changed}, functions=[function("f")])
    assert fields_of(deployment) == {
        "description": ("Old.", None),
        "schema.properties.n.const": (1, True),
        "schema.properties.old": ({}, UNSET),
        "open_to_persons": (False, True),
    }
    stored = await shop.datastores.get("d")
    assert (stored.description, stored.history_days) == (None, 3)


async def test_what_the_project_says_is_live_after_a_rollback(shop):
    for number in (1, 2):
        await shop.deployments.apply(functions=[function("f", {"n": number})])
    (stored,) = (await shop.functions.list()).data
    await shop.functions.update(stored.id, live_version=1)
    assert done(await shop.deployments.apply(functions=[function("f", {"n": 1})])) == []
    again = await shop.deployments.apply(functions=[function("f", {"n": 2})])
    assert fields_of(again)["live_version"] == (1, 2)
    assert (await shop.call("function__f")).result == {"n": 2}
    await shop.functions.update(stored.id, live_version=1)
    await shop.deployments.apply(functions=[function("f", {"n": 3}, journal_days=1)])
    call = await shop.call("function__f")
    assert (call.version, (await shop.calls.get(call.id)).output) == (3, {"n": 3})


async def test_what_somebody_disabled_stays_so(shop):
    await shop.deployments.apply(**release(0))
    await shop.webhooks.update("mail", enabled=False)
    await shop.functions.update((await shop.functions.list()).data[1].id, enabled=False)
    deployment = await shop.deployments.apply(**release(0))
    assert done(deployment) == []
    assert deployment.warnings == ["The function sell-0 is disabled, and stays so."]


async def test_prune_removes_the_unnamed_but_no_content_and_nothing_that_is_needed(shop):
    await shop.deployments.apply(**release(0))
    for name in ("counted", "told", "timed", "read"):
        await shop.datastores.create(name)
    await shop.functions.create(**function("guard", {"data": {}}))
    await shop.datastores.create("full")
    await shop.records.put("full", "k", {})
    await shop.datastores.update("full", write_function="guard")
    await shop.datastores.raise_counter("counted", "n", 5)
    emit = {"op": "emit", "datastore": "told", "type": "t", "data": {}}
    timer = {"op": "schedule", "datastore": "timed", "key": "k", "function": "w", "arguments": {}}
    options = {"schedules": ["w"], "internal": True, "runs_as": "backend"}
    operations = (emit, timer | {"after_ms": 10**6})
    await shop.functions.create(
        **function("w", {}, *operations, writes=["told", "timed"], **options)
    )
    assert (await shop.call("function__w")).error_code is None
    project = {"functions": [function("reader", reads=[query("read")])]}

    gentle = await shop.deployments.apply(**project)
    assert (done(gentle), len(gentle.left_alone)) == (["create function reader"], 15)
    pruned = await shop.deployments.apply(**project, prune=True, discard_pending=True)
    assert len(pruned.changes) == 9
    assert {each.name: each.reason for each in pruned.left_alone} == {
        "full": "it has records",
        "counted": "it has counters",
        "told": "it has events",
        "timed": "it has schedules",
        "read": "the function reader uses it",
        "guard": "it is the write function of full",
    }
    assert [each.name for each in (await shop.functions.list()).data] == ["guard", "reader"]
    assert (await shop.webhooks.list()).data == (await shop.agents.list()).data == []


async def test_prune_spares_the_history_of_deleted_records(shop):
    await shop.datastores.create("ledger", history_days=30)
    await shop.records.put("ledger", "k", {"owed": 5})
    await shop.records.delete("ledger", "k")
    pruned = await shop.deployments.apply(prune=True)
    assert [each.reason for each in pruned.left_alone] == ["it has history"]
    assert len((await shop.records.history("ledger", "k")).data) == 2


async def test_a_write_function_comes_and_goes_with_its_datastore(shop):
    guarded = {"d": {"write_function": "f"}}
    await shop.deployments.apply(functions=[function("f")], datastores=guarded)
    writer = function("f", {}, put("d", "k", {}), writes=["d"])
    with pytest.raises(GreenroomError, match="'f' declares writes"):
        await shop.deployments.apply(functions=[writer])
    await shop.deployments.apply(functions=[writer], datastores={"d": {}})
    await shop.deployments.apply(functions=[function("f")], datastores=guarded)
    removed = await shop.deployments.apply(prune=True)
    assert done(removed) == ["delete datastore d", "delete function f"]


async def test_a_cron_begins_and_ends_with_its_function(shop):
    await shop.deployments.apply(functions=[function("f", internal=True, cron="0 3 * * *")])
    assert len((await shop.schedules.list()).data) == 1
    await shop.deployments.apply(prune=True)
    assert (await shop.schedules.list()).data == []


async def test_a_webhook_moves_without_a_new_secret_and_its_url_is_never_shown(shop):
    def project(datastore, token):
        hook = {"url": f"https://mail.test/{token}", "datastore": datastore}
        return {"datastores": {"a": {}, "b": {}}, "webhooks": {"mail": hook}}

    for datastore, token in (("a", "tok1"), ("a", "tok2"), ("b", "tok3")):
        deployment = await shop.deployments.apply(**project(datastore, token))
        assert "url" in fields_of(deployment) and "tok" not in str(fields_of(deployment))
        assert (deployment.changes[-1].secret is UNSET) == (token != "tok1")
        stored = await shop.webhooks.get("mail")
        assert (stored.datastore, stored.url) == (datastore, f"https://mail.test/{token}")


HOOK = {"url": "https://mail.test/", "datastore": "sales"}
PINNED = tools("sell", version=9)


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"functions": [function("f"), function("f")]}, "functions"),
        ({"functions": [function("f", module=b"junk")]}, "functions[0].module"),
        ({"functions": [function("f", writes=["absent"])]}, "functions[0].writes"),
        ({"functions": [function("f", schedules=["absent"])]}, "functions[0].schedules"),
        ({"functions": [function("sell")]}, "toolsets.shop.tools"),
        ({"datastores": {"d": {"schema": {"type": 5}}}}, "datastores.d.schema"),
        ({"datastores": {"d": {"indexs": []}}}, "datastores.d.indexs"),
        ({"datastores": {"bad name": {}}}, "datastores.bad name"),
        ({"toolsets": {"t": PINNED}}, "toolsets.t.tools"),
        ({"agents": {"a": {"tools": [{"type": "toolset", "name": "no"}]}}}, "agents.a.tools"),
        ({"webhooks": {"w": HOOK | {"url": "mail.test"}}}, "webhooks.w.url"),
        ({"webhooks": {"w": HOOK | {"datastore": "absent"}}}, "webhooks.w.datastore"),
        ({"webhooks": {f"w{n}": HOOK for n in range(33)}}, "webhooks"),
    ],
)
async def test_one_mistake_refuses_all_of_it(local_shop, more, field):
    await local_shop.deployments.apply(**release(0))
    before = await events(local_shop)
    with pytest.raises(GreenroomError) as refusal:
        await local_shop.deployments.apply(**release(1) | more)
    assert (refusal.value.code, refusal.value.field) == ("validation_error", field)
    assert await events(local_shop) == before


async def test_a_query_without_an_index_is_warned_of(local_shop):
    project = release(0)
    project["datastores"]["stock"] = {}
    warning, _ = (await local_shop.deployments.apply(**project)).warnings
    assert warning.startswith("In the function sell, no index serves") and '["f0"]' in warning


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_body_may_be_as_large_as_a_file(api, runtime):
    module = guests.command("", definitions=guests.data(0, b"x" * 900_000), pages=16)
    large = function("f", module=base64.b64encode(module).decode())
    assert len(large["module"]) > runtime.limits.body_bytes
    assert (await api.post("/deployments", json={"functions": [large]})).json()["applied"]
    refused = await api.post("/deployments", content=b" " * (runtime.limits.file_bytes + 1))
    assert refused.status_code == 413 and "file_bytes" in refused.text


async def test_a_misspelt_name_in_a_query_is_refused_or_warned_of(local_shop):
    def project(where, **parameters):
        read = {"kind": "query", "as": "taken", "datastore": "bookings", "where": where}
        parameters |= {"type": "object", "properties": {"room": {}}}
        schema = {"properties": {"room": {}}}
        return {
            "functions": [function("book", reads=[read], parameters=parameters)],
            "datastores": {"bookings": {"schema": schema, "indexes": [{"fields": [*where]}]}},
        }

    async def warnings(*arguments, **parameters):
        return (await local_shop.deployments.apply(**project(*arguments, **parameters))).warnings

    assert await warnings({"room": {"eq": "arguments.room"}}, additionalProperties=False) == []
    with pytest.raises(GreenroomError, match="rom, which parameters does not have"):
        await warnings({"room": {"eq": "arguments.rom"}})
    (field,) = await warnings({"rooms": {"eq": "arguments.room"}})
    assert "names 'rooms'" in field
    assert await warnings({"room": {"eq": "arguments.b"}}, allOf=[{"properties": {"b": {}}}]) == []
