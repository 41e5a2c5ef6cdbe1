def run(call):
    order = call.reads["order"]
    if order is None or order["data"]["customer"] != call.context["subject"]:
        return {"refused": "There is no such order."}
    if order["data"]["state"] != "paid":
        return {"refused": f"The order is {order['data']['state']}."}
    refund = {"order": order["key"], "refund_cents": order["data"]["total_cents"]}
    call.put("orders", order["key"], order["data"] | {"state": "refunded"})
    call.emit("orders", "order.refunded", refund)
    return refund
