"""Stocking a shop, and sending every buyer to the checkout."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import trio

from greenroom.cli.loadtest.shops import Caller, Shop
from greenroom.manifests import read_manifest
from greenroom.runtime.documents import JsonObject, decode
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.transactions.functions import TOOL_PREFIX

PRICE_CENTS = 850
CLEAN_UP_SECONDS = 60


@dataclass(frozen=True)
class Race:
    """Each checkout has a cart of its own, which holds one item of one SKU."""

    checkouts: int
    concurrency: int
    skus: int
    stock: int  # Of each SKU.
    rate: float | None = None
    prefix: str = field(default_factory=lambda: f"race-{secrets.token_hex(4)}-")

    def sku(self, buyer: int) -> str:
        return f"MUG-{buyer % self.skus + 1}"

    def cart(self, buyer: int) -> str:
        return f"cart-{buyer + 1}"


class Attempt(NamedTuple):
    buyer: int
    outcome: str  # placed, sold_out, or an error code.
    order: str | None
    runs: int
    due: float  # In seconds from the start, as is `ended`.
    ended: float


@asynccontextmanager
async def stocked(shop: Shop, race: Race) -> AsyncIterator[None]:
    """The race's own datastores and function, which are removed afterwards."""
    clean_up = AsyncExitStack()
    try:
        for name in ("stock", "carts", "orders"):
            await shop.handle.datastores.create(race.prefix + name)
            clean_up.push_async_callback(shop.handle.datastores.delete, race.prefix + name)
        fields = await trio.to_thread.run_sync(_checkout, race.prefix)
        module = fields.pop("module")
        function = await shop.handle.functions.create(**fields, module=module)
        clean_up.push_async_callback(shop.handle.functions.delete, function.id)
        puts: Iterator[Any] = _opening_records(race)
        while operations := list(islice(puts, 250)):
            await shop.handle.datastores.batch(operations)
        yield
    finally:
        with trio.move_on_after(CLEAN_UP_SECONDS, shield=True):
            await clean_up.aclose()


def _checkout(prefix: str) -> JsonObject:
    fields = read_manifest(Path(__file__).with_name("checkout.toml"))
    fields["name"] = prefix + fields["name"]
    fields["parameters"]["properties"]["prefix"] = {"type": "string"}
    fields["writes"] = [prefix + name for name in fields["writes"]]
    for read in fields["reads"]:
        read["datastore"] = prefix + read["datastore"]
    return fields


def _opening_records(race: Race) -> Iterator[JsonObject]:
    def put(datastore: str, key: str, data: JsonObject) -> JsonObject:
        return {"op": "put", "datastore": race.prefix + datastore, "key": key, "data": data}

    for number in range(race.skus):
        yield put("stock", race.sku(number), {"left": race.stock})
    for buyer in range(race.checkouts):
        line = {"sku": race.sku(buyer), "quantity": 1, "price_cents": PRICE_CENTS}
        yield put("carts", race.cart(buyer), {"lines": [line]})


async def run_race(shop: Shop, race: Race, progress: Callable[[int], None]) -> list[Attempt]:
    """The attempts, in the order in which they ended."""
    attempts: list[Attempt] = []
    buyers = iter(range(race.checkouts))
    start = time.perf_counter()

    async def queue_up() -> None:
        async with shop.caller(f"{TOOL_PREFIX}{race.prefix}checkout") as call:
            for buyer in buyers:
                now = time.perf_counter() - start
                # From when it was due, so that a server that falls behind cannot hide the queue.
                due = buyer / race.rate if race.rate else now
                if due > now:
                    await trio.sleep(due - now)
                outcome = await _check_out(call, {"cart": race.cart(buyer), "prefix": race.prefix})
                attempts.append(Attempt(buyer, *outcome, due, time.perf_counter() - start))

    async def show_progress() -> None:
        while True:
            progress(len(attempts))
            await trio.sleep(0.25)

    async with trio.open_nursery() as watching:
        watching.start_soon(show_progress)
        async with trio.open_nursery() as racing:
            for _ in range(min(race.concurrency, race.checkouts)):
                racing.start_soon(queue_up)
        watching.cancel_scope.cancel()
    progress(len(attempts))
    return attempts


async def _check_out(call: Caller, arguments: JsonObject) -> tuple[str, str | None, int]:
    try:
        answer = await call(arguments)
    except GreenroomError as error:
        await trio.lowlevel.checkpoint()  # A refusal can be instant, and others need their turn.
        return error.code, None, 0
    if answer.error_code:
        return answer.error_code, None, answer.runs
    document = decode(answer.text)
    if document["result"]["placed"]:
        return "placed", document["operations"][1]["key"], answer.runs
    return document["result"]["reason"], None, answer.runs
