"""Run with `pytest`, after `pip install pytest pytest-trio`."""

from decimal import Decimal
from pathlib import Path

import pytest
from app import Found, Offer, Order, checkout, my_orders, pay, refund, search, set_cart

from greenroom import GreenroomError, Handle, RunFailed
from greenroom.app import Refuse
from greenroom.testing import open_scratch, together

pytestmark = pytest.mark.trio
PROJECT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def mail_hook(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MAIL_HOOK_URL", "https://mail.example/")  # Nothing is posted to it.


async def buy(visitor: Handle, sku: str, quantity: int = 1) -> Order:
    await visitor.run(set_cart.bind(sku, quantity))
    return await visitor.run(checkout.bind())


async def test_search_ignores_case_and_accents() -> None:
    async with open_scratch(PROJECT) as shop:
        found = await shop.admin.for_person("a").run(search.bind("CAFE gl"))
        assert found == Found([Offer("CAFE", "Café glass", Decimal("4.50"), left=0)], more=None)
        assert len((await shop.admin.run(search.bind())).products) == 6


async def test_ten_visitors_race_for_three_teapots() -> None:
    async with open_scratch(PROJECT) as shop:
        visitors = [shop.admin.for_person(f"v{n}") for n in range(10)]
        answers = await together(*(buy(visitor, "TEAPOT") for visitor in visitors))
        assert sorted(each.number for each in answers if isinstance(each, Order)) == [1, 2, 3]
        assert [each.code for each in answers if isinstance(each, Refuse)] == ["sold_out"] * 7
        assert (await shop.records("stock"))["TEAPOT"] == {"left": 0}
        assert len(await shop.records("carts")) == 7


async def test_a_cart_is_ordered_whole_or_not_at_all() -> None:
    async with open_scratch(PROJECT) as shop:
        visitor = shop.admin.for_person("a")
        await visitor.run(set_cart.bind("MUG", 2))
        with pytest.raises(Refuse, match="Too few of TEAPOT"):
            await buy(visitor, "TEAPOT", 4)
        assert (await shop.records("stock"))["MUG"] == {"left": 20}
        assert (await buy(visitor, "TEAPOT", 0)).total == Decimal("17.00")


async def test_a_hold_expires_unless_it_is_paid() -> None:
    async with open_scratch(PROJECT) as shop:
        visitor = shop.admin.for_person("a")
        paid, unpaid = await buy(visitor, "MUG", 2), await buy(visitor, "MUG", 5)
        with pytest.raises(GreenroomError):
            await visitor.run(pay.bind(paid.key))
        await shop.admin.run(pay.bind(paid.key))

        await shop.advance(15 * 60)
        with pytest.raises(Refuse, match="expired"):
            await shop.admin.run(pay.bind(unpaid.key))
        assert (await shop.records("stock"))["MUG"] == {"left": 18}
        orders = await visitor.run(my_orders.bind())
        assert [(each.key, each.state) for each in orders] == [("O-2", "expired"), ("O-1", "paid")]
        assert await shop.admin.for_person("b").run(my_orders.bind()) == []


async def test_a_large_refund_waits_for_the_owner() -> None:
    async with open_scratch(PROJECT) as shop:
        visitor = shop.admin.for_person("a")
        for sku in ("MUG", "TEAPOT"):
            await shop.admin.run(pay.bind((await buy(visitor, sku)).key))
        with pytest.raises(Refuse, match="no such order"):
            await shop.admin.for_person("b").run(refund.bind("O-1"))
        assert (await visitor.run(refund.bind("O-1"))).state == "refunded"
        with pytest.raises(Refuse, match="is refunded"):
            await visitor.run(refund.bind("O-1"))

        with pytest.raises(RunFailed) as waiting:
            await visitor.run(refund.bind("O-2"))
        assert waiting.value.code == "approval_required"
        assert (await shop.records("orders"))["O-2"]["state"] == "paid"
        [request] = (await shop.owner.approvals.list()).data
        assert request.shown == {"order": "O-2", "customer": "a", "euros": 64}
        await shop.owner.approvals.approve(request.id, request.revision)
        assert (await shop.records("orders"))["O-2"]["state"] == "refunded"
