"""Run with `pytest`. Each test has the project, with its sample data, on a scratch database."""

from decimal import Decimal
from pathlib import Path

import pytest
import trio
from app import buy, my_orders

from greenroom.app import Refuse
from greenroom.testing import open_scratch, together

PROJECT = Path(__file__).parent.parent


def test_an_order_takes_its_stock() -> None:
    async def check() -> None:
        async with open_scratch(PROJECT) as scratch:
            ann = scratch.admin.for_person("ann")
            order = await ann.run(buy.bind("MUG", quantity=2))
            assert order.total == Decimal("17.00")
            assert await ann.run(my_orders.bind()) == [order]
            assert (await scratch.records("products"))["MUG"]["left"] == 8

    trio.run(check)


def test_an_order_of_too_many_is_refused() -> None:
    async def check() -> None:
        async with open_scratch(PROJECT) as scratch:
            with pytest.raises(Refuse) as refusal:
                await scratch.admin.for_person("ann").run(buy.bind("TEE", quantity=4))
            assert refusal.value.code == "sold_out"

    trio.run(check)


def test_ten_buyers_at_once_get_only_the_three_that_are_left() -> None:
    async def check() -> None:
        async with open_scratch(PROJECT) as scratch:
            buyers = [scratch.admin.for_person(f"buyer-{number}") for number in range(10)]
            await together(*(each.call("function__buy", {"sku": "TEE"}) for each in buyers))
            assert len(await scratch.records("orders")) == 3

    trio.run(check)
