"""A release's app goes on working: what was under way when its server died is finished."""

import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from greenroom.actors.effects.mock_services import MockServices
from greenroom.actors.effects.scheduler import TimerTuning
from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.access.accounts import FirstKeys
from greenroom.runtime.effects.secrets import new_secret_key
from tests.support.access import refusal
from tests.support.databases import sql, tables_of
from tests.support.furnishing import load
from tests.support.issuers import LOOPBACK, issuing
from tests.support.members import PASSWORD
from tests.support.receivers import receiving
from tests.support.record_sets import leftovers
from tests.support.releases import theatre as stage
from tests.support.releases.application import until
from tests.support.releases.stored import (
    RELEASES,
    assert_exports_the_same,
    holds_all_of,
    restore,
    unpacked,
)
from tests.support.releases.theatre import ended, pay, records_of, result_of
from tests.support.remembering import listed, log_in
from tests.support.seams import open_in
from tests.support.servers import serving
from tests.support.upstream import facts, scripted_upstream
from tests.support.visitors import ORIGIN, visiting

# Those that have apps.
each_release = pytest.mark.parametrize("release", RELEASES[2:], ids=lambda folder: folder.name)


@each_release
def test_a_released_database_has_a_row_in_every_table(release, database_url):
    """If this fails for a new release, have `tests/releases/__main__.py` fill the new table."""
    restore(release, database_url)
    tables = tables_of(database_url)
    assert "workflows" in tables
    assert [table for table in tables if not sql(database_url, f"SELECT 1 FROM {table}")] == []


class Reopened:
    """The theatre of a stored database, in today's runtime."""

    def __init__(self, runtime, theatre, stored, clock, requests):
        self.runtime, self.theatre, self.clock, self.requests = runtime, theatre, clock, requests
        self.known = stored["theatre"]
        self.keys = replace(FirstKeys(**stored["keys"]), workspace_id=self.known["id"])

    async def member(self, name):
        return await log_in(
            self.runtime, replace(self.keys, email=f"{name}@example.com", password=PASSWORD)
        )

    async def workflow(self, name):
        return await ended(self.theatre, self.known["workflows"][name])

    async def ticket(self, seat):
        return (await self.theatre.records.get("tickets", seat)).data


@asynccontextmanager
async def reopened(release, database_url, clock):
    stored, services, requests = restore(release, database_url), MockServices(), []
    clock.at_ms = stored["at_ms"]

    def payments(request):
        requests.append(request)
        return stage.intent_for(request)

    services.handlers["payments"] = payments
    parts = {"clock": clock, "services": services.answer}
    parts |= {"sweep": SweepTuning(0.2, resume_seconds=0.1), "timers": TimerTuning(0.02)}
    async with scripted_upstream(lambda _: facts("Ann sits in the stalls.")) as model:
        settings = {"secret_key": stored["secret_key"], "model_url": model.url, "model": "scripted"}
        async with open_in(database_url, settings=settings | LOOPBACK, **parts) as runtime:
            yield Reopened(runtime, await runtime.workspace(stage.NAME), stored, clock, requests)
    services.raise_failure()


@each_release
async def test_a_released_app_opens_whole_and_goes_on(release, database_url, clock):
    async with reopened(release, database_url, clock) as again:
        theatre, known = again.theatre, again.known
        assert holds_all_of(await stage.shown(theatre), known["shown"])
        await assert_exports_the_same(again.runtime, stage.NAME, known["export"])

        await interrupted_work_is_finished(again, database_url)
        await members_decide_what_waits(again)
        async with serving(again.runtime) as url:
            await the_hook_wakes_a_workflow(again, url)
            await visitors_come_in(again, url)
        await the_webhook_delivers(again)
        await timers_fire(again)
        await the_migration_is_rolled_back(again)
        await an_erasure_follows_the_links(again)


async def interrupted_work_is_finished(again, database_url):
    theatre, known = again.theatre, again.known
    again.clock.at_ms += 5 * 60_000  # The dead server's leases run out.

    async def is_repeated():
        again.clock.at_ms += 100  # A request whose answer was lost is repeated after a pause.
        return again.requests

    await until(is_repeated)
    cat = await again.workflow("cat")
    code = (await again.ticket("A3"))["code"]
    assert cat.result == {"code": code, "intent": "pi_A3", "paid": {"by": "card"}, "number": 3}
    [repeated] = again.requests
    assert repeated.headers["idempotency-key"] == known["idempotency_key"]

    assert (await theatre.tasks.wait(known["task"])).status == "succeeded"
    assert await listed(theatre) == ["Ann sits in the stalls."]
    assert (await theatre.deployments.get(known["deploy"])).status == "failed"
    assert {each["cents"] for each in (await records_of(theatre, "tickets")).values()} == {1950}

    async def is_cleared():
        return not leftovers(database_url) and not sql(database_url, "SELECT 1 FROM clearings")

    await until(is_cleared)
    assert (await theatre.workflows.cancel(known["workflows"]["stumble"])).status == "cancelled"


