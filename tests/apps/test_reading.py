"""What an app's reads may see, how many there may be, and what they see while others write."""

from random import Random

import trio

from greenroom.app import Refuse
from greenroom.runtime.calls.app_invocation import MISSES_BEFORE_WAITING
from tests.support.access import Issuer
from tests.support.apps import deploy_app
from tests.support.checkouts import together
from tests.support.marks import sqlite_only
from tests.support.policies import rule
from tests.support.seams import open_in

APP = '''
@dataclass
class Cell:
    n: int
    next: str | None = None

cells = app.datastore("cells", Cell)
notes = app.datastore("notes", Cell)

@app.mutation()
def fill(tx: Tx, count: int) -> None:
    """Makes a chain, in which each cell has the key of the next."""
    for at in range(count):
        tx.put(cells, f"c{at}", Cell(10, f"c{at + 1}" if at + 1 < count else None))

@app.mutation()
def move(tx: Tx, source: str, target: str) -> None:
    """Keeps the total of the chain as it is."""
    for key, change in (source, -1), (target, 1):
        cell = tx.get(cells, key)
        cell.n += change
        tx.put(cells, key, cell)

@app.query()
def walk(tx: ReadTx) -> int:
    """The total of the chain."""
    key, total = "c0", 0
    while key:
        cell = tx.get(cells, key)
        key, total = cell.next, total + cell.n
    return total

@app.mutation()
def walk_and_note(tx: Tx) -> int:
    """The same in a mutation."""
    tx.put(notes, "total", Cell(total := walk(tx)))
    return total

@app.mutation()
def take_one_of_each(tx: Tx, keys: list[str]) -> int:
    """As the checkout of a large cart does."""
    for key, cell in zip(keys, tx.get_many(cells, keys)):
        cell.n -= 1
        tx.put(cells, key, cell)
    return tx.sum(cells, lambda o: o.n)

@app.query()
def having(tx: ReadTx, n: int) -> int:
    """No index helps it."""
    return len(tx.find(cells.where(lambda o: o.n == n)))

def read(tx, how, key):
    match how:
        case "get": return tx.get(cells, key) is not None
        case "get_many": return tx.get_many(cells, ["c0", key])[1] is not None
        case "first": return tx.first(cells.keys_starting(key)) is not None
        case "count": return tx.count(cells.keys_starting(key)) > 0

def stubbornly(tx, how, key, tries):
    for _ in range(tries):
        try:
            return read(tx, how, key)
        except BaseException:
            pass
    return False

@app.query()
def exists(tx: ReadTx, how: str, key: str, tries: int) -> bool:
    """Takes any exception for an absence."""
    return stubbornly(tx, how, key, tries)

@app.mutation()
def note_absence(tx: Tx, how: str, key: str, tries: int) -> bool:
    """The same, but it writes or refuses."""
    if not (found := stubbornly(tx, how, key, tries)):
        tx.put(notes, key, Cell(0))
        if tries == 2:
            raise Refuse("absent", "There is none.")
    return found
'''


@sqlite_only
async def test_a_hidden_record_never_reads_as_absent(runtime, keys, shop):
    app = await deploy_app(shop, APP)
    await shop.run(app.fill.bind(3))
    issuer = Issuer(runtime, keys)
    partly = await issuer.handle(policy=[rule("deny", "record", "cells/c2*", "read")])
    blind = await issuer.handle(policy=[rule("deny", "datastore", "cells")])
    for tool in ("function__exists", "function__note_absence"):
        for how in ("get", "get_many", "first", "count"):
            for caller, key, tries in [
                (partly, "c2", 1),
                (partly, "c2", 2),
                (partly, "c2-absent", 1),
                (blind, "c1", 1),
            ]:
                call = await caller.call(tool, {"how": how, "key": key, "tries": tries})
                assert call.error_code == "denied_by_policy", (tool, how, key, call.text)
            call = await partly.call(tool, {"how": how, "key": "c1", "tries": 2})
            assert call.result == {"value": True}, (tool, how, call.text)
    for caller, result in [(partly, None), (shop, {"value": True})]:
        call = await caller.call("function__exists", {"how": "get", "key": "c2", "tries": 10**9})
        assert call.result == result and call.error_code in (None, "denied_by_policy")
    assert (await shop.records.list("notes")).data == []


