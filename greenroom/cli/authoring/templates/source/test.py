"""Run with `pytest`. The function runs in the real sandbox, on a scratch database."""

from pathlib import Path

import trio

from greenroom import ToolCall
from greenroom.testing import open_scratch


def call(**arguments: object) -> ToolCall:
    async def on_a_scratch_runtime() -> ToolCall:
        async with open_scratch(Path(__file__).parent) as scratch:
            return await scratch.admin.call("function__@name@", arguments)

    return trio.run(on_a_scratch_runtime)


def test_half_a_cent_of_discount_rounds_up() -> None:
    answer = call(lines=[{"unit_cents": 850, "quantity": 3}], discount_percent=15)
    assert answer.result == {"discount_cents": 383, "total_cents": 2167}, answer.text


def test_a_discount_above_the_price_is_refused() -> None:
    assert call(lines=[], discount_percent=110).error_code == "invalid_arguments"
