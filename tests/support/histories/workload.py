"""A shop and a bank, random callers who use them, and the judgement afterwards."""

import itertools
import math
from collections import Counter
from functools import partial
from pathlib import Path

import trio

from greenroom import GreenroomError
from tests.support import guests
from tests.support.checkouts import register
from tests.support.histories import approving
from tests.support.histories.app_calls import LONG_WALK, QUEUES, TRAIL, Claim, Walk, queues_of
from tests.support.histories.bookings import NIGHTS, Book, Survey, booked_nights, set_up_bookings
from tests.support.histories.checker import REFUSED, UNKNOWN, Event, Violation, check
from tests.support.histories.holds import Holds, set_up_holds
from tests.support.histories.news import Announce, News, set_up_news
from tests.support.histories.transactions import (
    ACCOUNTS,
    LISTS,
    SKUS,
    Checkout,
    Get,
    Post,
    Swap,
    line_of,
    sold,
)

LEDGER = Path(__file__).with_name("ledger").joinpath("ledger.wasm").read_bytes()
FUNCTIONS = {  # What each reads and writes. The two appends can skew each other's writes.
    "transfer": (["accounts"], ["accounts"]),
    "append-left": (["left", "right"], ["left"]),
    "append-right": (["left", "right"], ["right"]),
    "append-own": (["own"], ["own"]),
    "look": (["accounts", "left", "right"], []),
}
BY_KEY = ("transfer", "transfer", "append", "append", "checkout", "look", "get")
BY_QUERY = ("book", "book", "book", "survey")
OPENING = Post(-1, "transfer", ACCOUNTS, dict.fromkeys(ACCOUNTS, 10))


