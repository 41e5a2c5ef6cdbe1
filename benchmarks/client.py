"""A call through the client, against the same call by bare httpx: make client-speed

One caller makes one call after another to a server on SQLite. Bare httpx sends no idempotency key,
so what it costs the server to keep the client's is counted against the client. On a busy
machine waiting hides such costs, so the processor time of both sides is compared too.
"""

import argparse
import time
from collections import Counter
from functools import partial

import httpx
import trio
from rig import fresh_database, medians, processor_seconds, server_process, show_ratio

import greenroom
from tests.support import guests
from tests.support.checkouts import register, register_tally

WORK = {"tally": "A call that writes", "look": "A call that only reads"}
READ = {"kind": "record", "as": "first", "datastore": "tally", "key": "'N-1'"}


async def furnish(database):
    async with greenroom.open_runtime(database, embedding_model="none") as runtime:
        key = (await runtime.init()).api_key
        shop = await runtime.authenticate(key)
        await register_tally(shop)
        module = guests.answering({"result": {}, "operations": []})
        await register(shop, "look", module, reads=[READ])
    return key


async def compare(server, key, function, options):
    url, spent = server.url, Counter()
    name, arguments = f"function__{function}", {"cart": "k-1"}
    path, body = f"/tools/{name}/call", {"arguments": arguments}
    bare = {"base_url": url, "headers": {"authorization": f"Bearer {key}"}}

    async def bare_blocking():
        return blocking.post(path, json=body).json()["result"]  # noqa: ASYNC212

    async def client_blocking():
        return shop.call(name, arguments).result

    async def bare_awaited():
        return (await awaited.post(path, json=body)).json()["result"]

    async def client_awaited():
        return (await async_shop.call(name, arguments)).result

    def processor_time():
        return time.process_time() + processor_seconds(server.process.pid)

    async def rate(call):
        before, started = processor_time(), time.perf_counter()
        for _ in range(options.calls):
            assert await call() == {}
        seconds = time.perf_counter() - started
        spent[call] += processor_time() - before
        return options.calls / seconds

    with httpx.Client(**bare) as blocking, greenroom.connect(url, key) as shop:
        async with (
            httpx.AsyncClient(**bare) as awaited,
            greenroom.connect_async(url, key) as async_shop,
        ):
            calls = {
                "httpx.Client": bare_blocking,
                "connect": client_blocking,
                "httpx.AsyncClient": bare_awaited,
                "connect_async": client_awaited,
            }
            for call in calls.values():
                await call()
            entrants = {title: partial(rate, call) for title, call in calls.items()}
            rates = await medians(options.rounds, entrants)
    show_ratio("connect against httpx", rates[1] / rates[0], 0.8)
    show_ratio("the same by processor time", spent[bare_blocking] / spent[client_blocking], 0.8)
    show_ratio("connect_async against httpx", rates[3] / rates[2], 0.8)
    show_ratio("the same by processor time", spent[bare_awaited] / spent[client_awaited], 0.8)


async def main(options):
    with fresh_database(None) as database:
        key = await furnish(database)
        async with server_process(database, "--embedding-model", "none") as server:
            for function, title in WORK.items():
                print(title)
                await compare(server, key, function, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=25, help="in each round")
    trio.run(main, parser.parse_args())
