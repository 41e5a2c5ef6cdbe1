"""What a client is made of, and how one is opened."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from textwrap import dedent

import pytest
import trio
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware

import greenroom
from greenroom import GreenroomError, Handle
from greenroom.http.server import url_of
from tests.client import generator  # noqa: TID251 (This program is itself under test.)
from tests.support.checkouts import keys_in, register_tally
from tests.support.commands import command
from tests.support.servers import serving_app

UNUSED = "http://127.0.0.1:8400"  # Nothing is sent to it.


def test_the_table_of_methods_is_that_of_the_routes():
    assert generator.TARGET.read_text() == generator.generated(), "Run `make client`."


@pytest.mark.parametrize("connect", ["connect", "connect_async"])
def test_no_method_of_the_handle_is_missing(connect):
    client = getattr(greenroom, connect)(UNUSED, "key")
    wanted = [(client, name) for name in generator.public(Handle) if name not in generator.parts()]
    for name, service in generator.parts().items():
        wanted += [(getattr(client, name), method) for method in generator.public(service)]
    assert len(wanted) > 100
    assert [name for part, name in wanted if not callable(getattr(part, name, None))] == []


def test_whatever_a_key_can_ask_by_a_route_is_not_refused_by_the_client():
    assert generator.EMBEDDED_ONLY & generator.ROUTES.keys() == {"Export.authorize"}


async def test_it_loads_neither_the_sandbox_nor_a_driver(url, keys, inside):
    await register_tally(inside)
    program = """
        import asyncio, sys, greenroom

        async def main():
            async with greenroom.connect_async() as shop:
                print((await shop.call("function__tally")).status)

        asyncio.run(main())
        with greenroom.connect() as shop:
            print(shop.for_person("ann").whoami().role)
        print(*sys.modules)
    """
    variables = [f"GREENROOM_URL={url}/", f"GREENROOM_KEY={keys.api_key}\r\n"]
    python = ["env", *variables, sys.executable, "-c", dedent(program)]
    status, role, *modules = (await trio.run_process(python, capture_stdout=True)).stdout.split()
    assert (status, role) == (b"succeeded", b"member")
    heavy = b"wasmtime asyncpg sqlite3 _sqlite3 numpy onnxruntime quart hypercorn".split()
    heavy += [b"greenroom." + name for name in b"sandbox storage actors http".split()]
    assert not set(heavy) & set(modules)


async def test_threads_share_one_client_under_a_path_prefix(runtime, keys, inside):
    await register_tally(inside)

    def race(url):
        with greenroom.connect(url, keys.api_key) as shop, ThreadPoolExecutor(8) as threads:
            with shop.for_person("ann") as ann:  # Its end leaves the connections open.
                ann.whoami()
            calls = [*threads.map(shop.call, ["function__tally"] * 40)]
        with pytest.raises(GreenroomError, match="has been closed"):
            shop.whoami()
        return calls

    app = TrioDispatcherMiddleware({"/shop": greenroom.http.create_app(runtime)})
    async with serving_app(app) as url:
        calls = await trio.to_thread.run_sync(race, f"{url}/shop")
    assert len({call.id for call in calls}) == len(await keys_in(inside, "tally")) == 40


@pytest.mark.parametrize(
    "given",
    [
        {"url": "127.0.0.1:8400"},
        {"url": ""},
        {"url": "http://127.0.0.1:99999"},
        {"url": "http://ann:secret@127.0.0.1"},
        {"url": "http://127.0.0.1/?a=1"},
        {"url": "a_secret_in_the_wrong_place"},
        {"key": ""},
        {"key": "a\nb"},
        {"deadline": 0},
        {"deadline": float("nan")},
        {"retries": -1},
    ],
)
def test_a_bad_setting_is_named(given):
    with pytest.raises(GreenroomError) as raised:
        greenroom.connect(**{"url": UNUSED, "key": "key"} | given)
    assert [raised.value.field] == [*given]
    assert "secret" not in raised.value.message


@pytest.mark.parametrize("arguments", [("call", "f"), ("dump", "notes")])
async def test_a_command_names_a_wrong_key_and_an_absent_server(arguments, url):
    async def complaint(address):
        run = partial(command, *arguments, "--url", address, "--key", "wrong")
        return (await trio.to_thread.run_sync(run)).stderr

    assert "does not take GREENROOM_KEY" in await complaint(url)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        assert "Is the server running?" in await complaint(url_of(refusing))
