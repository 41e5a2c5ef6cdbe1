from greenroom import Call


def run(call: Call) -> dict[str, int]:
    """Returns the result. What you `print` shows in `greenroom run`."""
    subtotal = sum(line["unit_cents"] * line["quantity"] for line in call.arguments["lines"])
    percent = call.arguments.get("discount_percent", 0)
    discount = (subtotal * percent + 50) // 100  # Half a cent rounds up.
    return {"discount_cents": discount, "total_cents": subtotal - discount}
