"""A shop assistant that a visitor cannot talk into anything.

    python examples/shop_assistant.py http://127.0.0.1:8080/v1 [MODEL]

Type a line at a time; GREENROOM_MODEL_KEY holds the model's key, if it needs one. The model never
handles a price, a cart's key or a person's id. It picks a product and says when to order, and two
functions do the rest, as the backend, for the one person whom the conversation is for.
"""

import os
import sys
import tempfile
from pathlib import Path

import trio

import greenroom

HERE = Path(__file__).parent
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

    await shop.functions.create(**greenroom.read_manifest(HERE / "add-to-cart"))

    # The usual checkout, but the server says whose cart it is: the model has nothing to fill in.
    checkout = greenroom.read_manifest(HERE / "checkout")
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


async def main(model_url, model=None):
    settings = {
        "model_url": model_url,
        "model": model,
        "model_key": os.getenv("GREENROOM_MODEL_KEY"),
    }
    with tempfile.TemporaryDirectory() as folder:
        async with greenroom.open_runtime(f"sqlite:///{folder}/shop.db", **settings) as runtime:
            shop = await runtime.workspace("default")
            await set_up(shop)
            messages = []
            async for line in trio.wrap_file(sys.stdin):
                messages.append({"role": "user", "content": line.strip()})
                turn = await shop.chat.complete(
                    model="agent:assistant", subject="visitor-1", messages=messages
                )
                for run in turn["tool_runs"]:
                    print(f"  [{run['name']}: {run['text']}]")
                messages.append(turn["choices"][0]["message"])
                print(messages[-1]["content"])


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    trio.run(main, *sys.argv[1:])
