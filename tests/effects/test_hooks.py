"""Posts to an app's hooks, signed by the senders' own libraries."""

import json
from base64 import b64encode
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import pytest
import standardwebhooks
import stripe

from greenroom import GreenroomError
from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.runtime.limits import MIB
from greenroom.testing import open_scratch, together
from tests.support.apps import IMPORTS, app_source
from tests.support.events import eventually
from tests.support.issuers import PassingClock
from tests.support.raw_http import connect
from tests.support.refunds import log_in
from tests.support.refusals import refused
from tests.support.seams import open_in
from tests.support.servers import client, serving

SECRET, OTHER = (f"whsec_{b64encode(letter * 32).decode()}" for letter in (b"a", b"b"))
HOOKS = {"stripe": {"secret": SECRET}, "standard": {"secret": SECRET}}
APP = """
@dataclass
class Payment:
    amount: Decimal

@dataclass
class Event:
    type: str
    data: Payment

payments = app.datastore("payments", Payment)

@app.hook("stripe", verify="stripe")
def from_stripe(tx: Tx, event: dict[str, Any]) -> None:
    from_others(tx, Event(event["type"], Payment(Decimal(event["data"]["amount"]))))

@app.hook("standard", verify="standard")
def from_others(tx: Tx, news: Event) -> None:
    tx.insert(payments, str(tx.next_number(payments)), news.data)
    if news.type == "refuse":
        raise Refuse("unknown_order", "There is no such order.")
    if news.type == "ask":
        tx.require_approval({"amount": int(news.data.amount)})
    assert news.type != "fail", "PRIVATE"
"""


def event(id, type="paid", **more):
    data = {"amount": 5, "buyer": "Zoë"}
    return json.dumps({"id": id, "type": type, "data": data, **more}, ensure_ascii=False, indent=1)


def signed(rule, body, *, secret=SECRET, at_ms=None):
    seconds = (at_ms or now_ms()) // 1000
    if rule == "stripe":
        header = stripe.WebhookSignature.generate_signature_header(body, secret, seconds)
        return {"Stripe-Signature": header}
    id, at = json.loads(body)["id"], datetime.fromtimestamp(seconds, UTC)
    signature = standardwebhooks.Webhook(secret).sign(id, at, body)
    return {"webhook-id": id, "webhook-timestamp": str(seconds), "webhook-signature": signature}


class Server:
    def __init__(self, runtime, shop, url, api):
        self.runtime, self.shop, self.url, self.api = runtime, shop, url, api
        self.hooks = f"/apps/{shop._caller.workspace_id}/hooks"

    async def post(self, rule, body, headers=None, **signing):
        """The answer's `status` if it is a 200, and else its HTTP status."""
        headers = signed(rule, body, **signing) if headers is None else headers
        self.last = answer = await self.api.post(
            f"{self.hooks}/{rule}", content=body, headers=headers
        )
        return answer.json()["status"] if answer.status_code == 200 else answer.status_code

    async def payments(self):
        return len((await self.shop.records.list("payments", limit=200)).data)


@asynccontextmanager
async def server_on(database_url, **environment):
    async with (
        open_in(database_url, settings={"secret_key": "0" * 32}, **environment) as runtime,
        serving(runtime) as url,
        client(url) as api,
    ):
        shop = await runtime.workspace()
        await shop.deployments.apply(app=app_source(APP), hooks=HOOKS)
        yield Server(runtime, shop, url, api)


async def test_only_what_the_sender_signed_just_now_is_run(sqlite_url, clock):
    async with server_on(sqlite_url, clock=clock) as server:
        keys, post = await server.runtime.init(), server.post
        now = clock.at_ms = now_ms()
        for rule in HOOKS:
            body = event("evt_1")
            assert await post(rule, body.replace("5", "6"), signed(rule, body)) == 401
            assert await post(rule, body + " ", signed(rule, body)) == 401
            assert await post(rule, body, secret=OTHER) == 401
            assert await post(rule, body, at_ms=now - 301_000) == 401
            assert await post(rule, body, at_ms=now + 301_000) == 401
            assert await post(rule, body, {"authorization": f"Bearer {keys.api_key}"}) == 401
            for name, value in signed(rule, body).items():
                for odd in (b"", b"\xff", b"t=,v1=\xff v1,\xff", value[:-2].encode(), b"9" * 5000):
                    assert await post(rule, body, signed(rule, body) | {name: odd}) == 401
        assert await post("stripe", body, signed("standard", body)) == 401
        assert await server.payments() == 0
        for path in (f"{server.hooks}/none", f"{server.hooks}/%00", "/apps/%00/hooks/stripe"):
            assert (await server.api.post(path)).status_code == 404

        for rule in HOOKS:
            assert await post(rule, body, at_ms=now - 300_000) == "succeeded"
        svix = signed("standard", body := event("evt_2"))
        svix = {name.replace("webhook", "svix"): value for name, value in svix.items()}
        svix["svix-signature"] = f"v1a,other v1,wrong {svix['svix-signature']}"
        assert await post("standard", body, svix) == "succeeded"
        assert await post("stripe", "not JSON") == 400
        assert await server.payments() == 3
        assert not any("from_" in tool.name for tool in (await server.shop.tools.list()).data)

        async def statuses(secret):
            await server.shop.deployments.apply(hooks={rule: {"secret": secret} for rule in HOOKS})
            pairs = [(rule, each) for rule in HOOKS for each in (SECRET, OTHER)]
            return [await post(rule, event("evt_1"), secret=each) for rule, each in pairs]

        assert await statuses([OTHER, SECRET]) == ["repeated"] * 4
        assert await statuses(OTHER) == [401, "repeated"] * 2


