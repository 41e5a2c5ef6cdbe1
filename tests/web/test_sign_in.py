"""JWTs of an identity provider, at the public address."""

import base64
import gc
import hmac
import json
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from email.utils import formatdate

import httpx
import httpx2
import pytest
import trio
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from greenroom import GreenroomError
from greenroom.actors.handle import Handle
from greenroom.runtime.access.callers import Caller
from greenroom.storage.engine.waiting import background
from greenroom.testing import open_scratch, together
from tests.support.apps import app_source, deploy_app, imported
from tests.support.events import eventually
from tests.support.issuers import (
    AUDIENCE,
    LOOPBACK,
    Issuer,
    PassingClock,
    issuing,
    private_key,
    public_jwk,
)
from tests.support.marks import sqlite_only
from tests.support.receivers import answering, dead_url, endless, hang
from tests.support.remembering import tables_holding
from tests.support.seams import access_with, open_in, webhooks_with
from tests.support.servers import client, run_command, serving
from tests.support.unfinished import until

APP = """
@dataclass
class Note:
    text: str


notes = app.datastore("notes", Note)


@app.query(callers=["persons"])
def me(tx: ReadTx) -> dict[str, Any]:
    'Who calls.'
    return {"person": tx.person, "claims": dict(tx.claims)}


@app.mutation(callers=["persons"])
def count(tx: Tx) -> int:
    'Counts.'
    return tx.next_number(notes)


@app.mutation(callers=["persons"])
def ask(tx: Tx) -> str:
    'Asks.'
    tx.put(notes, "asked", Note("yes"))
    tx.require_approval("May I?")
    return tx.claims["email"]


@app.mutation(internal=True)
def look(tx: Tx, when: str) -> None:
    tx.put(notes, f"{tx.person} {when}", Note(tx.claims.get("mood", "none")))


@app.workflow(callers=["persons"])
def slowly(flow: Flow) -> None:
    'Looks at the claims twice.'
    flow.run(look.bind("before"))
    flow.sleep(timedelta(minutes=10))
    flow.run(look.bind("after"))
"""
SIGNER = "not signed with any key"


@dataclass
class Web:
    runtime: object
    shop: object
    issuer: Issuer
    http: httpx.AsyncClient
    url: str
    path: str

    async def deploy(self, **sign_in):
        await deploy_app(self.shop, APP, web=self.issuer.web(**sign_in))

    async def get(self, token, path):
        return await self.http.get(self.path + path, headers=bearer(token))

    async def call(self, token, name="me", **body):
        address = f"{self.path}/tools/function__{name}/call"
        return await self.http.post(address, json={"arguments": {}, **body}, headers=bearer(token))

    async def answer(self, token, name="me", **body):
        response = await self.call(token, name, **body)
        assert response.status_code == 200, response.text
        return response.json()

    async def result(self, token, name="me", **body):
        document = json.loads((await self.answer(token, name, **body))["text"])
        return document.get("result", document)

    async def refusal(self, token, status=401):
        response = await self.call(token)
        assert response.status_code == status, response.text
        return response.json()["error"]["message"]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture
def clock():
    return PassingClock()


@asynccontextmanager
async def opened(database_url, issuer, settings=LOOPBACK, **environment):
    async with (
        open_in(database_url, settings=settings, **environment) as runtime,
        serving(runtime) as url,
        client(url) as http,
    ):
        shop = await runtime.workspace("default")
        yield Web(runtime, shop, issuer, http, url, f"/apps/{(await shop.whoami()).workspace_id}")


@pytest.fixture
async def web(database_url, environment, skip_migrations):
    skip_migrations(database_url)
    async with issuing() as issuer, opened(database_url, issuer, **environment) as web:
        await web.deploy()
        yield web


