"""Calls for a person: whose records they reach, alone or in a crowd, and erasure."""

import threading
from urllib.parse import quote

import pytest
import trio

from greenroom import GreenroomError
from tests.support.access import Issuer, refusal, register
from tests.support.databases import sql
from tests.support.guests import example, puppet
from tests.support.marks import sqlite_only
from tests.support.policies import put, rule
from tests.support.seams import sandbox_that

CART = {"lines": [{"sku": "MUG", "quantity": 3, "price_cents": 850}]}
READS = [
    {"kind": "record", "as": "cart", "datastore": "carts", "key": "arguments.cart"},
    {"kind": "record", "as": "mug", "datastore": "stock", "key": "'MUG'"},
]


@pytest.fixture
def before_runs():
    """Functions to call ahead of each run of a module, on its thread."""
    return []


@pytest.fixture
def environment(environment, before_runs):
    return environment | {"sandbox": sandbox_that(lambda _: [hook() for hook in before_runs])}


@pytest.fixture
async def issuer(runtime, keys, shop):
    """In a shop whose carts alone are open to persons."""
    await shop.datastores.create("carts", open_to_persons=True)
    await shop.datastores.create("stock")
    await shop.datastores.create("orders")
    await shop.records.put("stock", "MUG", {"left": 10})
    return Issuer(runtime, keys)


async def register_browse(shop):
    fields = {"reads": READS, "writes": ["carts", "stock"], "context": ["subject"]}
    await register(shop, "browse", puppet(), **fields)


async def contents(caller, datastore):
    return {record.key: record.data for record in (await caller.records.list(datastore)).data}


@sqlite_only
async def test_a_visitor_reads_their_own_and_the_shared_and_writes_only_their_own(issuer, shop):
    await register_browse(shop)
    ann = await issuer.visitor("ann")
    bob = await issuer.handle(subject={"type": "user", "id": "bob"})
    agent = await issuer.handle(subject={"type": "agent", "id": "ann"})
    await ann.records.put("carts", "c-ann", CART)
    for caller, subject, cart in [
        (ann, "ann", CART),
        (shop.for_person("ann"), "ann", CART),
        (bob, "bob", None),
        (agent, None, None),
        (shop, None, None),
    ]:
        result = (await caller.call("function__browse", {"cart": "c-ann"})).result
        assert (result["reads"]["cart"] or {}).get("data") == cart
        assert result["reads"]["mug"]["data"] == {"left": 10}
        assert result["context"] == {"subject": subject}

    for change in (put("stock", "MUG"), {"op": "delete", "datastore": "stock", "key": "MUG"}):
        call = await ann.call("function__browse", {"operations": [put("carts", "new"), change]})
        assert call.error_code == "denied_by_policy"
    await bob.call("function__browse", {"operations": [put("carts", "c-ann"), put("stock", "X")]})
    assert await contents(bob, "carts") == {"c-ann": {"by": "caller"}}
    assert await contents(ann, "carts") == {"c-ann": CART}
    assert await contents(shop, "carts") == {}
    assert await contents(shop, "stock") == {"MUG": {"left": 10}}


@sqlite_only
async def test_as_the_backend_a_visitor_checks_out_their_own_cart_and_no_other(issuer, shop):
    checkout = example("checkout")
    await shop.functions.create(**checkout | {"name": "plain"})
    checkout["reads"][0]["key"] = "context.subject"
    await shop.functions.create(**checkout, runs_as="backend", context=["subject"])
    await shop.datastores.update("carts", open_to_persons=False)
    for person in ("ann", "bob"):
        await shop.records.put("carts", person, CART)
    ann = await issuer.visitor("ann")

    assert (await ann.call("function__plain", {"cart": "ann"})).error_code == "denied_by_policy"
    forged = await ann.call("function__checkout", {"cart": "bob", "context": {"subject": "bob"}})
    assert forged.error_code == "invalid_arguments"
    assert await contents(shop, "orders") == {}
    for placed in (True, False):
        call = await ann.call("function__checkout", {"cart": "bob"})
        assert call.result["placed"] is placed
    assert await contents(shop, "carts") == {"bob": CART}
    assert await contents(shop, "stock") == {"MUG": {"left": 7}}
    assert [*await contents(shop, "orders")] == ["O-1"]


