"""Asking for an approval, and deciding it."""

import json

import pytest
from msgspec import UNSET

from greenroom.runtime.ids import now_ms
from greenroom.testing import together
from tests.support import guests
from tests.support.functions import add_version, every_page, register
from tests.support.marks import sqlite_only
from tests.support.policies import rule
from tests.support.refunds import (
    APPROVAL,
    FIELDS,
    TOOL,
    arguments,
    ask,
    events,
    log_in,
    paid,
    refund,
    set_up,
)
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.servers import client


async def test_a_large_refund_waits_and_is_paid_once_when_approved(
    shop, owner, issuer, database_url
):
    await set_up(shop)
    agent = await issuer.handle()
    small = await refund(agent, "small")
    assert (small.error_code, small.approval_id, await paid(shop)) == (None, None, 1)

    call = await refund(agent)
    id = call.approval_id
    assert (call.status, call.error_code, call.result) == ("failed", "approval_required", None)
    assert id in call.text and "do not try again" in call.text and "50000" not in call.text
    assert await paid(shop) == 1
    (waiting,) = (await shop.approvals.list(status="pending")).data
    assert (waiting.id, waiting.shown) == (id, {"order": "large", "cents": 50_000})

    decided = await owner.approvals.approve(id, waiting.revision)
    assert (decided.status, decided.call.id, await paid(shop)) == ("approved", call.id, 2)
    seen = await agent.approvals.get(id)
    assert (seen.call, seen.shown, seen.revision) == (decided.call, UNSET, UNSET)
    assert seen.call.result["reads"]["till"]["data"] == {"refunds": 1}
    for decide in (owner.approvals.approve, owner.approvals.reject):
        for revision in (waiting.revision, decided.revision):
            with refused("version_conflict", saying="was approved"):
                await decide(id, revision)
    assert await paid(shop) == 2
    about = {"approval_id": id, "function": "refund"}
    assert events(database_url) == [
        ("tills", "approval.requested", about | {"status": "pending"}),
        ("tills", "approval.decided", about | {"status": "approved"}),
    ]


@pytest.mark.parametrize(
    ("when", "asks"),
    [
        (None, True),
        ("`false`", False),
        ("result.n > `1`", False),
        ("result.n > `0`", True),
        ("result.misspelt > `1`", True),
        ("result.zero", True),
        ("result.none", True),
        ("abs(arguments.order) > `1`", True),
    ],
)
async def test_only_exactly_false_needs_none(local_shop, when, asks):
    await set_up(local_shop, approval={"when": when, "show": "result.n"})
    call = await local_shop.call(TOOL, arguments(result={"n": 1, "zero": 0, "none": []}))
    assert (call.error_code, await paid(local_shop)) == (
        ("approval_required", 0) if asks else (None, 1)
    )


async def test_no_request_is_made_by_a_dry_run_or_a_call_that_would_not_write(local_shop):
    shop = local_shop
    await set_up(shop, approval={"show": "length(arguments.order)"})
    dry = await refund(shop, dry_run=True)
    assert (dry.error_code, dry.approval_id) == ("approval_required", None)
    stray = {"op": "delete", "datastore": "elsewhere", "key": "k"}
    for given, code in (
        ({"order": "large"}, None),
        (arguments(panic=True), "trapped"),
        (arguments(operations=[stray]), "executor_failed"),
        (arguments(order=None), "invalid_output"),  # There is nothing to show.
    ):
        assert (await shop.call(TOOL, given)).error_code == code
    assert ((await shop.approvals.list()).data, await paid(shop)) == ([], 0)


async def test_a_pending_request_is_found_again_by_key_person_and_arguments(shop, owner, issuer):
    await set_up(shop)
    agent = await issuer.handle()
    first, *others = await together(*(refund(agent) for _ in range(8)))
    assert {(call.id, call.approval_id) for call in others} == {(first.id, first.approval_id)}
    await shop.records.put("orders", "large", {"cents": 1})  # A run would now pay at once.
    again = await agent.call(TOOL, dict(reversed(arguments().items())), version=1)
    assert (again.approval_id, again.runs, again.text) == (first.approval_id, 0, first.text)
    await shop.records.put("orders", "large", {"cents": 50_000})

    ann = await ask(agent.for_person("ann"))
    token = await agent.subjects.create_token("ann")
    assert await ask(await issuer.runtime.authenticate(token.token)) == ann
    apart = [ann, await ask(agent.for_person("bob")), await ask(shop), await ask(agent, "huge")]
    await owner.approvals.reject(first.approval_id, 1)
    assert len({first.approval_id, *apart, await ask(agent)}) == 6


