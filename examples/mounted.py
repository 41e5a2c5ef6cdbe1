"""Greenroom under /greenroom in a Quart-Trio app, whose own route calls a function directly.

python examples/mounted.py [HOST:PORT]
"""

import sys
import tempfile
from pathlib import Path

import trio
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from quart_trio import QuartTrio

import greenroom
from greenroom.http import create_app, listen, serve

TIER_PRICE = greenroom.read_manifest(Path(__file__).with_name("tier-price"))


def storefront(shop):
    app = QuartTrio(__name__)

    @app.get("/price/<int:quantity>")
    async def price(quantity):
        call = await shop.call("function__tier-price", {"quantity": quantity})
        return ({"error": call.text}, 400) if call.error_code else call.result

    return app


async def main(database, bind="127.0.0.1:8000"):
    async with greenroom.open_runtime(database) as runtime:
        keys, shop = await runtime.init(), await runtime.workspace("default")
        await shop.functions.create(**TIER_PRICE)
        app = TrioDispatcherMiddleware({"/greenroom": create_app(runtime), "/": storefront(shop)})
        with listen(bind) as listening:
            host, port = listening.getsockname()[:2]
            print(f"Try http://{host}:{port}/price/12")
            print(
                f"Log in at /greenroom/dashboard as {keys.email} with {keys.password}", flush=True
            )
            await serve(app, listening, stop=trio.Event())


with tempfile.TemporaryDirectory() as folder:
    trio.run(main, f"sqlite:///{folder}/shop.db", *sys.argv[1:])
