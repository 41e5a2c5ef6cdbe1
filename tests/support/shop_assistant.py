"""An agent with a cart and a checkout, whose model handles no price and no person's id."""

import greenroom
from tests.support.guests import ADD_TO_CART, EXAMPLES

PRICES = {"MUG": 850, "TEAPOT": 2400}
INSTRUCTIONS = (
    f"You work in a shop that sells {' and '.join(PRICES)}. Add what the customer asks for to "
    "their cart, and place the order when they say so. Remember lasting preferences."
)


async def set_up(shop):
    for name in ("products", "stock", "carts", "orders"):
        await shop.datastores.create(name)
    for sku, price_cents in PRICES.items():
        await shop.records.put("products", sku, {"price_cents": price_cents})
        await shop.records.put("stock", sku, {"left": 5})

    await shop.functions.create(**greenroom.read_manifest(ADD_TO_CART))

    # The usual checkout, but the server says whose cart it is: the model has nothing to fill in.
    checkout = greenroom.read_manifest(EXAMPLES / "checkout")
    checkout["description"] = "Place the order for the customer's cart."
    checkout["parameters"] = {"type": "object", "additionalProperties": False}
    checkout["reads"][0]["key"] = "context.subject"
    await shop.functions.create(**checkout, context=["subject"], runs_as="backend")

    await shop.agents.create(
        "assistant",
        instructions=INSTRUCTIONS,
        tools=[
            {"type": "tool", "name": "function__add_to_cart", "alias": "add_to_cart"},
            {"type": "tool", "name": "function__checkout", "alias": "place_order"},
            {"type": "tool", "name": "memory__*"},
        ],
    )
