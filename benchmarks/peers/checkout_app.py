"""The checkout of examples/checkout-python as an app, with the same data and the same writes."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, MinLen

from greenroom.app import App, ReadTx, Refuse, Tx

app = App(journal_days=0)  # As its peer has it.


@dataclass
class Line:
    sku: str
    quantity: Annotated[int, Ge(1)]
    price_cents: Annotated[int, Ge(0)]


@dataclass
class Cart:
    lines: Annotated[list[Line], MinLen(1)]


@dataclass
class Stock:
    left: Annotated[int, Ge(0)]


@dataclass
class Ordered:
    sku: str
    quantity: int


@dataclass
class Order:
    lines: list[Ordered]
    total_cents: int


@dataclass
class Placed:
    placed: bool
    total_cents: int


@dataclass
class Link:
    next: str | None


carts = app.datastore("carts", Cart)
stock = app.datastore("stock", Stock)
orders = app.datastore("orders", Order)
links = app.datastore("links", Link)


@app.mutation()
def checkout(tx: Tx, cart: str) -> Placed:
    """Place the order for a cart."""
    if (found := tx.get(carts, cart)) is None:
        raise Refuse("no_cart", "There is no such cart.")
    wanted: dict[str, int] = {}
    for line in found.lines:
        wanted[line.sku] = wanted.get(line.sku, 0) + line.quantity
    for (sku, quantity), item in zip(wanted.items(), tx.get_many(stock, wanted), strict=True):
        if item is None or item.left < quantity:
            raise Refuse("sold_out", f"Too few of {sku} are left.")
        tx.put(stock, sku, Stock(item.left - quantity))
    total = sum(line.price_cents * line.quantity for line in found.lines)
    ordered = [Ordered(sku, quantity) for sku, quantity in wanted.items()]
    tx.insert(orders, f"O-{tx.next_number(orders)}", Order(ordered, total))
    tx.delete(carts, cart)
    return Placed(True, total)


@app.query()
def follow(tx: ReadTx, key: str | None) -> int:
    """Count the links from this one on. Each key is known only once the link before it is read."""
    count = 0
    while key and (link := tx.get(links, key)):
        key, count = link.next, count + 1
    return count
