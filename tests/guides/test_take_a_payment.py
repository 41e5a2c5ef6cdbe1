"""The guide's app sells and refunds seats, and passes the test on the page about workflows."""

from datetime import timedelta

import httpx
import pytest

from greenroom.testing import open_scratch
from tests.support.manual import ROOT, blocks, printed, write_examples

PAGE = ROOT / "docs" / "guides" / "take-a-payment.md"


@pytest.fixture
def project(tmp_path):
    [settings] = blocks(PAGE, "toml")
    (tmp_path / "greenroom.toml").write_text(settings)
    return write_examples(PAGE, tmp_path)


async def test_the_test_in_the_reference_passes(project):
    write_examples(ROOT / "docs" / "reference" / "workflows.md", project)
    assert "1 passed" in await printed(project, "pytest")


async def test_a_payment_in_time_buys_the_seat_and_a_late_one_is_refunded(project):
    intents, refund_keys = [], {}

    def provider(request):
        if request.url.path == "/v1/payment_intents":
            intents.append(f"pi_{len(intents)}")
            return httpx.Response(200, json={"id": intents[-1], "client_secret": "secret"})
        intent = request.content.decode().removeprefix("payment_intent=")
        refund_keys.setdefault(intent, set()).add(request.headers["Idempotency-Key"])
        if intent == "pi_2":
            raise httpx.ReadError("The answer is lost.")
        return httpx.Response(200, json={"status": "succeeded"})

    async with open_scratch(project) as show:
        show.service("payments", provider)

        async def pay(intent):
            data = {"object": {"id": intent, "amount_received": 2500}}
            event = {"id": f"evt_{intent}", "type": "payment_intent.succeeded", "data": data}
            await show.hook("payments", event)
            await show.advance(1)

        for seat in ("A1", "A2", "A3"):
            await show.admin.for_person("ann").call("function__book", {"seat": seat})
            await show.advance(1)
        for person, secret in (("ann", "secret"), ("bob", None)):
            seen = await show.admin.for_person(person).call("function__my_ticket", {"seat": "A2"})
            assert (seen.result["value"] or {}).get("client_secret") == secret
        await pay("pi_1")
        await show.advance(timedelta(minutes=15))
        assert list(await show.records("tickets")) == ["A2"]
        await pay("pi_0")
        await pay("pi_2")

        await show.advance(timedelta(hours=2))
        events = (await show.admin.events.list("tickets")).data
        assert [(each.type, each.data["intent"]) for each in events] == [
            ("refund.succeeded", "pi_0"),
            ("refund.unknown", "pi_2"),
        ]
        assert [len(keys) for keys in refund_keys.values()] == [1, 1]
