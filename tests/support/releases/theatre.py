"""One of everything that 0.3.0 added, in a second workspace that has an app.

The database is copied while its server is busy, so the copy is what a crash would leave: a request,
a deploy, a memory task and a cleanup are all under way.
"""

import json
from contextlib import asynccontextmanager

import httpx
import msgspec
import pytest
import trio
from msgspec.structs import replace

from greenroom import GreenroomError
from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.access.audit import half_minute_of
from greenroom.runtime.effects.hooks import sign
from greenroom.runtime.ids import new_id
from greenroom.storage.cleanups import SQL as CLEANUPS
from tests.support import unfinished
from tests.support.apps import app_source
from tests.support.databases import sql
from tests.support.furnishing import written
from tests.support.issuers import AUDIENCE, issuing
from tests.support.members import Team
from tests.support.receivers import answering, receiving
from tests.support.releases.application import until
from tests.support.remembering import add, found, runs
from tests.support.seams import storage_that
from tests.support.servers import client, serving
from tests.support.visitors import ORIGIN, visiting

NAME = "theatre"
ISSUER = "https://login.theatre.example/"
HOOK_SECRET = "whsec_dGhlIHRoZWF0cmUncyBob29rIHNlY3JldA=="
PAYMENTS_KEY = "Bearer for-payments"
SWEEP = SweepTuning(seconds=1, rows=8)
HOLD_MS, REMINDER_MS = 15 * 60_000, 60 * 60_000

APP = """
from uuid import uuid4

payments = app.service("payments")


@dataclass
class Seat:
    view: Annotated[str, MaxLen(100)]
    euros: Decimal


@dataclass
class Ticket:
    customer: str
    email: str | None
    code: str
    held_at: datetime
    state: Literal["held", "paid", "expired", "refunded"]
    PRICE


seats = app.datastore("seats", Seat, words=["view"])
tickets = app.datastore(
    "tickets",
    Ticket,
    indexes=[["state", "held_at"]],
    history_days=30,
    person="customer",
    on_erase={"email": None},
)


def mark(tx: Tx, seat: str, state: Any) -> Ticket:
    ticket = tx.get(tickets, seat)
    ticket.state = state
    tx.put(tickets, seat, ticket)
    return ticket


@app.query(callers=["backend", "anonymous"])
def held(tx: ReadTx) -> list[str]:
    "The seats that are held and not paid."
    return sorted(each.key for each in tx.find(tickets.where(lambda t: t.state == "held")))


@app.mutation(callers=["persons"])
def hold(tx: Tx, seat: str, code: str = "") -> None:
    "Holds a seat for fifteen minutes."
    price = tx.get(seats, seat).euros * SCALE
    tx.insert(tickets, seat, Ticket(tx.person, None, code, tx.now, "held", CONVERT(price)))
    tx.schedule(release.bind(seat), after=timedelta(minutes=15), key=seat)


@app.mutation(internal=True)
def release(tx: Tx, seat: str) -> None:
    mark(tx, seat, "expired")


@app.mutation(internal=True)
def confirm(tx: Tx, seat: str) -> int:
    ticket = mark(tx, seat, "paid")
    ticket.email = tx.claims.get("email", f"{tx.person}@example.com")
    tx.put(tickets, seat, ticket)
    tx.unschedule(release, seat)
    tx.emit(tickets, "sold", {"seat": seat})
    return tx.next_number(tickets)


@app.workflow(callers=["persons"])
def book(flow: Flow, seat: str) -> dict[str, Any]:
    "Holds a seat, and sells it once it is paid."
    code = str(uuid4())
    flow.run(hold.bind(seat, code))
    intent = flow.request(payments, "POST", "/intents", json={"seat": seat}).json()["id"]
    paid = flow.wait(f"paid:{seat}", timeout=timedelta(days=1))
    return {"code": code, "intent": intent, "paid": paid, "number": flow.run(confirm.bind(seat))}


@app.hook("payments", verify="standard")
def payment(tx: Tx, event: dict[str, Any]) -> None:
    tx.signal(f"paid:{event['seat']}", {"by": "card"})


@app.mutation(callers=["persons"])
def refund(tx: Tx, seat: str) -> None:
    "Refunds a ticket, if finance agrees."
    tx.require_approval({"seat": seat}, by="finance", within=timedelta(days=3))
    mark(tx, seat, "refunded")


@app.workflow()
def reprice(flow: Flow) -> int:
    "Raises the price of every seat."
    return flow.each(seats, raise_price).done


@app.mutation(internal=True)
def raise_price(tx: Tx, key: str) -> None:
    seat = tx.get(seats, key)
    if seat.view == "royal box":
        tx.require_approval({"seat": key})
    seat.euros += 1
    tx.put(seats, key, seat)


@app.workflow()
def remind(flow: Flow) -> list[str]:
    "Looks in an hour which seats are still held."
    flow.sleep(timedelta(hours=1))
    return flow.run(held.bind())


@app.workflow()
def stumble(flow: Flow) -> None:
    "Fails."
    raise ValueError("A fault in the workflow.")


@app.mutation()
def extend(tx: Tx) -> None:
    "Sets a timer that asks for approval."
    tx.schedule(add_seat.bind("Z1"), after=timedelta(0))


@app.mutation(internal=True, cron="0 3 1 7 *")
def add_seat(tx: Tx, key: str = "Z9") -> None:
    tx.require_approval({"seat": key})
    tx.put(seats, key, Seat("standing", Decimal(5)))
"""
TO_CENTS = """
@tickets.migration
def to_cents(old: dict[str, Any]) -> dict[str, Any]:
    cents = int(Decimal(str(old.pop("euros"))) * 100)
    return old | {"cents": cents}


@to_cents.undo
def to_euros(new: dict[str, Any]) -> dict[str, Any]:
    euros = Decimal(new.pop("cents")) / 100
    return new | {"euros": euros}
"""
DOUBLING = """
@tickets.migration
def double(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"cents": 2 * old["cents"]}
"""
IN_EUROS = (
    APP.replace("PRICE", "euros: Decimal").replace("SCALE", "1").replace("CONVERT", "Decimal")
)
IN_CENTS = APP.replace("PRICE", "cents: int").replace("SCALE", "100").replace("CONVERT", "int")
IN_CENTS += TO_CENTS