async def test_a_limit_fails_the_call_and_is_named(sqlite_url, skip_migrations):
    skip_migrations(sqlite_url)
    limits = {"reads": 20, "scanned_records": 20}
    async with open_in(sqlite_url, settings={"limits": limits}) as runtime:
        shop = await runtime.workspace("default")
        app = await deploy_app(shop, APP)
        await shop.run(app.fill.bind(20))
        assert await shop.run(app.walk.bind()) == 200
        assert await shop.run(app.having.bind(10)) == 20
        await shop.run(app.fill.bind(21))
        call = await shop.call("function__walk")
        assert call.error_code == "executor_failed" and "the limit reads" in call.text
        call = await shop.call("function__having", {"n": 11})
        assert call.error_code == "query_too_broad" and 'Add ["n"] to' in call.text


async def test_long_chains_take_few_runs_and_large_carts_fit_the_default_limits(shop):
    app = await deploy_app(shop, APP)
    await shop.run(app.fill.bind(500))
    assert await shop.run(app.take_one_of_each.bind([f"c{at}" for at in range(500)])) == 4500
    await shop.run(app.fill.bind(200))
    for tool in ("function__walk", "function__walk_and_note"):
        call = await shop.call(tool)
        assert call.result == {"value": 2000} and call.runs <= MISSES_BEFORE_WAITING + 2


async def test_a_long_chain_is_of_one_instant_while_another_server_writes(postgres_url):
    async with open_in(postgres_url) as first, open_in(postgres_url) as second:
        shops = [await runtime.workspace("default") for runtime in (first, second)]
        app, random = await deploy_app(shops[0], APP), Random(1)
        await shops[0].run(app.fill.bind(200))
        moves = 0

        async def keep_moving(shop):
            nonlocal moves
            for _ in range(2000):
                await shop.run(app.move.bind(*(f"c{at}" for at in random.sample(range(200), 2))))
                moves += 1

        async with trio.open_nursery() as nursery:
            for shop in shops:
                nursery.start_soon(keep_moving, shop)
            for tool in ["function__walk", "function__walk_and_note"] * 2:
                call = await shops[0].call(tool)
                assert call.result == {"value": 2000}, call.text
                assert call.runs < 30
            nursery.cancel_scope.cancel()
        assert 0 < moves < 2000


SEATS = '''
@dataclass
class Ticket:
    holder: str
    order: int

tickets = app.datastore("tickets", Ticket, indexes=[["holder"]])

@app.mutation(callers=["persons"])
def buy(tx: Tx, event: str, seats: list[int]) -> int:
    """Buys all of the seats or none."""
    keys = [f"{event}/{seat}" for seat in seats]
    if any(tx.get(tickets, key) for key in keys):
        raise Refuse("taken", "A seat is taken.")
    order = tx.next_number(tickets)
    for key in keys:
        tx.insert(tickets, key, Ticket(tx.person, order))
    return order
'''


async def test_64_persons_over_two_servers_never_get_the_same_seat(postgres_url):
    async with open_in(postgres_url) as first, open_in(postgres_url) as second:
        shops = [await runtime.workspace("default") for runtime in (first, second)]
        app, random, orders = await deploy_app(shops[0], SEATS), Random(1), []

        async def attempt(number, event, seats):
            try:
                buyer = shops[number % 2].for_person(f"p{number}")
                return await buyer.run(app.buy.bind(event, seats))
            except Refuse:
                return None

        for event in ("opera", "circus", "match"):
            wishes = [random.sample(range(60), random.randint(1, 4)) for _ in range(64)]
            answers = await together(*(attempt(n, event, w) for n, w in enumerate(wishes)))
            assert {type(answer) for answer in answers} == {int, type(None)}, answers
            sold = [
                (f"{event}/{seat}", {"holder": f"p{number}", "order": order})
                for number, order in enumerate(answers)
                for seat in (wishes[number] if order else ())
            ]
            stored = (await shops[1].records.list("tickets", prefix=event, limit=200)).data
            assert len(sold) == len(stored) and dict(sold) == {r.key: r.data for r in stored}
            for seats in wishes:  # Nobody was refused seats that are all free.
                assert any(f"{event}/{seat}" in dict(sold) for seat in seats)
            orders += filter(None, answers)
        assert sorted(orders) == list(range(1, len(orders) + 1))