def by_hand(header, claims, secret=None):
    """What the library refuses to sign."""

    def part(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    signed = b".".join(part(json.dumps(each).encode()) for each in (header, claims))
    return (signed + b"." + part(hmac.digest(secret, signed, "sha256") if secret else b"")).decode()


@sqlite_only
async def test_a_token_is_taken_only_if_all_of_it_is_right(web, clock):
    issuer, token, now = web.issuer, web.issuer.token, time.time()
    issuer.keys += [
        "no key",
        {"kty": "RSA", "kid": "spoilt", "n": 5, "e": []},
        public_jwk("rsa", "RS256") | {"use": "sig", "alg": "RS256"},
        public_jwk("edwards", "EdDSA"),
        public_jwk("short", "RS256", 1024),
        public_jwk("for-encryption", "ES256") | {"use": "enc"},
        {"kty": "oct", "kid": "shared", "k": "c2hhcmVk"},
    ]
    claims = issuer.claims("auth0|ann", aud=["other", AUDIENCE], roles=["staff"], name="Åsa")
    assert await web.result(token(**claims)) == {"person": "auth0|ann", "claims": claims}
    for good in (
        token(kid="rsa", algorithm="RS256"),
        token(kid="edwards", algorithm="EdDSA"),
        token(kid=None, key=private_key("first", "ES256", 2048)),
        token(iat=int(now) + 20, nbf=int(now) + 20),
    ):
        assert (await web.result(good))["person"] == "ann"

    public = private_key("rsa", "RS256", 2048).public_key()
    pem = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    with pytest.warns(Warning, match="1024"):
        short = token(kid="short", algorithm="RS256", key=private_key("short", "RS256", 1024))
    head, _, signature = token().split(".")
    wrong = [
        (token(aud="https://other.example"), "`aud` without"),
        (token(aud=AUDIENCE + ".evil"), "`aud` without"),
        (token(iss=issuer.url.rstrip("/")), "`iss` that is not"),
        *[(token(**{name: None}), f"`{name}`") for name in ("iss", "aud", "iat", "exp", "sub")],
        (token(exp=now - 1), "has expired"),
        (token(nbf=now + 600), "not valid yet"),
        (token(iat=now + 600), "not valid yet"),
        (token(exp=str(int(now) + 600)), "Unix seconds"),
        (token(exp=int(now * 1000)), "Unix seconds"),
        *[(token(sub), "`sub`") for sub in ("erased", "", "x" * 1000, 7)],
        (token("a\0b"), "cannot be stored"),
        (token(odd=float("nan")), "cannot be stored"),
        (token(padding="x" * 13_000), "longer than"),
        (by_hand({"alg": "none"}, issuer.claims()), "must be signed with"),
        (by_hand({"alg": ["RS256"]}, issuer.claims()), "must be signed with"),
        (by_hand({"alg": "HS256", "kid": "rsa"}, issuer.claims(), pem), "must be signed with"),
        (by_hand({"alg": "HS256", "kid": "shared"}, issuer.claims(), b"shared"), "must be signed"),
        (token(kid="rsa", algorithm="PS256", key=private_key("rsa", "RS256", 2048)), "must be"),
        (by_hand({"alg": "RS256", "kid": "rsa"}, issuer.claims(), pem), SIGNER),
        (by_hand({"alg": "ES256", "kid": "first"}, issuer.claims()), SIGNER),
        (token(key=private_key("a stranger's", "ES256")), SIGNER),
        (token(kid="for-encryption"), SIGNER),
        (short, SIGNER),
        (".".join([head, token("bob").split(".")[1], signature]), SIGNER),
        ("a.b.c", "signed JWT"),
        ("opaque", "signed JWT"),
    ]
    for each, problem in wrong:
        assert problem in await web.refusal(each)

    assert (await web.http.get("/tools", headers=bearer(good))).status_code == 401
    async with watching(web, good) as has_ended:
        clock.skip(3600)
        await has_ended()
    assert "has expired" in await web.refusal(good)


@sqlite_only
async def test_keys_follow_the_issuer_at_a_bounded_rate_and_outlast_an_outage(web, clock):
    issuer, token = web.issuer, web.issuer.token
    first = token()
    await together(*[web.result(token(f"p{n}")) for n in range(10)], web.result(first))
    assert issuer.fetches == 1

    issuer.keys.append(public_jwk("second", "ES256"))
    await web.result(second := token(kid="second"))
    await together(*[web.refusal(token(kid=f"unknown-{n}")) for n in range(50)])
    assert issuer.fetches == 2

    del issuer.keys[0]
    await web.result(first)
    clock.skip(700)
    assert SIGNER in await web.refusal(first)

    issuer.receiver.behave = answering(500)
    clock.skip(700)
    await web.result(second)
    assert SIGNER in await web.refusal(token(kid="unknown"))
    issuer.receiver.behave = hang
    clock.skip(310)
    await web.result(token("bob", kid="second"))


@sqlite_only
@pytest.mark.environment(access=access_with(issuer_seconds=0.5))
async def test_an_issuer_whose_keys_cannot_be_had_is_named_as_the_cause(web, clock):
    issuer, usual = web.issuer, web.issuer.discovery
    for behave, discovery, cause in [
        (hang, {}, "no answer within"),
        (answering(302, "location: /keys"), {}, "status 302"),
        (answering(200, body="<html>"), {}, "not a JSON object"),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 65536), {}, "larger than 256 KiB"),
        (issuer.behave, {"issuer": "https://other.example/"}, "another issuer"),
        (issuer.behave, {"jwks_uri": None}, "Set jwks_url"),
        (issuer.behave, {"jwks_uri": "keys"}, "malformed URL"),
        (issuer.behave, {"jwks_uri": "http://keys.example/"}, "needs https"),
    ]:
        issuer.receiver.behave, issuer.discovery = behave, usual | discovery
        clock.skip(6)
        assert cause in await web.refusal(issuer.token(), 503)
    asked = len(issuer.receiver.posts)
    assert (await web.call(issuer.token())).headers["retry-after"] == "5"
    assert len(issuer.receiver.posts) == asked

    async with dead_url() as dead:
        await web.deploy(jwks_url=dead)
        assert "No connection" in await web.refusal(issuer.token(), 503)
    await web.deploy(jwks_url=f"{issuer.url}keys")
    await web.result(issuer.token())


