"""Turns a cart into an order: takes the stock, numbers the order and empties the cart.

There is no locking or retrying here. The function sees the records that `function.toml` declares
and says what should change; Greenroom commits that only if those records still stand.
"""

from typing import Any

from greenroom import Call


def run(call: Call) -> dict[str, Any]:
    """A refusal is an ordinary result, which the model can explain to the buyer."""
    cart = call.reads["cart"]
    lines = cart and cart["data"].get("lines")
    if not (lines and isinstance(lines, list)):
        return {"placed": False, "reason": "no_cart"}
    if not all(map(is_line, lines)):
        return {"placed": False, "reason": "invalid_cart"}

    # One quantity for each SKU, since a call may write a key only once.
    wanted: dict[str, int] = {}
    total_cents = 0
    for line in lines:
        wanted[line["sku"]] = wanted.get(line["sku"], 0) + line["quantity"]
        total_cents += line["price_cents"] * line["quantity"]
    if not all(map(is_count, [total_cents, *wanted.values()])):
        return {"placed": False, "reason": "invalid_cart"}

    # Before any write is added, since those are committed with a refusal too.
    stock = {record["key"]: record["data"] for record in call.reads["stock"] if record}
    for sku, quantity in wanted.items():
        left = stock.get(sku, {}).get("left")
        if not is_count(left) or left < quantity:
            return {"placed": False, "reason": "sold_out", "sku": sku}

    number = call.counter("orders", "orders")
    ordered = [{"sku": sku, "quantity": quantity} for sku, quantity in wanted.items()]
    order = {"lines": ordered, "total_cents": total_cents}
    call.put("orders", f"O-{number}", order, if_absent=True)
    for sku, quantity in wanted.items():
        call.put("stock", sku, stock[sku] | {"left": stock[sku]["left"] - quantity})
    call.delete("carts", cart["key"])
    return {"placed": True, "total_cents": total_cents}


def is_line(line: Any) -> bool:
    return (
        isinstance(line, dict)
        and isinstance(line.get("sku"), str)
        and is_count(line.get("price_cents"))
        and is_count(line.get("quantity"))
        and line["quantity"] > 0
    )


def is_count(value: Any) -> bool:
    """A whole number that fits 64 bits, so that any program can read the order."""
    return type(value) is int and 0 <= value < 2**64