async def test_a_shared_record_comes_first_and_cannot_be_shadowed(issuer, shop):
    ann, bob = await issuer.visitor("ann"), await issuer.visitor("Ann")
    for key in ("a", "price", "z"):
        await ann.records.put("carts", key, {"of": "ann"})
    await bob.records.put("carts", "a", {"of": "bob"})
    await shop.records.put("carts", "price", {"of": "all"})

    assert (await ann.records.get("carts", "price")).data == {"of": "all"}
    assert await refusal(ann.records.put("carts", "price", {})) == "denied_by_policy"
    assert await refusal(bob.records.delete("carts", "price")) == "denied_by_policy"
    assert await refusal(bob.records.delete("carts", "z")) == "not_found"
    assert await shop.records.get("carts", "z") is None
    first = await ann.records.list("carts", limit=2)
    rest = await ann.records.list("carts", cursor=first.next_cursor)
    listed = [(record.key, record.data["of"]) for record in first.data + rest.data]
    assert listed == [("a", "ann"), ("price", "all"), ("z", "ann")]
    assert await contents(bob, "carts") == {"a": {"of": "bob"}, "price": {"of": "all"}}


@sqlite_only
async def test_a_datastore_is_missing_for_persons_until_it_is_opened(issuer, shop):
    ann = await issuer.visitor("ann")
    assert [datastore.name for datastore in (await ann.datastores.list()).data] == ["carts"]
    counter = {"op": "counter", "datastore": "carts", "counter": "n"}
    assert await refusal(ann.datastores.batch([counter])) == "denied_by_policy"
    await ann.records.put("carts", "k", {})
    await shop.datastores.update("carts", open_to_persons=None)
    for name in ("stock", "carts"):
        assert await refusal(ann.datastores.get(name)) == "not_found"
        assert await refusal(ann.records.list(name)) == "not_found"
        assert await refusal(ann.records.get(name, "MUG")) == "not_found"
        assert await refusal(ann.records.put(name, "k", {})) == "not_found"
        assert await refusal(ann.records.delete(name, "k")) == "not_found"
        assert await refusal(ann.datastores.batch([put(name, "k")])) == "validation_error"


async def test_callers_who_share_a_wave_see_nothing_of_each_other(issuer, shop, runtime):
    await register_browse(shop)
    parent = await issuer.handle()
    persons = {f"p{number}": parent.for_person(f"p{number}") for number in range(8)}
    blind = await issuer.handle(policy=[rule("deny", "record", "stock/*")])
    callers = persons | {"blind": blind, "backend": parent}
    calls = {name: [] for name in callers}

    async def shop_once(name, turn):
        # All use the same record key and the same idempotency keys.
        operations = [put("carts", "cart", data={"of": name})] if name in persons else []
        arguments = {"cart": "cart", "operations": operations}
        call = await callers[name].call("function__browse", arguments, idempotency_key=f"{turn}")
        calls[name].append(call)

    def waves():
        return runtime.metrics.get_sample_value("greenroom_wave_size_count")

    before = waves()
    async with trio.open_nursery() as nursery:
        for turn in range(4):
            for name in callers:
                nursery.start_soon(shop_once, name, turn)
    assert 0 < waves() - before < 40

    for name, own in calls.items():
        reads = [call.result["reads"] for call in own]
        carts = [read["cart"]["data"] for read in reads if read["cart"]]
        assert carts == ([{"of": name}] * 3 if name in persons else [])
        assert {read["mug"] is None for read in reads} == {name == "blind"}
        assert not any(call.idempotent_replay for call in own)
    entries = (await shop.audit.list(event="function.called")).data
    by_key = [entry.key_id for entry in entries]
    assert sorted(map(by_key.count, set(by_key))) == [4, 36]


@sqlite_only
async def test_cached_answers_are_kept_apart_by_key_and_person(issuer, shop):
    await register(shop, "pure")
    one, other = await issuer.handle(), await issuer.handle()
    callers = [one, other, one.for_person("ann"), one.for_person("bob"), other.for_person("ann")]
    for cached in (False, True):
        assert [(await each.call("function__pure")).cached for each in callers] == [cached] * 5


