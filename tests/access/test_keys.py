"""Workspaces, keys and subject tokens: what they carry, what they cost, and how they end."""

import pytest
import trio

from greenroom import GreenroomError
from greenroom.actors.access.tuning import AccessTuning
from greenroom.runtime.ids import now_ms
from tests.support.access import VERBS, Issuer, data_of, function_tools, refusal, register
from tests.support.databases import sql
from tests.support.guests import answering
from tests.support.marks import sqlite_only
from tests.support.seams import SetClock, access_with, open_in, storage_that
from tests.support.servers import client, server_process


async def test_a_master_key_manages_workspaces_and_keys(url, keys):
    async with client(url, keys.master_key) as master:
        made = await data_of(master, "workspaces/create", name="eu", search_quota_per_day=5)
        where = {"workspace_id": made["workspace"]["id"]}
        renamed = (await data_of(master, "workspaces/update", **where, name="uk"))["workspace"]
        assert renamed == made["workspace"] | {"name": "uk", "search_quota_per_day": 5}
        listed = (await data_of(master, "workspaces/list"))["workspaces"]
        assert [workspace["name"] for workspace in listed] == ["default", "uk"]
        taken = await master.post("/api/v2/workspaces/update", json=where | {"name": "default"})
        assert taken.status_code == 409

        new = await data_of(master, "keys/create", **where, name="till", role="member")
        defaults = {"verbs": VERBS, "subject": None, "policy": [], "expires_at": None}
        assert new["key"].items() >= defaults.items()
        assert new["secret"].startswith("mk_live_")
        assert (await data_of(master, "keys/list", **where))["keys"] == [new["key"]]
        assert new["secret"] not in (await master.post("/api/v2/keys/list")).text

        me = await data_of(master, "whoami")
        assert (me["role"], me["workspace_id"]) == ("master", None)
        async with client(url, new["secret"]) as till:
            expected = me | where | {"role": "member", "verbs": VERBS}
            assert await data_of(till, "whoami") == expected
            revoked = await data_of(master, "keys/revoke", key_id=new["key"]["id"])
            assert revoked["key"]["revoked_at"]
            assert (await till.post("/api/v2/whoami")).status_code == 401
        assert await data_of(master, "keys/revoke", key_id=new["key"]["id"]) == revoked


@sqlite_only
async def test_a_key_that_makes_no_sense_is_refused_by_field(url, keys):
    rule = {"effect": "deny", "resource": "tool", "pattern": "*"}
    cases = [
        ({"role": None}, "role"),
        ({"role": "master"}, "role"),
        ({"role": "admin", "subject": {"type": "user", "id": "u"}}, "role"),
        ({"role": "admin", "subject": {"type": "agent", "id": "a"}}, "role"),
        ({"verbs": ["tooling", "flying"]}, "verbs[1]"),
        ({"subject": {"type": "robot", "id": "r"}}, "subject.type"),
        ({"subject": {"type": "user", "id": ""}}, "subject.id"),
        ({"subject": {"type": "user", "id": "u" * 257}}, "subject.id"),
        ({"reads": "own"}, "reads"),
        ({"policy": [rule | {"resource": "tools"}]}, "policy[0].resource"),
        ({"policy": [rule | {"action": ["read"]}]}, "policy[0].action"),
        ({"policy": [rule | {"actions": []}]}, "policy[0].actions"),
        ({"policy": [rule] * 101}, "policy"),
        ({"expires_at": 1_900_000_000}, "expires_at"),
    ]
    usual = {"workspace_id": keys.workspace_id, "name": "k", "role": "member"}
    async with client(url, keys.master_key) as master:
        for fields, field in cases:
            response = await master.post("/api/v2/keys/create", json=usual | fields)
            assert (response.status_code, response.json()["error"]["field"]) == (422, field)
        assert len((await data_of(master, "keys/list"))["keys"]) == 1


