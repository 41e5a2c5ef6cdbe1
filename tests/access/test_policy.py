"""A key's rules hold alike on direct routes, in lists, and inside functions."""

import itertools
import re

import pytest

from greenroom.runtime.access.policy import matches
from tests.support.access import Issuer, function_tools, refusal, register
from tests.support.guests import puppet
from tests.support.marks import sqlite_only
from tests.support.policies import put, rule


@pytest.fixture
async def ruled(runtime, keys, shop):
    """Gives a handle with the rules, on `stock` and `wages`, which each hold a1, a2 and b1."""
    for datastore in ("stock", "wages"):
        await shop.datastores.create(datastore)
        await shop.datastores.batch([put(datastore, key, data={}) for key in ("a1", "a2", "b1")])
    return lambda *rules, role="member": Issuer(runtime, keys).handle(role, policy=list(rules))


def test_a_star_matches_any_text_and_nothing_else_is_special():
    def words(letters, longest):
        for length in range(longest + 1):
            yield from map("".join, itertools.product(letters, repeat=length))

    for pattern in words("a?*", 5):
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
        for text in words("a?/", 4):
            assert matches(pattern, text) == bool(expression.fullmatch(text)), (pattern, text)


@sqlite_only
async def test_deny_wins_and_an_allow_rule_closes_its_resource(ruled):
    everything = {"a1", "a2", "b1"}
    allow_a, deny_2 = rule("allow", "record", "stock/a*"), rule("deny", "record", "*2")
    for rules, readable, writable in [
        ([], everything, everything),
        ([deny_2], {"a1", "b1"}, {"a1", "b1"}),
        ([allow_a], {"a1", "a2"}, {"a1", "a2"}),
        ([allow_a, deny_2], {"a1"}, {"a1"}),
        ([deny_2, allow_a], {"a1"}, {"a1"}),
        ([rule("allow", "record", "stock/*", "read")], everything, set()),
        ([rule("allow", "record", "stock/b1", "write")], set(), {"b1"}),
        ([rule("deny", "record", "stock/a*", "write")], everything, {"b1"}),
        ([rule("deny", "datastore", "stock", "write"), allow_a], {"a1", "a2"}, set()),
        ([rule("allow", "tool", "function__x")], everything, everything),
        ([rule("deny", "record", "STOCK/*"), rule("deny", "record", "a1")], everything, everything),
    ]:
        caller = await ruled(*rules)
        assert {r.key for r in (await caller.records.list("stock")).data} == readable, rules
        assert {key for key in everything if await caller.records.get("stock", key)} == readable
        for key in writable:
            await caller.records.put("stock", key, {})
        for key in everything - writable:
            assert await refusal(caller.records.put("stock", key, {})) == "denied_by_policy"
            assert await refusal(caller.records.delete("stock", key)) == "denied_by_policy"
            assert await refusal(caller.datastores.batch([put("stock", key)])) == "denied_by_policy"


@sqlite_only
@pytest.mark.parametrize("role", ["member", "admin"])
async def test_what_is_hidden_answers_exactly_as_what_is_missing(
    runtime, keys, shop, ruled, api, role
):
    function = await register(shop, "payroll")
    policy = [
        rule("deny", "datastore", "wages"),
        rule("deny", "record", "stock/b1"),
        rule("deny", "tool", "function__payroll"),
    ]
    key = await Issuer(runtime, keys).key(policy=policy, role=role)
    requests = [
        ("GET", "/datastores", None),
        ("GET", "/datastores/wages", None),
        ("GET", "/datastores/wages/records", None),
        ("GET", "/datastores/wages/records/a1", None),
        ("PUT", "/datastores/wages/records/a1", {"data": {}}),
        ("DELETE", "/datastores/wages/records/a1", None),
        ("POST", "/datastores/batch", {"operations": [put("wages", "a1")]}),
        ("GET", "/datastores/stock/records/b1", None),
        ("GET", "/datastores/stock/records?limit=2", None),
        ("GET", "/datastores/stock/records?prefix=b", None),
        ("GET", "/tools", None),
        ("GET", "/functions", None),
        ("GET", f"/functions/{function.id}", None),
        ("GET", f"/functions/{function.id}/versions", None),
        ("POST", "/tools/function__payroll/call", {}),
        ("POST", "/tools/calls", {"calls": [{"name": "function__payroll"}]}),
    ]
    if role == "admin":
        requests.append(("GET", f"/functions/{function.id}/source", None))

    async def answers():
        responses = [await api.request(verb, path, json=body) for verb, path, body in requests]
        return [(each.status_code, each.json() | {"request_id": None}) for each in responses]

    unrestricted, api.headers["authorization"] = (
        api.headers["authorization"],
        f"Bearer {key.secret}",
    )
    hidden = await answers()
    assert {status for status, _ in hidden} == {200, 404, 422}
    await shop.datastores.delete("wages")
    await shop.records.delete("stock", "b1")
    await shop.functions.delete(function.id)
    api.headers["authorization"] = unrestricted
    assert hidden == await answers()