async def test_a_changed_or_failed_run_writes_nothing_and_is_shown_anew(shop, owner, database_url):
    await set_up(shop)
    id = await ask(shop)
    await shop.records.put("orders", "large", {"cents": 70})  # `when` no longer counts.
    with refused("version_conflict", saying="no longer gives what was shown"):
        await owner.approvals.approve(id, 1)
    now = await shop.approvals.get(id)
    assert (now.status, now.revision, now.shown["cents"]) == ("pending", 2, 70)
    with refused("version_conflict", saying="has changed"):
        await owner.approvals.approve(id, 1)

    await shop.datastores.update("tills", schema={"properties": {"refunds": {"const": 0}}})
    with refused("version_conflict", saying="does not fit the schema"):
        await owner.approvals.approve(id, 2)
    now = await shop.approvals.get(id)
    assert (now.revision, now.shown["cents"], now.call) == (3, 70, None)
    assert now.reason.startswith("executor_failed") and await paid(shop) == 0

    await shop.datastores.update("tills", schema=None)
    await shop.records.put("tills", "main", {"refunds": 10})  # This was not shown.
    done = await owner.approvals.approve(id, 3)
    assert (done.status, done.reason, await paid(shop)) == ("approved", None, 11)
    assert len(events(database_url)) == 2


async def test_each_run_replaces_the_calls_entry_in_the_journal(shop, owner):
    await set_up(shop, journal_days=1)
    call = await refund(shop)
    await refund(shop)
    assert [(kept.id, kept.error_code) for kept in (await shop.calls.list()).data] == [
        (call.id, "approval_required")
    ]
    await owner.approvals.approve(call.approval_id, 1)
    (kept,) = (await shop.calls.list()).data
    assert (kept.id, kept.status) == (call.id, "succeeded")
    entries = (await shop.audit.list(call_id=call.id)).data
    assert [entry.detail["outcome"] for entry in entries] == [
        "succeeded",
        *["approval_required"] * 2,
    ]
    (function,) = (await shop.functions.list()).data
    assert (await shop.functions.replay(function.id)).same == 1


@sqlite_only
async def test_what_was_shown_is_compared_as_json(shop, owner):
    await set_up(shop, approval={"show": "reads.order.data"})
    await shop.records.put("orders", "large", {"a": 1, "b": 2})
    id = await ask(shop)
    await shop.records.put("orders", "large", {"a": True, "b": 2})
    with refused("version_conflict"):
        await owner.approvals.approve(id, 1)
    await shop.records.put("orders", "large", {"b": 2.0, "a": True})
    assert (await owner.approvals.approve(id, 2)).status == "approved"


@sqlite_only
async def test_it_runs_as_the_first_caller_at_the_time_of_the_approval(
    shop, owner, issuer, runtime, clock
):
    context = ["subject", "now", "call_id"]
    await set_up(shop, runs_as="caller", context=context, approval={"show": "context.subject"})
    await shop.datastores.update("orders", open_to_persons=True)
    agent = await issuer.handle(policy=[rule("deny", "record", "orders/large")])
    token = await agent.subjects.create_token("ann", expires_in=60)
    note = {"op": "put", "datastore": "orders", "key": "note", "data": {}}
    ann = await runtime.authenticate(token.token)
    call = await ann.call(TOOL, {"order": "large", "operations": [note]})
    clock.at_ms = now_ms() + 600_000  # The token has expired.
    result = (await owner.approvals.approve(call.approval_id, 1)).call.result
    assert result["context"] == {"subject": "ann", "now": clock.at_ms, "call_id": call.id}
    assert result["reads"]["order"] is None
    assert await shop.for_person("ann").records.get("orders", "note")
    assert await shop.records.get("orders", "note") is None


async def test_of_racing_decisions_in_two_servers_one_counts(shop, owner, keys, database_url):
    await set_up(shop, approval={"show": "arguments.order"})
    async with open_in(database_url) as second:
        owners, approved = [owner, await log_in(second, keys)], 0
        for turn in range(6):
            id = await ask(shop)
            verdicts = ("approve", "reject") if turn % 2 else ("approve", "approve")
            answers = await together(
                *(getattr(each.approvals, v)(id, 1) for each in owners for v in verdicts)
            )
            (won,) = [answer for answer in answers if not isinstance(answer, Exception)]
            assert {answer.code for answer in answers if answer is not won} == {"version_conflict"}
            assert (await shop.approvals.get(id)).status == won.status
            approved += won.status == "approved"
            assert await paid(shop) == approved


@sqlite_only
async def test_only_the_owner_decides_and_only_its_caller_or_a_full_admin_reads(
    shop, owner, issuer
):
    await set_up(shop)
    agent = await issuer.handle(verbs=["call"])
    id = await ask(agent.for_person("ann"))
    admin = await issuer.handle("admin")
    for caller in (shop, admin, agent, owner.for_person("ann"), await issuer.master()):
        for decide in (caller.approvals.approve, caller.approvals.reject):
            with refused("forbidden"):
                await decide(id, 1)
        with refused("forbidden"):
            await caller.approvals.decide(issuer.keys.workspace_id, id, 1, True)
    lesser = await issuer.handle("admin", verbs=["tooling"])
    elsewhere = await issuer.runtime.workspace("other")
    for caller in (agent, agent.for_person("bob"), admin.for_person("ann"), lesser, elsewhere):
        with refused("not_found"):
            await caller.approvals.get(id)
    assert (await agent.for_person("ann").approvals.get(id)).status == "pending"
    assert (await admin.approvals.get(id)).revision == 1


