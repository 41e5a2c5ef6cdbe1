HOLD_MS = 15 * 60 * 1000


def run(call):
    cart = call.reads["cart"]
    if cart is None or not cart["data"]["lines"]:
        return {"refused": "The cart is empty."}
    rows = list(
        zip(cart["data"]["lines"], call.reads["products"], call.reads["stock"], strict=True)
    )
    for line, product, stock in rows:
        if product is None or stock is None or stock["data"]["left"] < line["quantity"]:
            return {"refused": f"Too few of {line['sku']} are left."}

    lines = []
    for line, product, stock in rows:
        call.put("stock", line["sku"], {"left": stock["data"]["left"] - line["quantity"]})
        lines.append(line | {"price_cents": product["data"]["price_cents"]})
    total = sum(line["quantity"] * line["price_cents"] for line in lines)
    number = call.counter("orders", "orders")
    key = f"O-{number}"
    order = {"number": number, "customer": call.context["subject"], "state": "held", "lines": lines}
    call.put("orders", key, order | {"total_cents": total}, if_absent=True)
    call.delete("carts", cart["key"])
    call.schedule("orders", key, "release-hold", {"order": key}, after_ms=HOLD_MS)
    return {"order": key, "total_cents": total}
