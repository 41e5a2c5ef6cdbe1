"""A real server is killed at each stage of a migration, while customers check out."""

import os
import signal
from contextlib import asynccontextmanager, suppress
from itertools import count

import httpx
import pytest
import trio

from greenroom import GreenroomError
from greenroom.actors.deployments.migrator import PAGE_ROWS
from greenroom.actors.housekeeping import SweepTuning
from greenroom.storage.transactions.watches import LEASE_MS
from tests.support.apps import app_source
from tests.support.databases import sql
from tests.support.dying_migration import STAGES, STEP_ROWS
from tests.support.histories.remote import RemoteDoor
from tests.support.processes import end_process, start_module
from tests.support.queries import store
from tests.support.record_sets import leftovers, live_sets, wrong_entries
from tests.support.seams import open_in
from tests.support.servers import client

EARLIER = PAGE_ROWS + 20  # Orders. They take two pages.
MUGS, BUYERS = 100_000, 4
IS_LONG_RUN = "GREENROOM_TEST_KILLS" in os.environ

APP = '''
@dataclass
class Stock:
    left: int


@dataclass
class Order:
    cart: str
    {field}: int


stock = app.datastore("stock", Stock)
orders = app.datastore("orders", Order, indexes=[["{field}"]])


@app.mutation()
def checkout(tx: Tx, cart: str) -> str:
    """Orders a mug."""
    tx.put(stock, "MUG", Stock(tx.get(stock, "MUG").left - 1))
    key = f"O-{{tx.next_number(orders)}}"
    tx.insert(orders, key, Order(cart, {price}))
    return key
'''
MIGRATION = """
@orders.migration
def in_cents(old):
    return {"cart": old["cart"], "cents": old["euros"] * 100}
"""
OLD = app_source(APP.format(field="euros", price=8))
NEW = app_source(APP.format(field="cents", price=800) + MIGRATION)


@asynccontextmanager
async def dying_server(database_url, stage, key):
    process = await start_module("tests.support.dying_migration", database_url, stage)
    try:
        async with client((await process.stdout.receive_some()).decode().strip(), key) as http:
            with trio.fail_after(60):
                yield http
                assert await process.wait() == -signal.SIGKILL
    finally:
        await end_process(process)


async def deploy_under_checkouts(http):
    """Until the server is gone. Gives the carts of the answered checkouts, by their orders."""
    answered, carts = {}, map(str, count())

    async def buy():
        with pytest.raises(GreenroomError, match=r"Nothing listens|The connection broke"):
            for cart in carts:
                call = await RemoteDoor(http).call("function__checkout", {"cart": cart})
                answered[call.result["value"]] = cart

    async with trio.open_nursery() as buyers:
        for _ in range(BUYERS):
            buyers.start_soon(buy)
        while not answered:
            await trio.sleep(0.01)
        with suppress(httpx.TransportError):
            (await http.post("/deployments", json={"app": NEW})).raise_for_status()
    return answered


async def assert_whole(shop, url, answered, price):
    """The code, the type, the index and every order have the shape of `price`."""
    answered[(await shop.call("function__checkout", {"cart": "z"})).result["value"]] = "z"
    [(field, amount)] = price.items()
    orders, cursor = {}, None
    while not orders or cursor:
        page = await shop.records.list("orders", limit=200, cursor=cursor)
        orders |= {record.key: record.data for record in page.data}
        cursor = page.next_cursor
    assert all(order == {"cart": order["cart"], **price} for order in orders.values())
    assert {key: orders[key]["cart"] for key in answered} == answered
    sold = MUGS - (await shop.records.get("stock", "MUG")).data["left"]
    assert len(orders) == EARLIER + sold
    assert (await shop.datastores.get("orders")).indexes == [{"fields": [field]}]
    found = await shop.records.query("orders", where={field: {"eq": amount}}, count=True)
    assert found.count == len(orders) and not wrong_entries(url, "orders")


@pytest.mark.parametrize("stage", STAGES if IS_LONG_RUN else ["switching"])
async def test_a_migration_is_whole_or_not_at_all_when_the_server_is_killed(
    database_url, shop, keys, clock, stage
):
    await shop.deployments.apply(app=OLD)
    await shop.records.put("stock", "MUG", {"left": MUGS})
    await store(shop, "orders", {f"E-{n}": {"cart": "", "euros": 8} for n in range(EARLIER)})
    async with dying_server(database_url, stage, keys.api_key) as http:
        answered = await deploy_under_checkouts(http)

    has_switched = stage == "clearing"
    [(beside, state)] = leftovers(database_url)["record_sets"]
    [(rows,)] = sql(database_url, f"SELECT count(*) FROM records WHERE datastore = '{beside}'")
    assert state == ("dropped" if has_switched else "staged")
    cleared = STEP_ROWS if has_switched else 0  # One step of the clearing has committed.
    assert rows == PAGE_ROWS if stage == "copying" else rows >= EARLIER - cleared
    assert (live_sets(database_url)["orders"] != "orders") == has_switched
    await assert_whole(
        shop, database_url, answered, {"cents": 800} if has_switched else {"euros": 8}
    )

    assert bool((await shop.deployments.apply(app=NEW)).migrations) != has_switched
    clock.at_ms = clock.now_ms() + LEASE_MS
    async with open_in(database_url, clock=clock, sweep=SweepTuning(seconds=0.05)):
        with trio.fail_after(20):
            while await trio.to_thread.run_sync(leftovers, database_url):
                await trio.sleep(0.1)
    await assert_whole(shop, database_url, answered, {"cents": 800})