@sqlite_only
async def test_a_key_counts_only_as_a_bearer_header(url, keys):
    secret = keys.api_key
    async with client(url) as stranger:
        for request in [
            {"params": {"key": secret, "access_token": secret}},
            {"headers": {"authorization": secret}},
            {"headers": {"authorization": f"Basic {secret}"}},
            {"headers": {"authorization": f"Bearer {secret[:-1]}"}},
            {"headers": {"cookie": f"greenroom_login={secret}"}},
        ]:
            assert (await stranger.get("/tools", **request)).status_code == 401, request
        accepted = await stranger.get("/tools", headers={"authorization": f"bearer {secret}"})
        assert accepted.status_code == 200


@sqlite_only
@pytest.mark.environment(access=AccessTuning())  # The real cost of a hash, unlike in other tests.
async def test_no_secret_is_stored(runtime, keys, shop, tmp_path):
    token = await shop.subjects.create_token("ann")
    login = await runtime.accounts.login(keys.email, keys.password)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("greenroom.db*"))
    assert keys.email.encode() in stored
    assert b"$argon2id$v=19$m=65536,t=3,p=4$" in stored
    for secret in (keys.api_key, keys.master_key, keys.password, token.token, login.secret):
        assert secret[-20:].encode() not in stored


@sqlite_only
async def test_roles_and_verbs_decide_which_tools_are_offered(runtime, keys, shop):
    await shop.datastores.create("stock")
    await register(shop, "pure")
    read = {"kind": "record", "as": "r", "datastore": "stock", "key": "'MUG'"}
    await register(shop, "reading", reads=[read])
    await register(shop, "writing", writes=["stock"])
    names = ["function__pure", "function__reading", "function__writing"]
    for fields, offered in [
        ({"role": "member"}, names),
        ({"role": "reader"}, names[:2]),
        ({"role": "admin", "verbs": ["tooling"]}, names[:1]),
    ]:
        caller = await Issuer(runtime, keys).handle(**fields)
        assert [tool.name for tool in await function_tools(caller)] == offered
        for name in offered:
            assert (await caller.call(name)).status == "succeeded"
        for name in names[len(offered) :]:
            assert await refusal(caller.call(name)) == "validation_error"
            assert await refusal(caller.call(name, version=1, dry_run=True)) == "validation_error"


@sqlite_only
async def test_registering_from_a_file_needs_the_verb_files(runtime, keys, shop):
    file = await shop.files.create(answering({}))
    fields = {"description": "f", "parameters": {"type": "object"}, "module_file_id": file.id}
    admin = await Issuer(runtime, keys).handle("admin", verbs=["tooling"])
    assert await refusal(admin.functions.create("f", **fields)) == "forbidden"


@sqlite_only
async def test_only_an_unbound_key_chooses_a_version(runtime, keys, shop):
    issuer = Issuer(runtime, keys)
    await register(shop, "pure")
    assert (await (await issuer.handle()).call("function__pure", version=1)).version == 1
    agent = await issuer.handle(subject={"type": "agent", "id": "a"})
    for bound in (agent, await issuer.visitor("ann")):
        assert await refusal(bound.call("function__pure", version=1)) == "forbidden"


@sqlite_only
async def test_a_token_has_its_parents_rights_and_at_most_those_of_a_member(runtime, keys, shop):
    issuer = Issuer(runtime, keys)
    await register(shop, "open")
    await register(shop, "secret")
    policy = [{"effect": "deny", "resource": "tool", "pattern": "*secret"}]
    for parent, role in [("admin", "member"), ("member", "member"), ("reader", "reader")]:
        ann = await issuer.visitor("ann@example.com", role=parent, verbs=["tooling"], policy=policy)
        me = await ann.whoami()
        assert (me.role, me.verbs) == (role, ["tooling"])
        assert me.subject == {"type": "user", "id": "ann@example.com"}
        assert [tool.name for tool in (await ann.tools.list()).data] == ["function__open"]
        with pytest.raises(GreenroomError, match="bound"):
            ann.for_person("bob")