async def test_a_bad_signature_is_logged_but_cannot_flood_the_log(sqlite_url, caplog):
    async with server_on(sqlite_url, clock=(clock := PassingClock())) as server:
        for _ in range(3):
            assert await server.post("stripe", event("evt_1"), secret=OTHER) == 401
            assert await server.post("standard", event("evt_1"), {}) == 401
        clock.skip(11)
        assert await server.post("stripe", event("evt_1"), at_ms=now_ms() - DAY_MS) == 401
    wrong, missing, late = [r.getMessage() for r in caplog.records if r.name == "greenroom.hooks"]
    assert "'stripe' refused a post" in wrong and "the sender's secret" in wrong
    assert "'standard'" in missing and "Check both clocks" in late


async def test_an_event_is_seen_only_once_it_has_committed_or_asked(database_url, clock):
    async with server_on(database_url, clock=clock) as server:
        shop, post = server.shop, server.post
        for rule in HOOKS:
            assert await post(rule, event("evt_1", "fail")) == 500
            assert "PRIVATE" not in server.last.text
            assert await post(rule, event("evt_1", data={})) == 500
            assert await post(rule, event("evt_1", "refuse")) == "refused"
            refusal = (await shop.audit.list(event="hook.refused")).data[0].detail
            assert (refusal["hook"], refusal["call_id"]) == (rule, server.last.json()["call_id"])
            assert (await shop.calls.get(refusal["call_id"])).error_code == "refused"
            assert await post(rule, event("evt_1")) == "succeeded"
            again = event("evt_1", pending_webhooks=2)
            assert await post(rule, again, at_ms=now_ms() + 5000) == "repeated"
        assert await server.payments() == 2

        body = event("evt_2", "ask")
        assert await post("standard", body) == "awaiting_approval"
        assert await post("standard", body) == "repeated"
        at = datetime.now(UTC)
        alike = {
            "webhook-id": "evt_3",
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(SECRET).sign("evt_3", at, body),
        }
        assert await post("standard", body, alike) == "awaiting_approval"
        owner = await log_in(server.runtime, await server.runtime.init())
        for request in (await shop.approvals.list()).data:
            await owner.approvals.approve(request.id, request.revision)
        assert await server.payments() == 4

        for days, status in ((29, "repeated"), (31, "succeeded"), (31, "repeated")):
            clock.at_ms = now_ms() + days * DAY_MS
            assert await post("stripe", event("evt_1"), at_ms=clock.at_ms) == status


async def test_a_signed_event_with_odd_text_is_run_and_an_unreadable_one_is_shown(sqlite_url):
    async with server_on(sqlite_url) as server:
        shop, post = server.shop, server.post
        odd = json.dumps({**json.loads(event("evt_1")), "note": "\0 \ud800 \\u0000 \\\0 😀"})
        assert await post("stripe", odd) == "succeeded"
        call = await shop.calls.get(server.last.json()["call_id"])
        assert call.arguments["event"]["note"] == "\ufffd \ufffd \\u0000 \\\ufffd 😀"

        deep = event("evt_2", more=json.loads("[" * 200 + "]" * 200))
        assert await post("stripe", deep, secret=OTHER) == 401
        assert not await shop.audit.refused_events()
        for _ in range(2):
            assert await post("stripe", deep) in (400, 422)
        assert [each.detail["hook"] for each in await shop.audit.refused_events()] == ["stripe"]
        assert await post("stripe", event("evt_2")) == "succeeded"
        assert not await shop.audit.refused_events()


