"""A shop: a catalogue, carts, a checkout that never oversells, payments and refunds."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

from annotated_types import Ge, Le, MaxLen

from greenroom.app import App, ReadTx, Refuse, Tx, words

HOLD = timedelta(minutes=15)
MOST_LINES = 50

app = App()

OrderKey = Annotated[str, "Such as O-17."]


@dataclass
class Product:
    name: str
    price: Annotated[Decimal, Ge(0)]


@dataclass
class Stock:
    left: Annotated[int, Ge(0)]


@dataclass
class Cart:
    quantities: dict[str, int]  # By SKU.


@dataclass
class Line:
    sku: str
    quantity: int
    price: Decimal


@dataclass
class Order:
    key: str
    number: int
    customer: str
    lines: list[Line]
    total: Decimal
    state: Literal["held", "paid", "expired", "refunded"] = "held"


products = app.datastore("products", Product, words=["name"])
stock = app.datastore("stock", Stock)
carts = app.datastore("carts", Cart)  # One for each visitor, under their id.
orders = app.datastore("orders", Order, indexes=[["customer", "number"]])


@dataclass
class Offer:
    sku: str
    name: str
    price: Decimal
    left: int


@dataclass
class Found:
    products: list[Offer]
    more: str | None


@app.query(callers=["backend", "persons"])
def search(
    tx: ReadTx,
    text: Annotated[str, MaxLen(200)] = "",
    cursor: Annotated[str | None, "The last answer's `more`."] = None,
) -> Found:
    """Find products by words of their names, with price and stock. Prices are in euros."""
    matching = products.where(lambda p: words(p.name, text)) if text else products
    page = tx.page(matching, limit=20, cursor=cursor)
    levels = tx.get_many(stock, [record.key for record in page.records])
    offers = [
        Offer(record.key, record.data.name, record.data.price, level.left if level else 0)
        for record, level in zip(page.records, levels, strict=True)
    ]
    return Found(offers, page.next_cursor)


@app.mutation(callers=["persons"])
def set_cart(tx: Tx, sku: str, quantity: Annotated[int, Ge(0), Le(99)]) -> Cart:
    """Set how many of a product are in the customer's cart. 0 takes it out."""
    cart = tx.get(carts, tx.person) or Cart({})
    if quantity == 0:
        cart.quantities.pop(sku, None)
    elif tx.get(products, sku) is None:
        raise Refuse("no_such_product", "There is no such product.")
    else:
        cart.quantities[sku] = quantity
    if len(cart.quantities) > MOST_LINES:
        raise Refuse("cart_full", "The cart is full.")
    tx.put(carts, tx.person, cart)
    return cart


@app.mutation(callers=["persons"])
def checkout(tx: Tx) -> Order:
    """Order the customer's cart. Its goods are held for 15 minutes, until it is paid."""
    cart = tx.get(carts, tx.person)
    if cart is None or not cart.quantities:
        raise Refuse("cart_empty", "The cart is empty.")
    lines = []
    for sku, quantity in cart.quantities.items():
        product, level = tx.get(products, sku), tx.get(stock, sku)
        if product is None or level is None or level.left < quantity:
            raise Refuse("sold_out", f"Too few of {sku} are left.")  # Earlier puts are undone.
        tx.put(stock, sku, Stock(level.left - quantity))
        lines.append(Line(sku, quantity, product.price))

    number = tx.next_number(orders)
    total = sum((line.price * line.quantity for line in lines), Decimal(0))
    order = Order(f"O-{number}", number, tx.person, lines, total)
    tx.insert(orders, order.key, order)
    tx.delete(carts, tx.person)
    tx.schedule(release_hold.bind(order.key), after=HOLD, key=order.key)
    return order


@app.mutation(internal=True)
def release_hold(tx: Tx, key: OrderKey) -> None:
    """Put the goods of an unpaid order back on sale."""
    order = tx.get(orders, key)
    if order is None or order.state != "held":
        return
    for line in order.lines:
        level = tx.get(stock, line.sku) or Stock(0)
        tx.put(stock, line.sku, Stock(level.left + line.quantity))
    order.state = "expired"
    tx.put(orders, key, order)
    tx.emit(orders, "order.expired", {"order": key})


@app.mutation(internal=True)  # For the shop's own backend, and no visitor or model.
def pay(tx: Tx, key: OrderKey) -> None:
    """Record that an order was paid. If this is refused, give the money back."""
    order = tx.get(orders, key)
    if order is None or order.state == "expired":
        raise Refuse("not_held", "There is no such order, or its hold has expired.")
    if order.state == "held":  # A payment provider may tell us twice.
        order.state = "paid"
        tx.put(orders, key, order)
        tx.unschedule(release_hold, key)
        tx.emit(orders, "order.paid", {"order": key})


@app.query(callers=["persons"])
def my_orders(tx: ReadTx) -> list[Order]:
    """The customer's last ten orders, newest first."""
    mine = orders.where(lambda o: o.customer == tx.person)
    latest = mine.order_by(lambda o: o.number, descending=True)
    return [record.data for record in tx.find(latest, limit=10)]


@app.mutation(callers=["persons"])
def refund(tx: Tx, key: OrderKey) -> Order:
    """Refund one of the customer's paid orders. Over 20 euros, the owner must agree first."""
    order = tx.get(orders, key)
    if order is None or order.customer != tx.person:
        raise Refuse("no_such_order", "There is no such order.")
    if order.state != "paid":
        raise Refuse("not_paid", f"The order is {order.state}.")
    if order.total > 20:
        tx.require_approval({"order": key, "customer": tx.person, "euros": order.total})
    order.state = "refunded"
    tx.put(orders, key, order)
    tx.emit(orders, "order.refunded", {"order": key, "euros": order.total})
    return order