@sqlite_only
async def test_keys_are_fetched_only_from_where_the_operator_allows(web, database_url):
    names = {"keys.example": ["127.0.0.1"]}
    hidden = f"https://keys.example:{web.issuer.receiver.port}/keys"
    await web.deploy(jwks_url=hidden)  # To this server, the name leads nowhere yet.
    async with opened(database_url, web.issuer, {}, webhooks=webhooks_with(names)) as strict:
        assert "not public" in await strict.refusal(web.issuer.token(), 503)
        for field, url, problem in [
            ("issuer", web.issuer.url, "not public"),
            ("issuer", "shop.eu.auth0.com", "must begin with https://"),
            ("issuer", "http://issuer.example", "needs https"),
            ("jwks_url", hidden, "not public"),
        ]:
            with pytest.raises(GreenroomError, match=f"web.sign_in.{field} .*{problem}"):
                await strict.shop.deployments.apply(web=web.issuer.web(**{field: url}))
    assert web.issuer.receiver.connections == 0


async def test_a_token_holds_only_in_its_workspace_and_under_its_settings(web, database_url):
    token = web.issuer.token()
    other = await web.runtime.workspace("other")
    await deploy_app(other, APP, web=web.issuer.web(audience="another"))
    async with opened(database_url, web.issuer) as second:
        await web.result(token)
        await second.result(token)
        elsewhere = f"/apps/{(await other.whoami()).workspace_id}/tools"
        assert (await web.http.get(elsewhere, headers=bearer(token))).status_code == 401

        async with watching(second, token) as has_ended:
            await web.deploy(audience="changed")
            assert "`aud`" in await web.refusal(token)
            await has_ended()
        assert "`aud`" in await second.refusal(token)