async def test_pages_are_full_however_many_records_are_hidden(shop, ruled):
    await shop.datastores.batch([put("stock", f"a1-{number}") for number in range(256)])
    caller = await ruled(rule("deny", "record", "stock/a1-*"))
    first = await caller.records.list("stock", limit=2)
    second = await caller.records.list("stock", limit=2, cursor=first.next_cursor)
    assert [[r.key for r in page.data] for page in (first, second)] == [["a1", "a2"], ["b1"]]
    assert second.next_cursor is None


@sqlite_only
async def test_one_denied_operation_undoes_a_batch(shop, ruled):
    caller = await ruled(
        rule("deny", "record", "stock/O-1"), rule("deny", "datastore", "wages", "write")
    )
    counter = {"op": "counter", "datastore": "stock", "counter": "n"}
    numbered = {"op": "put", "datastore": "stock", "data": {}}
    for denied in [
        numbered | {"key_from": {"operation": 0, "prefix": "O-"}},
        counter | {"datastore": "wages"},
        put("wages", "a1", if_absent=True),
    ]:
        batch = caller.datastores.batch([counter, put("stock", "new"), denied])
        assert await refusal(batch) == "denied_by_policy"
    assert await shop.records.get("stock", "new") is None
    assert (await shop.datastores.batch([counter])).operations[0].value == 1


@sqlite_only
async def test_tool_rules_cover_calling_and_defining(shop, ruled):
    await register(shop, "look")
    move = await register(shop, "move", writes=["stock"])
    for rules, offered in [
        ([rule("allow", "tool", "function__m*")], ["function__move"]),
        ([rule("allow", "tool", "move")], []),
        ([rule("deny", "tool", "*", "write")], ["function__look"]),
    ]:
        caller = await ruled(*rules)
        assert [tool.name for tool in await function_tools(caller)] == offered
        for name in {"function__look", "function__move"} - {*offered}:
            assert await refusal(caller.call(name)) == "validation_error"
    frozen = [rule("deny", resource, "*", "write") for resource in ("tool", "datastore")]
    admin = await ruled(*frozen, role="admin")
    assert await refusal(register(admin, "new")) == "denied_by_policy"
    assert await refusal(admin.functions.update(move.id, enabled=False)) == "denied_by_policy"
    assert await refusal(admin.functions.delete(move.id)) == "denied_by_policy"
    assert await refusal(admin.datastores.create("new")) == "denied_by_policy"
    assert await refusal(admin.datastores.update("wages", schema=None)) == "denied_by_policy"
    assert await refusal(admin.datastores.delete("wages")) == "denied_by_policy"


@sqlite_only
@pytest.mark.parametrize("runs_as", ["caller", "backend"])
async def test_a_function_reads_and_writes_under_its_callers_policy(shop, ruled, runs_as):
    reads = [
        {"kind": "records", "as": "stock", "datastore": "stock", "keys": "arguments.keys"},
        {"kind": "record", "as": "wage", "datastore": "wages", "key": "'a1'"},
    ]
    await register(shop, "f", puppet(), reads=reads, writes=["stock"], runs_as=runs_as)
    caller = await ruled(
        rule("deny", "datastore", "wages"),
        rule("deny", "record", "stock/b*", "read"),
        rule("deny", "record", "stock/a2", "write"),
    )
    seen = (await caller.call("function__f", {"keys": ["a1", "b1", "a2"]})).result["reads"]
    assert [record and record["key"] for record in seen["stock"]] == ["a1", None, "a2"]
    assert seen["wage"] is None

    before = await shop.records.list("stock")
    for read, operation in [
        (["b1"], put("stock", "b1")),  # Read as null only because it is hidden.
        (["b9"], put("stock", "b9")),  # The same where no record is, or the error would tell.
        (["b1"], put("stock", "b1", if_absent=True)),  # Policy outranks the module's condition.
        (["b1"], {"op": "delete", "datastore": "stock", "key": "b1"}),
        (["a2"], put("stock", "a2")),
        ([], put("stock", "a2", if_match='"stale"')),
    ]:
        arguments = {"keys": read, "operations": [put("stock", "a1"), operation]}
        for dry_run in (False, True):
            call = await caller.call("function__f", arguments, dry_run=dry_run)
            assert (call.error_code, call.runs) == ("denied_by_policy", 1), operation
    assert await shop.records.list("stock") == before

    unread = await caller.call("function__f", {"operations": [put("stock", "b1")]})
    assert unread.status == "succeeded"
    blind = await (await ruled(rule("deny", "datastore", "stock"))).call("function__f")
    assert (blind.error_code, blind.runs) == ("executor_failed", 0)