async def test_two_servers_that_are_sent_an_event_at_once_run_it_once(database_url):
    async with server_on(database_url) as first, server_on(database_url) as second:
        for number in range(10):
            body, rule = event(f"evt_{number}"), [*HOOKS][number % 2]
            answers = await together(*(each.post(rule, body) for each in (first, second) * 2))
            assert sorted(answers) == ["repeated"] * 3 + ["succeeded"]
        assert await first.payments() == 10


async def test_a_stranger_s_large_bodies_are_bounded_and_crowd_out_nobody(sqlite_url):
    async with server_on(sqlite_url) as server, AsyncExitStack() as streams:
        keys, timely = await server.runtime.init(), f"t={now_ms() // 1000},v1=wrong"

        async def begin(length, signature=timely):
            stream = await streams.enter_async_context(await connect(server.url))
            lines = f"host: test\r\nstripe-signature: {signature}\r\ncontent-length: {length}"
            await stream.send_all(
                f"POST {server.hooks}/stripe HTTP/1.1\r\n{lines}\r\n\r\n".encode()
            )
            return stream

        # Both are answered before any of the body has been sent.
        assert (await (await begin(MIB + 1)).receive_some()).startswith(b"HTTP/1.1 413")
        assert (await (await begin(MIB, "none")).receive_some()).startswith(b"HTTP/1.1 401")
        large = event("evt_large", padding="x" * (MIB - 200))
        assert await server.post("standard", large) == "succeeded"

        held = [await begin(MIB) for _ in range(17)]
        for stream in held:
            await stream.send_all(b" " * (MIB - 1))
        await eventually(lambda: server.post("standard", large, secret=OTHER), 503)
        assert await server.post("standard", event("evt_small")) == "succeeded"
        async with client(server.url, keys.api_key) as api:
            assert (await api.post("/files", files={"file": b"x" * MIB})).is_success
        await held[0].send_all(b" ")
        assert (await held[0].receive_some())[9:12] in (b"401", b"503")


async def test_a_deploy_needs_what_the_app_uses_and_an_import_says_what_it_lacks(sqlite_url):
    async with server_on(sqlite_url) as server:
        apply, app = server.shop.deployments.apply, app_source(APP)
        for text, field, said in (
            (APP.replace('("stripe"', '("new"'), "hooks.new", "Add [hooks.new] to greenroom.toml"),
            (APP + 'app.service("mail")', "services.mail", "Add [services.mail]"),
            (APP.replace('("stripe"', '("standard"'), "app", "has the hook standard already"),
            (APP.replace(", news: Event", ""), "app", "takes its transaction and the event"),
            (APP.replace('y="stripe"', 'y="none"'), "app", 'verify="standard"'),
        ):
            with refused("validation_error", field, said):
                await apply(app=app_source(text))
        with refused("validation_error", "hooks.standard.secret", "base64"):
            await apply(hooks={"standard": {"secret": "whsec_a"}})
        spared = (await apply(app=app, prune=True)).left_alone
        assert [each.reason for each in spared] == ["the app uses it"] * 2

        pieces = []

        async def keep(piece):
            pieces.append(piece)

        async def again():
            for piece in pieces:
                yield piece

        await server.runtime.export_workspace("default", keep)
        imported = await server.runtime.import_workspace("copy", again())
        assert imported.not_brought == {"hook_secret": 2}
        copy = Server(server.runtime, await server.runtime.workspace("copy"), "", server.api)
        assert await copy.post("stripe", event("evt_1")) == 404
        await copy.shop.deployments.apply(hooks=HOOKS)
        assert await copy.post("stripe", event("evt_1")) == "succeeded"

        await apply(app=app_source(APP.replace("from_stripe", "renamed")))
        assert await server.post("stripe", event("evt_1")) == "succeeded"
        await apply(app=app_source(APP.replace('@app.hook("stripe", verify="stripe")', "")))
        assert await server.post("stripe", event("evt_2")) == 404


async def test_a_test_posts_events_without_the_project_s_secrets(tmp_path):
    tables = "".join(f'[hooks.{name}]\nsecret = "${{UNSET_SECRET}}"\n' for name in HOOKS)
    (tmp_path / "greenroom.toml").write_text(f'app = "app.py"\n{tables}')
    (tmp_path / "app.py").write_text(IMPORTS + APP)
    async with open_scratch(tmp_path) as scratch:
        await scratch.advance(3600)
        body = json.loads(event("evt_1"))
        statuses = [(await scratch.hook(name, body)).status for name in [*HOOKS] * 2]
        assert statuses == ["succeeded", "succeeded", "repeated", "succeeded"]
        assert [*(await scratch.records("payments")).values()] == [{"amount": 5}] * 3
        with pytest.raises(GreenroomError, match=r"AssertionError in app\.py, line"):
            await scratch.hook("standard", body | {"type": "fail"})