@asynccontextmanager
async def watching(web, token):
    calls = {"calls": [{"name": "function__me", "arguments": {}}]}
    request = web.http.stream("POST", f"{web.path}/watch", json=calls, headers=bearer(token))
    async with request as response:
        assert response.status_code == 200
        lines = response.aiter_lines()
        while "claims" not in await anext(lines):
            pass

        async def has_ended():
            with trio.fail_after(20):
                async for _ in lines:
                    pass

        yield has_ended


async def test_claims_go_with_a_persons_work_and_leave_with_their_erasure(web, database_url, clock):
    token, shop = web.issuer.token, web.shop
    ann = token(email="ann@mail.example", mood="calm")
    anns = (await web.result(ann, "slowly"))["workflow_id"]
    bobs = (await web.result(token("bob", mood="🙂"), "slowly"))["workflow_id"]
    approved = (await web.answer(ann, "ask"))["approval_id"]
    owner = Handle(shop._core, replace(shop._caller, by_login=True))
    assert "ann@mail.example" in (await owner.approvals.approve(approved, 1)).call.text
    pending = (await web.answer(ann, "ask"))["approval_id"]
    await until(shop, anns, lambda found: len(found.steps) == 2)
    assert {"workflows", "approvals", "journal"} <= tables_holding(database_url, "ann@mail.example")

    # They are the person's, with any of their tokens, and nobody else's.
    by_key = (await shop.subjects.create_token("ann")).token
    for path in (f"/workflows/{anns}", f"/approvals/{pending}"):
        statuses = [(await web.get(t, path)).status_code for t in (token(), token("bob"), by_key)]
        assert statuses == [200, 404, 404]
    counted = [
        await web.result(each, "count", idempotency_key="k")
        for each in (ann, token(), token("bob"), by_key)
    ]
    assert [each["value"] for each in counted] == [1, 1, 2, 3]

    async with opened(database_url, web.issuer) as second, watching(second, ann) as has_ended:
        unused = token()
        await shop.subjects.erase("ann")
        assert "erasure" in await web.refusal(ann)
        await has_ended()
        assert "erasure" in await second.refusal(unused)
        await second.result(token())
    assert not tables_holding(database_url, "ann@mail.example")
    clock.skip(700)
    await until(shop, bobs, lambda found: found.status == "succeeded")
    with pytest.raises(GreenroomError, match="no such workflow"):  # Hers goes when it ends.
        await until(shop, anns, lambda found: False)
    seen = {note.key: note.data["text"] for note in (await shop.records.list("notes")).data}
    assert (seen["ann before"], seen["erased after"], seen["bob after"]) == ("calm", "none", "🙂")


@sqlite_only
@pytest.mark.parametrize("shown_by", ["the token", "its key set"])
async def test_an_erasure_ends_the_tokens_of_an_issuer_whose_clock_is_ahead(web, clock, shown_by):
    def issuers_time():
        return clock.now_us() / 1e6 + 50

    earlier = web.issuer.token(iat=issuers_time())
    await web.shop.subjects.erase("ann")
    if shown_by == "its key set":
        clock.skip(300)  # Nothing in the token is in the future any more.
        web.issuer.date = formatdate(issuers_time(), usegmt=True)
    assert "erasure" in await web.refusal(earlier)
    await web.result(web.issuer.token("bob", iat=issuers_time()))
    clock.skip(60)
    assert "erasure" in await web.refusal(earlier)
    await web.result(web.issuer.token(iat=issuers_time()))


@sqlite_only
async def test_no_process_keeps_an_erased_persons_claims(web, database_url):
    async def is_held():
        gc.collect()
        return any(type(o) is Caller and "ann@gone" in (o.claims or "") for o in gc.get_objects())

    ann = web.issuer.token(email="ann@gone.example")
    async with opened(database_url, web.issuer) as second:
        for server in (web, second):
            assert (await server.get(ann, "/tools")).status_code == 200
        assert await is_held()
        await web.shop.subjects.erase("ann")
        assert "erasure" in await web.refusal(ann)
        await eventually(is_held, False)


