"""A small shop. `greenroom dev` serves it, and `greenroom deploy` puts it on a server."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from annotated_types import Ge

from greenroom.app import App, ReadTx, Refuse, Tx

app = App()


@dataclass
class Product:
    name: str
    price: Decimal
    left: Annotated[int, Ge(0)]


@dataclass
class Order:
    number: int
    customer: str
    sku: str
    quantity: int
    total: Decimal
    placed_at: datetime


products = app.datastore("products", Product)
orders = app.datastore("orders", Order, indexes=[["customer", "number"]])


@app.mutation(callers=["persons"])
def buy(tx: Tx, sku: str, quantity: Annotated[int, Ge(1)] = 1) -> Order:
    """Order a product for the customer."""
    product = tx.get(products, sku)
    if product is None:
        raise Refuse("no_such_product", "There is no such product.")
    if product.left < quantity:
        raise Refuse("sold_out", f"Only {product.left} left.")
    product.left -= quantity
    tx.put(products, sku, product)
    total = product.price * quantity
    order = Order(tx.next_number(orders), tx.person, sku, quantity, total, tx.now)
    tx.insert(orders, f"O-{order.number}", order)
    return order


@app.query(callers=["persons"])
def my_orders(tx: ReadTx) -> list[Order]:
    """The customer's last ten orders."""
    mine = orders.where(lambda order: order.customer == tx.person)
    latest = mine.order_by(lambda order: order.number, descending=True)
    return [record.data for record in tx.find(latest, limit=10)]


@app.mutation()  # Without `callers`, only your own backend may call it.
def set_product(tx: Tx, sku: str, product: Product) -> None:
    """Add a product, or replace it."""
    tx.put(products, sku, product)
