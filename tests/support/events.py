"""A shop whose function emits events, and a way to wait for what follows from them."""

import json

import trio

from greenroom.actors.housekeeping import SweepTuning
from tests.support.functions import register, relay

SWEEPING = SweepTuning(seconds=0.02, rows=2)


def emit(type="order.placed", datastore="orders", **data):
    return {"op": "emit", "datastore": datastore, "type": type, "data": data}


async def furnish(shop):
    for name in ("orders", "stock"):
        await shop.datastores.create(name)
    await register(shop, "relay", relay(), writes=["orders", "stock"])


def values(call):
    assert call.error_code is None, call.text
    return [operation["value"] for operation in json.loads(call.text)["operations"]]


async def eventually(ask, expected):
    with trio.move_on_after(20):
        while (found := await ask()) != expected:
            await trio.sleep(0.02)
    assert found == expected
