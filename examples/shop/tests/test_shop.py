"""Run with `pytest`, after `pip install pytest pytest-trio`."""

from pathlib import Path

import pytest

from greenroom import GreenroomError
from greenroom.testing import open_scratch, together

pytestmark = pytest.mark.trio


@pytest.fixture(autouse=True)
def mail_hook(monkeypatch):
    monkeypatch.setenv("MAIL_HOOK_URL", "https://mail.example/")  # Nothing is posted to it.


def open_shop():
    return open_scratch(Path(__file__).parents[1])


async def ask(caller, function, **arguments):
    call = await caller.call(f"function__{function}", arguments)
    return call.error_code or call.result


async def order(visitor, sku, quantity=1):
    await ask(visitor, "set-cart", sku=sku, quantity=quantity)
    return await ask(visitor, "checkout")


async def test_search_ignores_case_and_accents():
    async with open_shop() as shop:
        found = await ask(shop.admin.for_person("a"), "search", words="CAFE gl")
        glass = {"sku": "CAFE", "name": "Café glass", "price_cents": 450, "left": 0}
        assert found == {"products": [glass], "more": None}
        assert len((await ask(shop.admin, "search"))["products"]) == 6


async def test_ten_visitors_race_for_three_teapots():
    async with open_shop() as shop:
        answers = await together(
            *(order(shop.admin.for_person(f"v{n}"), "TEAPOT") for n in range(10))
        )
        assert sorted(each["order"] for each in answers if "order" in each) == ["O-1", "O-2", "O-3"]
        assert (await shop.records("stock"))["TEAPOT"] == {"left": 0}
        assert len(await shop.records("carts")) == 7


async def test_a_hold_expires_unless_it_is_paid():
    async with open_shop() as shop:
        visitor = shop.admin.for_person("a")
        assert await order(visitor, "MUG", 2) == {"order": "O-1", "total_cents": 1700}
        await order(visitor, "MUG", 5)
        with pytest.raises(GreenroomError):
            await ask(visitor, "pay", order="O-1")
        assert await ask(shop.admin, "pay", order="O-1") == {"paid": "O-1"}

        await shop.advance(15 * 60)
        assert "refused" in await ask(shop.admin, "pay", order="O-2")
        assert (await shop.records("stock"))["MUG"] == {"left": 18}
        orders = (await ask(visitor, "my-orders"))["orders"]
        assert [(o["order"], o["state"]) for o in orders] == [("O-2", "expired"), ("O-1", "paid")]
        assert await ask(shop.admin.for_person("b"), "my-orders") == {"orders": []}


async def test_a_large_refund_waits_for_the_owner():
    async with open_shop() as shop:
        visitor = shop.admin.for_person("a")
        for sku in ("MUG", "TEAPOT"):
            await ask(shop.admin, "pay", order=(await order(visitor, sku))["order"])
        assert "refused" in await ask(shop.admin.for_person("b"), "refund", order="O-1")
        assert await ask(visitor, "refund", order="O-1") == {"order": "O-1", "refund_cents": 850}
        assert "refused" in await ask(visitor, "refund", order="O-1")

        assert await ask(visitor, "refund", order="O-2") == "approval_required"
        assert (await shop.records("orders"))["O-2"]["state"] == "paid"
        [request] = (await shop.owner.approvals.list()).data
        assert request.shown == {"order": "O-2", "customer": "a", "refund_cents": 6400}
        await shop.owner.approvals.approve(request.id, request.revision)
        assert (await shop.records("orders"))["O-2"]["state"] == "refunded"
