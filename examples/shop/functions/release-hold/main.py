def run(call):
    order = call.reads["order"]
    if order is None or order["data"]["state"] != "held":
        return {"released": False}
    for line, stock in zip(order["data"]["lines"], call.reads["stock"], strict=True):
        left = stock["data"]["left"] if stock else 0
        call.put("stock", line["sku"], {"left": left + line["quantity"]})
    call.put("orders", order["key"], order["data"] | {"state": "expired"})
    call.emit("orders", "order.expired", {"order": order["key"]})
    return {"released": True}
