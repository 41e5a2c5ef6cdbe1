"""Connections that misbehave, and the traps of the HTTP stack."""

import itertools
import json
import random
import re
from contextlib import asynccontextmanager
from functools import partial

import h2.connection
import h2.events
import httpx
import hypercorn.trio
import pytest
import trio
from hypercorn.config import Config

from greenroom.http import create_app, exchange, express, server
from greenroom.storage.engine.waiting import background
from tests.support import guests
from tests.support.checkouts import keys_in, register, register_tally
from tests.support.servers import client, serving


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@asynccontextmanager
async def plain_hypercorn(runtime):
    config = Config()
    config.bind, config.errorlog = ["127.0.0.1:0"], None
    async with background() as nursery:
        [url] = await nursery.start(hypercorn.trio.serve, create_app(runtime), config)
        yield url


async def connect(url):
    return await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port)


def head(path, key, length, method="POST"):
    lines = f"host: test\r\nauthorization: Bearer {key}\r\ncontent-length: {length}"
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n\r\n".encode()


async def read_to_end(stream):
    with trio.fail_after(10):
        return b"".join([chunk async for chunk in stream])


class Http2:
    def __init__(self, stream):
        self.stream, self.machine = stream, h2.connection.H2Connection()
        self.machine.initiate_connection()

    async def begin(self, method, path, *, end_stream=False):
        number = self.machine.get_next_available_stream_id()
        headers = {":method": method, ":path": path, ":scheme": "http", ":authority": "test"}
        self.machine.send_headers(number, list(headers.items()), end_stream=end_stream)
        await self.stream.send_all(self.machine.data_to_send())
        return number

    async def status(self):
        with trio.fail_after(10):
            async for data in self.stream:
                for event in self.machine.receive_data(data):
                    if isinstance(event, h2.events.ResponseReceived):
                        return int(dict(event.headers)[b":status"])
        return None


@pytest.mark.parametrize("start", [serving, plain_hypercorn])
@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "/datastores", 401), ("POST", "/nowhere", 404), ("GET", "/datastores", 401)],
)
async def test_an_http2_body_after_its_answer_ends_nothing(runtime, start, method, path, status):
    async with start(runtime) as url, await connect(url) as stream, client(url) as other:
        peer = Http2(stream)
        number = await peer.begin(method, path)
        assert await peer.status() == status
        await trio.sleep(0.05)
        peer.machine.send_data(number, b"{}", end_stream=True)
        await peer.begin("GET", "/healthz", end_stream=True)
        assert await peer.status() == 200
        assert (await other.get("/healthz")).status_code == 200


async def test_an_http2_body_later_than_the_server_waits_ends_nothing(url, api, monkeypatch):
    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0)
    async with await connect(url) as stream:
        peer = Http2(stream)
        number = await peer.begin("POST", "/datastores")
        assert await peer.status() == 401
        await trio.sleep(0.05)
        peer.machine.send_data(number, b"{}", end_stream=True)
        await stream.send_all(peer.machine.data_to_send())
        await trio.sleep(0.05)
    assert (await api.get("/healthz")).status_code == 200


async def test_what_is_not_http_ends_only_its_own_connection(url, api):
    for nonsense in (
        b"\x16\x03\x01\x02\x00\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 64,
    ):
        async with await connect(url) as stream:
            await stream.send_all(nonsense)
            await stream.send_eof()
            assert b" 200 " not in await read_to_end(stream)
        assert (await api.get("/healthz")).status_code == 200


async def test_a_disconnect_does_not_undo_an_accepted_call(shop, url, keys, gate):
    await register_tally(shop)
    async with await connect(url) as stream:
        await stream.send_all(head("/tools/function__tally/call", keys.api_key, 0))
        await gate.reached.wait()
    await trio.sleep(0.05)
    gate.opened.set()
    await shop.call("function__tally")
    assert await keys_in(shop, "tally") == ["N-1", "N-2"]


async def test_half_a_body_is_never_taken_for_a_whole_one(shop, url, keys, monkeypatch):
    monkeypatch.setattr(exchange, "BODY_SECONDS", 0.1)
    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0)
    for hangs_up in (True, False):
        async with await connect(url) as stream:
            await stream.send_all(head("/datastores", keys.api_key, 100) + b'{"name": "half"}')
            if hangs_up:
                await stream.send_eof()
            assert b" 201 " not in await read_to_end(stream)
    assert (await shop.datastores.list()).data == []


async def test_a_silent_connection_is_closed(runtime, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.1)
    async with serving(runtime) as url:
        whole = head("/healthz", "", 0, "GET")
        for opening, answers in ((b"", 0), (whole[:30], 0), (whole, 1), (whole * 3, 3)):
            async with await connect(url) as stream:
                await stream.send_all(opening)
                assert (await read_to_end(stream)).count(b"HTTP/1.1 200") == answers