@sqlite_only
async def test_tokens_and_keys_end_when_they_expire(runtime, keys, api, clock):
    for asked, seconds in [({}, 900), ({"expires_in": 86_400}, 86_400)]:
        before = now_ms()
        response = await api.post("/subject-tokens", json={"subject": "ann"} | asked)
        assert response.status_code == 201
        assert before <= response.json()["expires_at"] - 1000 * seconds <= now_ms()
    for seconds in (0, 86_401):
        response = await api.post("/subject-tokens", json={"subject": "a", "expires_in": seconds})
        assert response.json()["error"]["field"] == "expires_in"

    end = now_ms() + 600_000
    parent = await Issuer(runtime, keys).handle(expires_at=end)
    short = await parent.subjects.create_token("ann", expires_in=60)
    long = await parent.subjects.create_token("ann", expires_in=86_400)
    assert long.expires_at == end
    brief, lasting = [await runtime.authenticate(each.token) for each in (short, long)]
    clock.at_ms = end - 1
    assert await refusal(brief.whoami()) == "unauthenticated"
    assert (await lasting.whoami()).role == "member"
    clock.at_ms = end
    for expired in (parent, lasting):
        assert await refusal(expired.whoami()) == "unauthenticated"


@sqlite_only
async def test_a_warm_call_asks_the_database_nothing_about_its_key(
    runtime, keys, shop, database_url
):
    await register(shop, "pure")
    policy = [{"effect": "allow", "resource": "tool", "pattern": "function__p*"}]
    key = await Issuer(runtime, keys).key(policy=policy)
    token = await (await runtime.authenticate(key.secret)).subjects.create_token("ann")
    requester, asked = trio.lowlevel.current_task(), []

    async def watch(step, *arguments):
        if trio.lowlevel.current_task() is requester:  # The commit is an actor's.
            asked.append(step)

    async def round_trips_of_calls(watched):
        asked.clear()
        for secret in (key.secret, token.token) * 5:
            call = await (await watched.authenticate(secret)).call("function__pure")
            assert call.status == "succeeded"
        return len(asked)

    def bookkeeping():
        tables = ("accounts", "workspaces", "keys", "subject_tokens", "revocations", "functions")
        return [sql(database_url, f"SELECT * FROM {table}") for table in tables]

    trusting = access_with(trust_seconds=600)  # A stalled machine polls late.
    async with open_in(database_url, storage=storage_that(watch), access=trusting) as watched:
        before = bookkeeping()
        assert await round_trips_of_calls(watched) > 0
        assert await round_trips_of_calls(watched) == 0
        assert bookkeeping() == before


async def test_a_second_process_stops_credentials_within_a_second(
    runtime, keys, shop, database_url
):
    issuer = Issuer(runtime, keys)
    revoked, kept = await issuer.key(), await issuer.key()
    parent = await runtime.authenticate(revoked.secret)
    secrets = {
        "kept": kept.secret,
        "revoked": revoked.secret,
        "its token": (await parent.subjects.create_token("ann")).token,
        "erased token": (await shop.subjects.create_token("bob")).token,
        "erased key": (await issuer.key(subject={"type": "user", "id": "bob"})).secret,
        "replaced master": keys.master_key,
    }
    owner = await runtime.resume((await runtime.accounts.login(keys.email, keys.password)).secret)

    async with server_process(database_url) as other, client(other.url) as api:

        async def working():
            return {
                name
                for name, secret in secrets.items()
                if (
                    await api.post("/api/v2/whoami", headers={"authorization": f"Bearer {secret}"})
                ).is_success
            }

        assert await working() == secrets.keys()
        await owner.keys.revoke(revoked.key.id)
        await shop.subjects.erase("bob")
        await owner.account.create_master_key()
        deadline = trio.current_time() + 1
        assert await refusal(parent.whoami()) == "unauthenticated"
        while trio.current_time() < deadline:  # Use must not prolong trust.
            assert "kept" in await working()
            await trio.sleep(0.1)
        assert await working() == {"kept"}


async def test_a_last_use_is_saved_at_shutdown_and_never_moves_back(database_url, runtime, keys):
    master, clock = await runtime.authenticate(keys.master_key), SetClock()
    (key,) = (await master.keys.list()).data
    assert (key.secret_end, key.last_used_at) == (keys.api_key[-4:], None)
    for later in (9, 5):
        clock.at_ms = key.created_at + later
        async with open_in(database_url, clock=clock) as other:
            await other.authenticate(keys.api_key)
        assert (await master.keys.list()).data[0].last_used_at == key.created_at + 9