@sqlite_only
async def test_erasure_empties_the_persons_cached_answers(issuer, shop, runtime):
    await register(shop, "pure")
    parent = await issuer.handle()
    for _ in range(2):
        ann = await runtime.authenticate((await parent.subjects.create_token("ann")).token)
        assert not (await ann.call("function__pure", {"illness": "gout"})).cached
        await shop.subjects.erase("ann")

    # A new token never finds an old one's answers. This handle does, as it outlives an erasure.
    ann, bob = parent.for_person("ann"), parent.for_person("bob")

    async def cached():
        return [(await each.call("function__pure")).cached for each in (ann, bob)]

    assert [await cached(), await cached()] == [[False, False], [True, True]]
    await shop.subjects.erase("ann")
    assert await cached() == [False, True]


async def test_erasure_takes_all_that_is_the_persons_and_nothing_else(
    issuer, shop, runtime, api, database_url
):
    person = "ann/ü+1@example.com"
    elsewhere = await runtime.workspace("elsewhere")
    await elsewhere.datastores.create("carts", open_to_persons=True)
    token = await issuer.visitor(person)
    key = await issuer.handle(subject={"type": "user", "id": person})
    agent = await issuer.handle(subject={"type": "agent", "id": person})
    others = [await issuer.visitor("bob"), elsewhere.for_person(person)]
    for caller in (token, *others):
        await caller.datastores.batch([put("carts", "a"), put("carts", "b")], idempotency_key="k")
    await agent.records.put("carts", "shared", {})

    for counts in ([2, 1, 1, 1], [0, 0, 0, 0]):
        erased = (await api.delete(f"/subjects/{quote(person, safe='')}")).json()
        kinds = ("records", "idempotent_answers", "tokens", "keys")
        assert [erased[kind] for kind in kinds] == counts
    for ended in (token, key):
        assert await refusal(ended.whoami()) == "unauthenticated"
    for caller in others:
        assert (await contents(caller, "carts")).keys() >= {"a", "b"}
    assert await agent.records.get("carts", "shared")
    (mark,) = sql(database_url, "SELECT * FROM erasures")
    assert "example.com" not in str(mark)
    audit = (await api.get("/audit")).text
    assert "subject.erased" in audit
    assert "example.com" not in audit

    returned = await issuer.visitor(person)
    await returned.records.put("carts", "new", {})
    assert [*await contents(returned, "carts")] == ["new", "shared"]


@sqlite_only
async def test_a_person_can_return_through_a_server_whose_clock_is_behind(
    issuer, shop, database_url
):
    await shop.subjects.erase("ann")
    sql(database_url, "UPDATE erasures SET erased_at_us = erased_at_us + 3600000000")
    key = await issuer.handle(subject={"type": "user", "id": "ann"})
    for name, ann in {"by key": key, "by token": await issuer.visitor("ann")}.items():
        assert (await ann.records.put("carts", name, {})).key == name


async def test_work_accepted_before_an_erasure_does_not_commit_after_it(
    issuer, shop, database_url, before_runs
):
    await register_browse(shop)
    callers = {
        "running": await issuer.visitor("ann"),
        "waiting": await issuer.handle(subject={"type": "user", "id": "ann"}),
        "embedded": shop.for_person("ann"),
        "bob": await issuer.visitor("bob"),
    }
    for caller in callers.values():  # Warm, so that nothing but the module holds a call up.
        await caller.call("function__browse")
    entered, released = threading.Event(), threading.Event()
    outcomes = {}

    def hold():
        entered.set()
        released.wait(60)

    async def write(name):
        arguments = {"operations": [put("carts", name)]}
        try:
            call = await callers[name].call("function__browse", arguments, idempotency_key=name)
            outcomes[name] = call.status
        except GreenroomError as error:
            outcomes[name] = error.code

    before_runs.append(hold)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write, "running")
        await trio.to_thread.run_sync(entered.wait, 60)
        for name in ("waiting", "embedded", "bob"):
            nursery.start_soon(write, name)
        await trio.testing.wait_all_tasks_blocked()
        await shop.subjects.erase("ann")
        released.set()
    assert outcomes.pop("bob") == "succeeded"
    assert outcomes.pop("running") == outcomes.pop("embedded") == "forbidden"
    assert outcomes["waiting"] in ("forbidden", "unauthenticated")
    assert sql(database_url, "SELECT owner FROM records WHERE datastore = 'carts'") == [("bob",)]
    assert sql(database_url, "SELECT person FROM receipts") == [("bob",)]