async def test_a_client_that_stops_reading_is_dropped(runtime, shop, keys, monkeypatch):
    monkeypatch.setattr(server, "WRITE_SECONDS", 0.1)
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 1)
    await shop.datastores.create("big")
    for number in range(50):
        await shop.records.put("big", str(number), {"text": "x" * 250_000})
    async with serving(runtime) as url, await connect(url) as stream, client(url) as other:
        await stream.send_all(head("/datastores/big/records", keys.api_key, 0, "GET"))
        assert (await other.get("/healthz", timeout=20)).status_code == 200


async def test_a_connection_serves_more_than_a_thousand_requests(url, keys):
    async with await connect(url) as stream:
        for _ in range(1010):
            await stream.send_all(head("/api/v2/whoami", keys.api_key, 0))
            answer = b""
            with trio.fail_after(10):
                while not answer.endswith(b"}}"):
                    answer += (more := await stream.receive_some())
                    assert more
            assert answer.startswith(b"HTTP/1.1 200")


async def test_a_stop_finishes_requests_in_flight(runtime, shop, keys, gate):
    await register_tally(shop)
    stop = trio.Event()
    with server.listen("127.0.0.1:0") as listening:
        url = server.url_of(listening)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(server.serve, create_app(runtime), listening, stop))
            async with await connect(url) as idle, await connect(url) as busy:
                await busy.send_all(head("/tools/function__tally/call", keys.api_key, 0))
                await gate.reached.wait()
                stop.set()
                assert await read_to_end(idle) == b""
                gate.opened.set()
                assert b'"status":"succeeded"' in await read_to_end(busy)


async def test_a_stranger_cannot_make_the_server_hold_a_large_body(url):
    async with client(url) as stranger:
        answer = await stranger.post("/api/v2/account/login", content=b" " * 100_000)
    assert answer.status_code == 413


async def test_a_client_that_hangs_up_frees_its_place_at_once(runtime, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 1)
    async with serving(runtime) as url:
        for _ in range(5):
            await (await connect(url)).aclose()
            async with client(url) as visitor:
                assert (await visitor.get("/healthz", timeout=5)).status_code == 200


ECHO = "/tools/function__echo/call"


def echo_call(key, number, more=""):
    body = b'{"arguments": {"n": %d}}' % number
    return head(ECHO, key, len(body)).replace(b"host:", more.encode() + b"host:") + body


@pytest.mark.parametrize("seed", range(8))
async def test_answers_keep_their_order_however_calls_and_others_are_cut(seed, shop, url, keys):
    await register(shop, "echo", guests.echo())
    chance, key = random.Random(seed), keys.api_key
    requests = []
    for number in range(12):
        hidden = echo_call(key, 666)  # The body of another request is never taken for a call.
        requests.append(echo_call(key, number, chance.choice(["", "", "x: 1\r\nx: 2\r\n"])))
        if chance.random() < 0.3:
            requests += [head("/datastores", key, len(hidden)), hidden]
    requests.append(echo_call(key, 12, "connection: close\r\n"))
    async with await connect(url) as stream:
        for request in requests:
            cut = chance.choice([0, 10, len(request) - 5, len(request) - 24])
            for piece in (request[:cut], request[cut:]):
                await stream.send_all(piece)
                await trio.sleep(chance.choice([0, 0.01]))
        answers = await read_to_end(stream)
    assert list(map(int, re.findall(rb'\\"n\\":(\d+)', answers))) == list(range(13))


async def test_the_express_lane_answers_as_hypercorn_does(runtime, shop, url, keys, monkeypatch):
    await register(shop, "echo", guests.echo(), context=["subject"])
    taken, answer = [], express.answer
    monkeypatch.setattr(express, "answer", lambda *given: taken.append(1) or answer(*given))

    async def seen(address, key, body):
        async with client(address, key) as http:
            reply = await http.post(ECHO, content=body)
        steady = reply.json().keys() - {"id", "request_id", "duration_ms"}
        return reply.status_code, sorted(reply.headers), {k: reply.json()[k] for k in steady}

    bodies = [b"", b"{", b'{"colour": 1}', '{"arguments": {"é": 1}}'.encode()]
    async with plain_hypercorn(runtime) as other:
        for key, body in itertools.product([keys.api_key, "wrong"], bodies):
            status, headers, document = await seen(other, key, body)
            headers = [name for name in headers if name not in ("server", "transfer-encoding")]
            assert await seen(url, key, body) == (status, headers, document)
    assert len(taken) == 8


async def test_a_call_with_two_lengths_is_not_run(shop, url, keys):
    await register(shop, "echo", guests.echo())
    for more in ("content-length: 0\r\n", "transfer-encoding: chunked\r\n", "bad name: 1\r\n"):
        async with await connect(url) as stream:
            await stream.send_all(echo_call(keys.api_key, 1, more))
            await stream.send_eof()
            assert b"HTTP/1.1 200" not in await read_to_end(stream)


async def test_a_request_that_is_not_http_is_told_so_with_a_request_id(url):
    async with await connect(url) as stream:
        await stream.send_all(head("/datastores/a/records?prefix=é", "", 0, "GET"))
        headers, body = (await read_to_end(stream)).decode().split("\r\n\r\n")
    assert headers.startswith("HTTP/1.1 400") and "Percent-encode" in body
    assert f"x-request-id: {json.loads(body)['request_id']}" in headers