@sqlite_only
async def test_memory_tools_come_only_with_memory(web):
    async def names():
        listed = (await web.get(web.issuer.token(), "/tools")).json()["data"]
        return {tool["name"] for tool in listed if not tool["name"].startswith("function__")}

    assert await names() == set()
    await web.deploy(memory=True)
    assert await names() == {"memory__add", "memory__recall", "memory__search"}

    async def use(person, tool, **arguments):
        address, headers = f"{web.path}/tools/memory__{tool}/call", bearer(web.issuer.token(person))
        return (await web.http.post(address, json={"arguments": arguments}, headers=headers)).json()

    assert (await use("ann", "add", content="Prefers green tea."))["status"] == "succeeded"
    assert "green" in (await use("ann", "search", query="tea"))["text"]
    assert "green" not in (await use("bob", "search", query="tea"))["text"]
    assert (await use("bob", "search", query="tea", user_id="ann"))["status"] == "failed"


@sqlite_only
async def test_mcp_points_to_its_metadata_also_behind_a_proxy(web):
    proxied = {"host": "api.shop.example", "x-forwarded-proto": "https"}
    well_known = "/.well-known/oauth-protected-resource"
    pointer = f'resource_metadata="https://api.shop.example{web.path}{well_known}"'
    for headers, challenge in (({}, ""), (bearer("spoilt"), 'error="invalid_token", ')):
        response = await web.http.post(f"{web.path}/mcp", json={}, headers=proxied | headers)
        assert response.status_code == 401
        assert response.headers["www-authenticate"] == f"Bearer {challenge}{pointer}"
    for path in (web.path + well_known, f"{well_known}{web.path}/mcp"):
        assert (await web.http.get(path)).json() == {
            "resource": f"{web.url}{web.path}/mcp",
            "authorization_servers": [web.issuer.url],
            "bearer_methods_supported": ["header"],
        }
        assert (await web.http.get(path, headers=proxied)).json()["resource"] == AUDIENCE
    await deploy_app(web.shop, APP, web={"origins": []})
    assert (await web.http.get(path)).status_code == 404


@sqlite_only
@pytest.mark.parametrize("is_parent", [False, True])
async def test_the_official_mcp_client_signs_in_and_calls_as_that_person(web, is_parent):
    address = f"{web.url}{web.path}/mcp"
    await web.deploy(audience=web.url if is_parent else address)

    async def visit(url):
        async with httpx.AsyncClient(follow_redirects=True) as browser:
            await browser.get(url)

    async with background() as nursery:

        async def open_url(url):
            nursery.start_soon(visit, url)

        async with (
            httpx2.AsyncClient(auth=BrowserAuth("A test", open_url=open_url), timeout=60) as http,
            Client(streamable_http_client(address, http_client=http)) as session,
        ):
            called = await session.call_tool("function__me", {})
    assert called.structured_content["result"]["person"] == "ann"


@sqlite_only
async def test_a_kept_call_is_replayed_with_its_claims(web):
    await web.result(web.issuer.token(email="ann@mail.example"))
    (me,) = [each for each in (await web.shop.functions.list()).data if each.name == "me"]
    replay = await web.shop.functions.replay(me.id)
    assert (replay.same, replay.different) == (1, 0)


async def test_a_scratch_runtime_gives_a_person_claims(tmp_path):
    app = imported(source := app_source(APP))
    (tmp_path / "app.py").write_text(source["files"]["app.py"])
    async with open_scratch(tmp_path) as scratch:
        ann = await scratch.signed_in("ann", {"role": "staff"})
        claims = {"sub": "ann", "role": "staff"}
        assert await ann.run(app.me.bind()) == {"person": "ann", "claims": claims}


@sqlite_only
async def test_the_command_prints_a_token_for_a_person(web):
    key = (await web.runtime.init("owner@example.com")).api_key
    printed = await run_command("token", "ann", "--url", web.url, "--key", key)
    assert await web.result(printed.stdout.strip()) == {"person": "ann", "claims": {}}
