"""Greenroom under /greenroom in a Quart-Trio app, whose own route calls a function directly.

python examples/embedding/mounted.py [HOST:PORT]
"""

import sys
import tempfile
from pathlib import Path

import trio
from app import buy
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from quart_trio import QuartTrio

import greenroom
from greenroom.http import create_app, listen, serve

FILES = {"app.py": Path(__file__).with_name("app.py").read_text(encoding="utf-8")}


def storefront(shop):
    app = QuartTrio(__name__)

    @app.post("/seats/<seat>")
    async def sell(seat):
        try:
            return {"ticket": await shop.run(buy.bind(seat, "a visitor"))}
        except greenroom.Refuse as refusal:
            return {"error": refusal.message}, 409

    return app


async def main(database, bind="127.0.0.1:8000"):
    async with greenroom.open_runtime(database) as runtime:
        keys, shop = await runtime.init(), await runtime.workspace("default")
        await shop.deployments.apply(app={"language": "python", "entry": "app.py", "files": FILES})
        app = TrioDispatcherMiddleware({"/greenroom": create_app(runtime), "/": storefront(shop)})
        with listen(bind) as listening:
            host, port = listening.getsockname()[:2]
            print(f"Try curl -X POST http://{host}:{port}/seats/A1")
            print(
                f"Log in at /greenroom/dashboard as {keys.email} with {keys.password}", flush=True
            )
            await serve(app, listening, stop=trio.Event())


with tempfile.TemporaryDirectory() as folder:
    trio.run(main, f"sqlite:///{folder}/shop.db", *sys.argv[1:])
