"""Run with `pytest`. Each test has the project, with its sample data, on a scratch database."""

from pathlib import Path

import trio

from greenroom.testing import open_scratch, together

PROJECT = Path(__file__).parent.parent


def test_an_order_takes_its_stock() -> None:
    async def order() -> None:
        async with open_scratch(PROJECT) as scratch:
            answer = await scratch.admin.call("function__order", {"sku": "MUG", "quantity": 2})
            assert answer.result == {"placed": True, "order": "O-1", "total_cents": 1700}
            assert (await scratch.records("stock"))["MUG"] == {"left": 8}

    trio.run(order)


def test_ten_buyers_at_once_get_only_the_three_that_are_left() -> None:
    async def rush() -> None:
        async with open_scratch(PROJECT) as scratch:
            one = {"sku": "TEE", "quantity": 1}
            await together(*(scratch.admin.call("function__order", one) for _ in range(10)))
            assert len(await scratch.records("orders")) == 3
            assert (await scratch.records("stock"))["TEE"] == {"left": 0}

    trio.run(rush)