SETTINGS = {
    "services": {
        "payments": {
            "url": "https://payments.example",
            "headers": {"Authorization": PAYMENTS_KEY},
            "idempotency_header": "Idempotency-Key",
        }
    },
    "hooks": {"payments": {"secret": HOOK_SECRET}},
}


def web_of(issuer):
    """The issuer's name stays the same, while its keys are on a new port in each run."""
    sign_in = {"issuer": ISSUER, "audience": AUDIENCE, "jwks_url": f"{issuer.url}keys"}
    return {"origins": [ORIGIN], "sign_in": sign_in}


def token_of(issuer, person, clock, **claims):
    now = clock.now_ms() // 1000
    return issuer.token(person, iss=ISSUER, iat=now, exp=now + 3600, **claims)


def intent_for(request):
    assert request.headers["authorization"] == PAYMENTS_KEY
    return httpx.Response(200, json={"id": f"pi_{json.loads(request.content)['seat']}"})


async def pay(url, workspace_id, seat, clock):
    """Posts the provider's event to the hook, and returns the answer's status."""
    body = json.dumps({"seat": seat}).encode()
    headers = sign("standard", HOOK_SECRET, f"evt_{seat}", body, clock.now_ms())
    async with client(f"{url}/apps/{workspace_id}") as http:
        answer = await http.post("/hooks/payments", content=body, headers=headers)
    assert answer.status_code == 200, answer.text
    return answer.json()["status"]


async def result_of(caller, function, **arguments):
    call = await caller.call(f"function__{function}", arguments)
    assert not call.error_code, call.text
    return call.result


