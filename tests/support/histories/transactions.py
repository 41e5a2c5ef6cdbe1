"""The kinds of transaction: how each is sent, and what it would do if it ran alone."""

import json
from dataclasses import dataclass

from greenroom import GreenroomError

ACCOUNTS = [f"accounts/{name}" for name in "abc"]
LISTS = [f"{side}/{name}" for side in ("left", "right") for name in "xy"]
SKUS = ["MUG", "TEAPOT"]


def last_id(entries):
    return entries[-1][0] if entries else None


def sold(orders, sku):
    return sum(quantity for _, each, quantity in orders if each == sku)


def line_of(cart):
    """Its price tells which cart an order came from."""
    return {"sku": SKUS[cart % 2], "quantity": 1 + cart % 3, "price_cents": cart}


async def call_result(door, function, arguments, **options):
    call = await door.call(f"function__{function}", arguments, **options)
    assert call.error_code is None, call.text  # Not even `conflict`: none sets a condition.
    return json.loads(call.text)


@dataclass
class Post:
    """A bank transfer, an append to one list after reading others, or only a look."""

    id: int
    function: str
    reads: list[str]
    amounts: dict[str, int]
    dry_run: bool = False

    def apply(self, read):
        seen = {place: last_id(read(place)) for place in self.reads}
        posted = bool(self.amounts) and all(
            sum(amount for _, amount in read(place)) + change >= 0
            for place, change in self.amounts.items()
        )
        entries = {place: [self.id, change] for place, change in self.amounts.items()}
        return {"seen": seen, "posted": posted}, entries if posted and not self.dry_run else {}

    async def send(self, door, key):
        posts = [[*place.split("/"), amount] for place, amount in self.amounts.items()]
        arguments = {"id": self.id, "post": posts}
        for datastore, name in (place.split("/") for place in self.reads):
            arguments.setdefault(datastore, []).append(name)
        options = {"idempotency_key": key, "dry_run": self.dry_run}
        return (await call_result(door, self.function, arguments, **options))["result"]


@dataclass
class Checkout:
    id: int  # Also the number of its cart.
    stock: int  # Of each product, at the start.

    def apply(self, read):
        orders, (sku, quantity, _) = read("orders"), line_of(self.id).values()
        if sold(orders, sku) + quantity > self.stock:
            return "sold_out", {}
        return f"O-{len(orders) + 1}", {"orders": [self.id, sku, quantity]}

    async def send(self, door, key):
        answer = await call_result(door, "checkout", {"cart": f"k-{self.id}"}, idempotency_key=key)
        return answer["result"].get("reason") or answer["operations"][1]["key"]


@dataclass
class Get:
    id: int
    place: str
    record = None

    def apply(self, read):
        return {"entries": read(self.place)}, {}

    async def send(self, door, key):
        self.record = await door.records.get(*self.place.split("/"))
        return self.record.data if self.record else {"entries": []}


@dataclass
class Swap:
    """A direct append, on condition that the record is as a `Get` saw it."""

    id: int
    place: str
    record: object

    @property
    def entries(self):
        return self.record.data["entries"] if self.record else []

    def apply(self, read):
        fits = read(self.place) == self.entries
        return fits, {self.place: [self.id, 1]} if fits else {}

    async def send(self, door, key):
        condition = {"if_match": self.record.etag} if self.record else {"if_absent": True}
        datastore, name = self.place.split("/")
        data = {"entries": [*self.entries, [self.id, 1]]}
        put = {"op": "put", "datastore": datastore, "key": name, "data": data, **condition}
        try:
            await door.datastores.batch([put], idempotency_key=key)
        except GreenroomError as error:
            if error.code != "conflict":
                raise
            return False
        return True