async def set_up(shop, carts):
    for name in ("accounts", "left", "right", "orders", "stock", "carts"):
        await shop.datastores.create(name)
    await shop.datastores.create("own", open_to_persons=True)
    for name, (read, written) in FUNCTIONS.items():
        reads = [
            {"kind": "records", "as": d, "datastore": d, "keys": f"arguments.{d}"} for d in read
        ]
        await register(shop, name, LEDGER, reads=reads, writes=written)
    await approving.set_up_refunds(shop, LEDGER)
    await set_up_news(shop)
    await shop.functions.create(**guests.example("checkout"))
    for sku in SKUS:
        await shop.records.put("stock", sku, {"left": carts // 2})
    puts = [
        {"op": "put", "datastore": "carts", "key": f"k-{n}", "data": {"lines": [line_of(n)]}}
        for n in range(carts)
    ]
    for start in range(0, carts, 250):
        await shop.datastores.batch(puts[start : start + 250])
    await set_up_holds(shop)
    await set_up_bookings(shop, carts)
    await OPENING.send(shop, None)


class Workload:
    def __init__(
        self,
        random,
        doors,
        carts,
        *,
        patience=lambda: math.inf,
        attempts=4,
        kinds=BY_KEY + BY_QUERY,
    ):
        """`doors` are handles, or act like them. A caller gives up after `patience()` seconds."""
        self.random, self.doors, self.carts = random, doors, carts
        self.patience, self.attempts, self.kinds = patience, attempts, kinds
        self.events = [Event(OPENING, -2, -1)]
        self.news = News()
        self.tally = Counter()
        self.keyed = set()
        self.holds = Holds(self)
        self.refunds = approving.Refunds(self)
        self.violations = []  # Those that a caller saw for itself.
        self._ticks, self._ids = itertools.count(), itertools.count(carts)
        self._unused_carts = iter(range(carts))

    async def take_a_turn(self):
        transaction = self._choose()
        event = await self._perform(transaction)
        if getattr(transaction, "has_missed_often", False):
            self.tally["long chain of misses"] += 1
        was_read = isinstance(transaction, Get) and isinstance(event.answer, dict)
        if was_read and transaction.place in LISTS:
            await self._perform(Swap(next(self._ids), transaction.place, transaction.record))

    async def announce(self):
        kind = self.random.choice(["real"] * 6 + ["dry run", "failing"])
        await self._perform(Announce(next(self._ids), kind))

    async def judge(self, shop):
        """Once no server is at work any more."""
        if self.violations:
            raise Violation(self.violations[0])
        final = {
            place: (await Get(0, place).send(shop, None))["entries"] for place in ACCOUNTS + LISTS
        }
        final["news"] = await self.news.judge(shop)
        final["orders"] = await self._orders(shop)
        final |= booked_nights(await _everything(shop.records.list, "bookings"), next(self._ids))
        if "walk" in self.kinds:
            final |= await self.lists_of_the_app(shop)
        check(self.events, final)
        calls = partial(_everything, shop.audit.list, event="function.called")
        self.tally["answered call"] += await self.holds.judge(shop, calls)
        audited = len(await calls())
        counted = len(await _everything(shop.usage.list))
        await self.refunds.judge(shop)
        refunds = len(await _everything(shop.usage.list, name=approving.TOOL))  # In no tally.
        least = 1 + refunds + self.tally["answered call"]
        if not (audited == counted and least <= audited <= least + self.tally[UNKNOWN]):
            raise Violation(f"{audited} calls audited and {counted} counted, of {self.tally}")

    def _choose(self):
        random, id = self.random, next(self._ids)
        kind = random.choice(self.kinds)
        dry_run = random.random() < 0.1
        if kind == "checkout" and (cart := next(self._unused_carts, None)) is not None:
            return Checkout(cart, self.carts // 2)
        if kind == "transfer":
            (source, target), amount = random.sample(ACCOUNTS, 2), random.randint(1, 12)
            return Post(id, kind, [source, target], {source: -amount, target: amount}, dry_run)
        if kind in ("append", "lone append"):
            reads = random.sample(LISTS, random.randint(1, 3) if kind == "append" else 1)
            return Post(id, f"append-{reads[0].split('/')[0]}", reads, {reads[0]: 1}, dry_run)
        if kind == "book":
            first = random.randrange(NIGHTS)
            return Book(id, first, min(NIGHTS, first + random.randint(1, 4)))
        if kind == "survey":
            return Survey(id, is_call=random.random() < 0.5)
        if kind == "walk":
            steps = random.choice([1, 2, 2, 3, 3, LONG_WALK])
            return Walk(id, steps, random.random() < 0.75, is_stubborn=random.random() < 0.4)
        if kind == "claim":
            return Claim(id, random.randrange(QUEUES))
        if kind == "look":
            return Post(id, kind, random.sample(ACCOUNTS + LISTS, 5), {})
        return Get(id, random.choice(ACCOUNTS + LISTS))

    async def _perform(self, transaction):
        """With an idempotency key, all the attempts count as one transaction."""
        key = f"key-{transaction.id}" if self.random.random() < 0.7 else None
        event = Event(transaction, next(self._ticks), answer=REFUSED)
        self.events.append(event)
        for attempt in range(self.attempts if key else 1):
            answer = await self.attempt(transaction, key)
            self.tally[answer if answer in (UNKNOWN, REFUSED) else "answered"] += 1
            if answer not in (UNKNOWN, REFUSED):
                self.tally["answered call"] += _is_call(transaction)
                event.answer, event.ended = answer, next(self._ticks)
                break
            if answer == UNKNOWN:
                event.answer = UNKNOWN
            await trio.sleep(min(0.02 * (attempt + 1), 0.2))
        if key:
            self.keyed.add(transaction.id)
        return event

    async def attempt(self, transaction, key):
        with trio.move_on_after(self.patience()):
            try:
                return await transaction.send(self.random.choice(self.doors), key)
            except GreenroomError as error:
                if error.code in ("unavailable", "overloaded"):
                    return REFUSED
                if error.code != "outcome_unknown":
                    raise
        return UNKNOWN

    async def lists_of_the_app(self, shop):
        final = {place: [] for place in TRAIL}
        for name in sorted({place.split("/")[0] for place in TRAIL}):
            for record in await _everything(shop.records.list, name):
                final[f"{name}/{record.key}"] = record.data["entries"]
        return final | queues_of(await _everything(shop.records.list, "tickets"))

    async def _orders(self, shop):
        by_key = {order.key: order.data for order in await _everything(shop.records.list, "orders")}
        if set(by_key) != {f"O-{n + 1}" for n in range(len(by_key))}:
            raise Violation(f"The order numbers have a gap: {sorted(by_key)}")
        orders = []
        for order in (by_key[f"O-{n + 1}"] for n in range(len(by_key))):
            (line,) = order["lines"]
            orders.append([order["total_cents"] // line["quantity"], line["sku"], line["quantity"]])
        for sku in SKUS:
            left = (await shop.records.get("stock", sku)).data["left"]
            if left + sold(orders, sku) != self.carts // 2:
                raise Violation(f"{left} of {sku} are left after the orders {orders}")
        kept = [int(cart.key[2:]) for cart in await _everything(shop.records.list, "carts")]
        if sorted(kept + [cart for cart, _, _ in orders]) != list(range(self.carts)):
            raise Violation(f"The carts {kept} are left after the orders {orders}")
        return orders


def _is_call(transaction):
    return (
        transaction.is_call if type(transaction) is Survey else type(transaction) not in (Get, Swap)
    )


async def _everything(list_page, *arguments, **filters):
    items, cursor = [], None
    while True:
        page = await list_page(*arguments, **filters, limit=200, cursor=cursor)
        items += page.data
        if not (cursor := page.next_cursor):
            return items
