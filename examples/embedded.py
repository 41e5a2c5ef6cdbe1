"""The runtime inside a plain trio program: five buyers race for three mugs.

python examples/embedded.py
"""

import tempfile
from pathlib import Path

import trio

import greenroom

CHECKOUT = greenroom.read_manifest(Path(__file__).with_name("checkout"))
ONE_MUG = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}


async def buy(shop, cart):
    await shop.records.put("carts", cart, ONE_MUG)
    call = await shop.call("function__checkout", {"cart": cart}, idempotency_key=cart)
    print(cart, call.result)


async def main(database):
    async with greenroom.open_runtime(database) as runtime:
        shop = await runtime.workspace("default")
        for name in ("carts", "stock", "orders"):
            await shop.datastores.create(name)
        await shop.functions.create(**CHECKOUT)
        await shop.records.put("stock", "MUG", {"left": 3})

        async with trio.open_nursery() as buyers:
            for number in range(5):
                buyers.start_soon(buy, shop, f"k-{number}")

        print("Orders:", *(order.key for order in (await shop.records.list("orders")).data))
        print("Stock:", (await shop.records.get("stock", "MUG")).data)


with tempfile.TemporaryDirectory() as folder:
    trio.run(main, f"sqlite:///{folder}/shop.db")