async def members_decide_what_waits(again):
    theatre, known = again.theatre, again.known
    refund = await theatre.approvals.get(known["refund"])
    usher = await again.member("otto")
    assert await refusal(usher.approvals.approve(refund.id, refund.revision)) == "not_found"
    await (await again.member("rita")).approvals.approve(refund.id, refund.revision)
    assert (await again.ticket("A1"))["state"] == "refunded"

    # One request is a timer's, and the other comes from the middle of an `each`.
    admin = await again.member("admin")
    for request in (await admin.approvals.list(status="pending")).data:
        await admin.approvals.approve(request.id, request.revision)
    assert (await again.workflow("reprice")).status == "succeeded"
    seats = await records_of(theatre, "seats")
    assert [seats[f"A{number}"]["euros"] for number in range(1, 8)] == [20.5] * 7
    assert seats["Z1"]["view"] == "standing"
    assert (await theatre.records.query("seats", where={"view": {"words": "royal"}})).data

    await again.runtime.accounts.accept_invitation(known["invitation"], PASSWORD)
    assert "A1" in await records_of(await again.member("vera"), "tickets")


async def the_hook_wakes_a_workflow(again, url):
    assert await pay(url, again.known["id"], "A1", again.clock) == "repeated"
    assert await pay(url, again.known["id"], "A2", again.clock) == "succeeded"
    bob, ticket = await again.workflow("bob"), await again.ticket("A2")
    # Its random code is the one that it drew before, and its sign-in's claims are still there.
    assert (bob.result["code"], bob.result["intent"]) == (ticket["code"], "pi_A2")
    assert (ticket["state"], ticket["email"]) == ("paid", "bob@mail.example")
    assert len(again.requests) == 1


async def visitors_come_in(again, url):
    async with visiting(url, again.known["id"]) as stranger, issuing() as issuer:
        page = stranger.but(origin=ORIGIN)
        assert (await page.call("held"))["result"] == {"value": ["A4", "A6"]}
        assert "hold" in await page.but(token=again.known["token"]).tools()

        [change] = (await again.theatre.deployments.apply(web=stage.web_of(issuer))).changes
        assert [each.field for each in change.fields] == ["sign_in.jwks_url"]
        bob = page.but(token=stage.token_of(issuer, "bob", again.clock))
        workflow = await bob.get(f"/workflows/{again.known['workflows']['bob']}")
        assert workflow.json()["status"] == "succeeded"


async def the_webhook_delivers(again):
    async with receiving() as mail:

        async def has_all():
            return {"A1", "A2", "A3"} <= {post.event["data"].get("seat") for post in mail.posts}

        # Its stored headers may not move to this receiver's port.
        await again.theatre.webhooks.update("mail", url=mail.url, headers={}, enabled=True)
        await until(has_all)


async def timers_fire(again):
    again.clock.at_ms += stage.HOLD_MS
    await until(lambda: none_is_held(again.theatre))
    assert (await again.ticket("A4"))["state"] == "expired"
    again.clock.at_ms += stage.REMINDER_MS
    assert (await again.workflow("remind")).result == {"value": []}


async def none_is_held(theatre):
    return await result_of(theatre, "held") == {"value": []}


async def the_migration_is_rolled_back(again):
    deployments = again.theatre.deployments
    [first] = [each for each in (await deployments.list()).data if each.label == "euros"]
    await assert_back_in_euros(again.theatre, await deployments.restore(first.id))


async def assert_back_in_euros(theatre, deployment):
    assert [each.undone for each in deployment.migrations] == [["to_cents"]]
    assert {each["euros"] for each in (await records_of(theatre, "tickets")).values()} == {19.5}


async def an_erasure_follows_the_links(again):
    """The workflow's step `confirm` has Ann's address in its journalled call."""
    theatre = again.theatre
    step = (await again.workflow("ann")).steps[-1]
    assert await theatre.calls.get(step.call_id)
    await theatre.subjects.erase("ann")
    ticket = await again.ticket("A1")
    assert (ticket["customer"], ticket["email"]) == ("erased", None)
    assert await refusal(theatre.calls.get(step.call_id)) == "not_found"
    sold = [
        event.data for event in (await theatre.events.list("tickets")).data if event.type == "sold"
    ]
    assert sold == [{"erased": True}] * 2 + [{"seat": "A3"}, {"seat": "A2"}]


@each_release
async def test_a_released_apps_export_imports_whole_and_goes_on(release, database_url, clock):
    stored = json.loads(unpacked(release, "sqlite.json"))
    known, clock.at_ms = stored["theatre"], stored["at_ms"]
    settings = {"secret_key": new_secret_key()}
    async with open_in(database_url, clock=clock, settings=settings) as runtime:
        await load(runtime, known["export"].encode(), stage.NAME)
        theatre = await runtime.workspace(stage.NAME)
        await assert_exports_the_same(runtime, stage.NAME, known["export"])

        await result_of(theatre.for_person("gus"), "hold", seat="A7")
        assert await result_of(theatre, "held") == {"value": ["A2", "A3", "A4", "A6", "A7"]}
        clock.at_ms += stage.HOLD_MS
        await until(lambda: none_is_held(theatre))

        # An export has no kept deploys, but deploying the earlier code still undoes the migration.
        deployment = await theatre.deployments.apply(app=known["first_app"], **stage.SETTINGS)
        await assert_back_in_euros(theatre, deployment)
