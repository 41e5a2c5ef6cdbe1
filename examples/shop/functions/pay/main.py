def run(call):
    order = call.reads["order"]
    if order is None or order["data"]["state"] == "expired":
        return {"refused": "There is no such order, or its hold has expired."}
    key = order["key"]
    if order["data"]["state"] == "held":  # A payment provider may tell us twice.
        call.put("orders", key, order["data"] | {"state": "paid"})
        call.unschedule("orders", key)
        call.emit("orders", "order.paid", {"order": key})
    return {"paid": key}
