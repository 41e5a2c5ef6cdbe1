"""The runtime inside a plain trio program: five buyers race for one seat.

python examples/embedding/embedded.py
"""

import tempfile
from pathlib import Path

import trio
from app import buy

import greenroom

FILES = {"app.py": Path(__file__).with_name("app.py").read_text(encoding="utf-8")}


async def visit(shop, buyer):
    try:
        print(f"{buyer} has ticket {await shop.run(buy.bind('A1', buyer))}.")
    except greenroom.Refuse as refusal:
        print(refusal.message)


async def main(database):
    async with greenroom.open_runtime(database) as runtime:
        shop = await runtime.workspace("default")
        await shop.deployments.apply(app={"language": "python", "entry": "app.py", "files": FILES})
        async with trio.open_nursery() as buyers:
            for number in range(5):
                buyers.start_soon(visit, shop, f"buyer-{number}")


with tempfile.TemporaryDirectory() as folder:
    trio.run(main, f"sqlite:///{folder}/shop.db")