async def ended(theatre, id):
    return await unfinished.until(theatre, id, lambda workflow: workflow.status != "running")


async def records_of(theatre, datastore):
    return {record.key: record.data for record in (await theatre.records.list(datastore)).data}


async def shown(theatre):
    """What an export leaves out."""
    workflows = (await theatre.workflows.list()).data
    return msgspec.to_builtins(
        {
            "audit": (await theatre.audit.list(limit=200)).data,
            "workflows": [await theatre.workflows.get(each.id) for each in workflows],
            "approvals": (await theatre.approvals.list()).data,
            "timers": (await theatre.schedules.list(status="waiting")).data,
            "deployments": (await theatre.deployments.list()).data,
            "history": (await theatre.records.history("tickets", "A1")).data,
            "calls": (await theatre.calls.list(limit=200)).data,
            "webhooks": (await theatre.webhooks.list()).data,
            "deliveries": (await theatre.webhooks.deliveries("mail")).data,
        }
    )


class Stalls:
    """As a runtime's `storage`, it stops work at a chosen statement until `resume` is set."""

    def __init__(self):
        self.storage = storage_that(before=self._before)
        self.resume = trio.Event()
        self._statement = None

    async def _before(self, step, *arguments):
        if not (self._statement and runs(self._statement, arguments)):
            return
        if all(arguments[0].values.get(name) == each for name, each in self._values.items()):
            self._statement = None
            self._reached.set()
            await self.resume.wait()

    @asynccontextmanager
    async def at(self, statement, **values):
        """The block begins the work, and ends when that has come to a query with these values."""
        self._statement, self._values, self._reached = statement, values, trio.Event()
        yield
        with trio.fail_after(60):
            await self._reached.wait()


