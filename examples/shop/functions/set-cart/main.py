MOST_LINES = 50


def run(call):
    customer, cart = call.context["subject"], call.reads["cart"]
    sku, quantity = call.arguments["sku"], call.arguments["quantity"]
    if customer is None:
        return {"refused": "Only a customer has a cart."}
    if quantity and call.reads["product"] is None:
        return {"refused": "There is no such product."}

    lines = [line for line in (cart["data"]["lines"] if cart else []) if line["sku"] != sku]
    if quantity:
        lines.append({"sku": sku, "quantity": quantity})
    if len(lines) > MOST_LINES:
        return {"refused": "The cart is full."}
    call.put("carts", customer, {"lines": lines})
    return {"lines": lines}
