from typing import Any

from greenroom import Call


def run(call: Call) -> dict[str, Any]:
    """Returns the result. What you `print` shows in `greenroom dev`."""
    sku, quantity = call.arguments["sku"], call.arguments["quantity"]
    product, stock = call.reads["product"], call.reads["stock"]
    if product is None:
        return {"placed": False, "reason": "no_such_product"}
    left = (stock["data"]["left"] if stock else 0) - quantity
    if left < 0:
        return {"placed": False, "reason": "sold_out"}

    order = f"O-{call.counter('orders', 'orders')}"
    total_cents = product["data"]["price_cents"] * quantity
    call.put("stock", sku, {"left": left})
    call.put("orders", order, {"sku": sku, "quantity": quantity, "total_cents": total_cents})
    print(f"{sku}: {left} left")
    return {"placed": True, "order": order, "total_cents": total_cents}