@sqlite_only
async def test_over_http(shop, url, api, keys, issuer):
    await set_up(shop)
    async with client(url, (await issuer.key()).secret) as agent, client(url) as browser:
        call = (await agent.post(f"/tools/{TOOL}/call", json={"arguments": arguments()})).json()
        id = call["approval_id"]
        seen = {"id": id, "function": "refund", "status": "pending", "reason": None, "call": None}
        assert (await agent.get(f"/approvals/{id}")).json() == seen
        whole = seen | {"shown": {"order": "large", "cents": 50_000}, "revision": 1}
        assert (await api.get("/approvals?status=pending")).json()["data"] == [whole]

        login = {"email": keys.email, "password": keys.password}
        await browser.post("/api/v2/account/login", json=login)
        decide = "/api/v2/account/approvals/decide"
        body = {
            "workspace_id": keys.workspace_id,
            "approval_id": id,
            "revision": 1,
            "approve": True,
        }
        assert (await browser.post(decide, json=body)).json()["error"]["code"] == "csrf_failed"
        token = (await browser.get("/api/v2/account/csrf-token")).json()["data"]["csrf_token"]
        browser.headers["x-csrf-token"] = token
        decided = (await browser.post(decide, json=body)).json()["data"]["approval"]
        assert (await browser.post(decide, json=body)).status_code == 409
        committed = (await agent.get(f"/approvals/{id}")).json()["call"]
        assert (
            committed == decided["call"] == (await api.get("/approvals")).json()["data"][0]["call"]
        )
        assert (committed["id"], committed["status"]) == (call["id"], "succeeded")
        assert committed["result"] == json.loads(committed["text"])["result"]


async def test_the_list_is_paged_by_count_and_by_size(shop, owner):
    await set_up(shop)
    ids = [
        (await shop.call(TOOL, arguments(n="x" * 300_000 * (n > 2), m=n))).approval_id
        for n in range(8)
    ]
    await owner.approvals.reject(ids.pop(1), 1)
    pages = await every_page(shop.approvals.list, status="pending", limit=6)
    assert [[each.id for each in page] for page in pages] == [ids[:5], ids[5:]]


@sqlite_only
async def test_the_audit_says_who_did_what_and_holds_no_content(shop, owner, issuer):
    await set_up(shop)
    key = await issuer.key()
    agent = (await issuer.runtime.authenticate(key.secret)).for_person("ann@example.com")
    first, second = await ask(agent), await ask(agent, "huge")
    await owner.approvals.reject(second, 1, reason="Suspected fraud.")
    await shop.records.put("orders", "large", {"cents": 60_000})
    with refused("version_conflict"):
        await owner.approvals.approve(first, 1)
    await owner.approvals.approve(first, 2)
    entries = (await shop.audit.list(limit=200)).data[::-1]
    assert [
        (entry.event, entry.key_id, entry.detail["approval_id"], entry.detail["status"])
        for entry in entries
        if entry.event.startswith("approval.")
    ] == [
        ("approval.requested", key.key.id, first, "pending"),
        ("approval.requested", key.key.id, second, "pending"),
        ("approval.decided", None, second, "rejected"),
        ("approval.revised", None, first, "pending"),
        ("approval.decided", None, first, "approved"),
    ]
    calls = [(e.key_id, e.detail["outcome"]) for e in entries if e.event == "function.called"]
    assert calls == [(key.key.id, "approval_required")] * 3 + [(key.key.id, "succeeded")]
    assert not any(word in repr(entries) for word in ("ann@", "fraud", "large", "cents"))


@pytest.mark.parametrize(
    ("fields", "field", "saying"),
    [
        ({"writes": []}, "approval", "with writes"),
        ({"internal": True}, "approval", "internal"),
        ({"approval": {}}, "approval.show", "is required"),
        ({"approval": APPROVAL | {"unless": "x"}}, "approval.unless", "not a known field"),
        ({"approval": APPROVAL | {"expires_in": 0}}, "approval.expires_in", ""),
        ({"approval": APPROVAL | {"when": ""}}, "approval.when", "JMESPath"),
        ({"approval": APPROVAL | {"when": "result.n > 5000"}}, "approval.when", "JMESPath"),
        ({"approval": APPROVAL | {"when": "cents > `1`"}}, "approval.when", "begins with cents"),
        ({"approval": {"show": "{n: reads.ordr.data}"}}, "approval.show", "reads.ordr"),
        ({"approval": {"show": "context.subject"}}, "approval.show", "context.subject"),
    ],
)
async def test_a_bad_rule_is_refused_when_saved(local_shop, fields, field, saying):
    with refused("validation_error", field, saying):
        await register(local_shop, "refund", guests.answering({}), **FIELDS | fields)


async def test_the_same_rule_again_is_no_new_version(local_shop):
    module, approval = guests.answering({}), {"show": "result"}
    function = await register(local_shop, "f", module, writes=["d"], approval=approval)
    same = await add_version(
        local_shop, function, module, writes=["d"], approval=approval | {"when": None}
    )
    assert (same.version, same.approval) == (1, approval)