@asynccontextmanager
async def busy(runtime, keys, *, database_url, clock, services, stalls):
    """Fills the workspace. The block runs while it is busy, and gets what a test needs to know.

    The runtime must reach loopback, and have `SWEEP`, a secret key and a model that stalls.
    """
    theatre = await runtime.workspace(NAME)
    workspace_id = (await theatre.whoami()).workspace_id
    team = await Team.of(runtime, replace(keys, workspace_id=workspace_id))
    known = {"id": workspace_id, "first_app": app_source(IN_EUROS), "workflows": {}}

    async def start(name, caller, function, **arguments):
        known["workflows"][name] = (await result_of(caller, function, **arguments))["workflow_id"]
        return known["workflows"][name]

    async def reaches(id, holds):
        await unfinished.until(theatre, id, lambda workflow: any(map(holds, workflow.steps)))

    async def has_rows(table, condition="TRUE"):
        async def has():
            return sql(database_url, f"SELECT 1 FROM {table} WHERE {condition}")

        await until(has)

    async with (
        issuing() as issuer,
        receiving(answering(410)) as mail,
        serving(runtime) as url,
        visiting(url, workspace_id) as stranger,
        trio.open_nursery() as nursery,
    ):
        webhook = {"url": mail.url, "datastore": "tickets", "types": ["sold"]}
        webhook["headers"] = {"Authorization": "Bearer for-mail"}
        project = SETTINGS | {"web": web_of(issuer), "webhooks": {"mail": webhook}}
        await theatre.deployments.apply(app=known["first_app"], label="euros", **project)
        for number in range(1, 8):
            view = "royal box" if number == 3 else "stalls"
            await theatre.records.put("seats", f"A{number}", {"view": view, "euros": 19.5})

        # Ann and Eve buy a ticket each, Eve is erased, and the tickets are migrated.
        services.handlers["payments"] = intent_for
        for person, seat in (("ann", "A1"), ("eve", "A5")):
            id = await start(person, theatre.for_person(person), "book", seat=seat)
            assert await pay(url, workspace_id, seat, clock) == "succeeded"
            assert (await ended(theatre, id)).status == "succeeded"
            await has_rows("webhooks", "disabled_reason IS NOT NULL")
        await theatre.subjects.erase("eve")
        del known["workflows"]["eve"]
        await theatre.deployments.apply(app=app_source(IN_CENTS), label="cents", **project)

        await team.join("approver", ["finance"], "rita@example.com")
        await team.join("approver", ["ushers"], "otto@example.com")
        admin = await team.join("admin")
        await admin.records.put("seats", "A7", {"view": "stalls", "euros": 19.5})
        known["invitation"] = await team.invite("vera@example.com", "viewer")
        with pytest.raises(GreenroomError):
            await runtime.accounts.login("nobody@example.com", "a wrong password")
        known["token"] = (await theatre.subjects.create_token("dan", expires_in=86_400)).token
        await (await runtime.authenticate(keys.api_key)).whoami()
        await found(theatre, "tea")

        # A repeat in a later half minute gets a late audit entry.
        dan = theatre.for_person("dan")
        first = await dan.call("function__hold", {"seat": "A4"}, idempotency_key="dan's")
        while half_minute_of(new_id("call")) == half_minute_of(first.id):
            await trio.sleep(0.5)
        await dan.call("function__hold", {"seat": "A4"}, idempotency_key="dan's")
        clock.skip(180)  # Calls are counted for the charts once they are two minutes old.
        await has_rows("call_counts", f"workspace_id = '{workspace_id}'")
        await has_rows("key_uses")

        refund = await theatre.for_person("ann").call("function__refund", {"seat": "A1"})
        known["refund"] = refund.approval_id
        bob = stranger.but(token=token_of(issuer, "bob", clock, email="bob@mail.example"))
        known["workflows"]["bob"] = (await bob.call("book", {"seat": "A2"}))["result"][
            "workflow_id"
        ]
        await reaches(known["workflows"]["bob"], lambda step: step.kind == "wait")
        await reaches(await start("reprice", theatre, "reprice"), lambda step: step.approval_id)
        await reaches(await start("remind", theatre, "remind"), lambda step: step.kind == "sleep")
        assert (await ended(theatre, await start("stumble", theatre, "stumble"))).status == "failed"
        await result_of(theatre, "extend")
        await has_rows("schedules", "status = 'waiting'")

        # Cat's request gets no answer, though the provider's event for it has come.
        async def stall(request):
            known["idempotency_key"] = request.headers["idempotency-key"]
            asked.set()
            await stalls.resume.wait()
            return intent_for(request)

        services.handlers["payments"], asked = stall, trio.Event()
        await start("cat", theatre.for_person("cat"), "book", seat="A3")
        await asked.wait()
        assert await pay(url, workspace_id, "A3", clock) == "succeeded"
        known["task"] = await add(theatre, "I sit in the stalls.", mode="chat")

        # A deploy has converted the tickets, and looks for erasures before it switches to them.
        # Meanwhile one more ticket is written, while a page watches.
        watched = await nursery.start(_watch, theatre)
        async with stalls.at(CLEANUPS.find, kind="person"):
            doubling = app_source(IN_CENTS + DOUBLING)
            known["deploy"] = (await theatre.deployments.apply(app=doubling, wait=0, **project)).id
        await result_of(theatre.for_person("fay"), "hold", seat="A6")
        await watched.wait()

        export = await written(runtime.export_workspace, NAME)
        await theatre.datastores.create("scrap")
        for number in range(2 * SWEEP.rows):  # Too many to be cleared at once.
            await theatre.records.put("scrap", str(number), {})
        async with stalls.at(CLEANUPS.put_off):
            await theatre.datastores.delete("scrap")
        try:
            yield known | {"export": export.decode(), "shown": await shown(theatre)}
        finally:
            stalls.resume.set()
            nursery.cancel_scope.cancel()


async def _watch(theatre, task_status):
    changed = trio.Event()
    answers = theatre.tools.watch([{"name": "function__held"}])
    try:
        await anext(answers)
        task_status.started(changed)
        async for _ in answers:
            changed.set()
    finally:
        await answers.aclose()
