"""A shop with one product, and ways of sending many calls at it."""

from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import httpx
import trio

from greenroom import GreenroomError
from greenroom.cli.loadtest.wire import Wire
from tests.support import guests

ANY = {"description": "For a test.", "parameters": {"type": "object"}}


async def register(shop, name, module, **fields):
    return await shop.functions.create(name=name, module=module, **ANY, **fields)


async def register_tally(shop, name="tally"):
    """Each call of it takes the next number, as the key of a new record in `name`."""
    await shop.datastores.create(name)
    operations = [
        {"op": "counter", "datastore": name, "counter": "n"},
        {"op": "put", "datastore": name, "key_from": {"operation": 0, "prefix": "N-"}, "data": {}},
    ]
    module = guests.answering({"result": {}, "operations": operations})
    await register(shop, name, module, writes=[name])


async def stock_shop(shop, *, carts, mugs):
    for name in ("orders", "stock", "carts"):
        await shop.datastores.create(name)
    await shop.functions.create(**guests.example("checkout"))
    await shop.records.put("stock", "MUG", {"left": mugs})
    cart = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
    puts = [
        {"op": "put", "datastore": "carts", "key": f"k-{n}", "data": cart} for n in range(carts)
    ]
    for start in range(0, carts, 250):
        await shop.datastores.batch(puts[start : start + 250])


async def keys_in(shop, datastore):
    keys, cursor = [], None
    while True:
        page = await shop.records.list(datastore, limit=200, cursor=cursor)
        keys += [record.key for record in page.data]
        if not (cursor := page.next_cursor):
            return keys


async def together(*awaitables):
    """The results in order, with a `GreenroomError` in the place of each that raised one."""
    results = [None] * len(awaitables)

    async def keep(index, awaitable):
        try:
            results[index] = await awaitable
        except GreenroomError as error:
            results[index] = error

    async with trio.open_nursery() as nursery:
        for each in enumerate(awaitables):
            nursery.start_soon(keep, *each)
    return results


async def until(condition):
    with trio.fail_after(20):
        while not condition():
            await trio.sleep(0.005)


def embedded(shop, function):
    """A caller: it takes arguments, and gives the answer's error code and text."""

    async def call(arguments):
        answer = await shop.call(f"function__{function}", arguments)
        return answer.error_code, answer.text

    return call


@asynccontextmanager
async def remote(key, *targets):
    """A caller with a connection of its own for each pair of a server's URL and a function."""

    def through(wire):
        async def call(arguments):
            answer = await wire.post({"arguments": arguments})
            return answer["error_code"], answer["text"]

        return call

    async with AsyncExitStack() as stack:
        urls = [httpx.URL(f"{url}/tools/function__{name}/call") for url, name in targets]
        wires = [aclosing(Wire(url, f"Bearer {key}")) for url in urls]
        yield [through(await stack.enter_async_context(wire)) for wire in wires]
