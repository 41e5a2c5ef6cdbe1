"""`POST /watch`: its events, its refusals, and the ways in which a stream ends."""

import json
import socket

import h2.connection
import httpx
import pytest
import trio

from greenroom.actors.runtime import release_readers
from greenroom.http import create_app
from greenroom.http.server import listen, serve, url_of
from tests.support.access import Issuer
from tests.support.events import eventually
from tests.support.functions import mirror, register
from tests.support.raw_http import connect, head
from tests.support.servers import client, serving_tuned
from tests.support.watching import call, events_of, furnish, left_in, put_left

LEFT = call("left")


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def shop(runtime, keys):
    await furnish(shop := await runtime.authenticate(keys.api_key))
    return shop


def limited(**limits):
    return pytest.mark.environment(settings={"limits": limits})


async def refusal(api, calls, **request):
    async with api.stream("POST", "/watch", json={"calls": calls}, **request) as response:
        if response.is_success:
            return None
        error = json.loads(await response.aread())["error"]
        return response.status_code, error.get("field"), error["message"]


async def test_a_stream_has_all_answers_then_the_changed_ones_and_outlasts_timeouts(
    runtime, keys, shop
):
    await register(shop, "echo", mirror())
    short = dict.fromkeys(["idle_seconds", "body_seconds", "write_seconds"], 0.3)
    async with (
        serving_tuned(runtime, comment_seconds=0.1, **short) as url,
        client(url, keys.api_key) as api,
        events_of(api, call("echo", text="a\n\nsecret"), LEFT) as events,
    ):
        headers = events.response.headers
        assert headers["content-type"] == "text/event-stream"
        assert headers["x-accel-buffering"] == "no" and "no-transform" in headers["cache-control"]
        name, first = await events.next()
        assert (name, list(first), left_in(first["1"])) == ("results", ["0", "1"], 9)
        assert first["0"]["result"]["result"] == {"arguments": {"text": "a\n\nsecret"}}
        await put_left(shop, 1, key="other")
        assert [await events.text() for _ in range(4)] == [": alive"] * 4
        await put_left(shop, 8)
        _, second = await events.next()
        assert (list(second), left_in(second["1"])) == (["1"], 8)
    (entry,) = (await shop.audit.list(event="watch.opened")).data
    assert entry.detail == {"functions": ["echo", "left"], "calls": 2}
    assert entry.request_id == headers["x-request-id"]
    assert not (await shop.audit.list(event="function.called")).data


async def test_what_cannot_be_watched_is_refused_with_a_status(api, shop):
    await register(shop, "writer", mirror(), writes=["stock"])
    await register(shop, "personal", mirror(), callers=["persons"])
    for calls, status, field, words in [
        ([], 422, "calls", "at least 1"),
        ([LEFT, call("absent")], 422, "calls[1].name", "There is no tool"),
        ([{"name": "left"}], 422, "calls[0].name", "begins with function__"),
        ([call("\x7f")], 422, "calls[0].name", "Only a function"),
        ([call("writer")], 422, "calls[0].name", "can write"),
        ([call("personal")], 422, "calls[0].name", "for persons only"),
        ([LEFT | {"version": 1}], 422, "calls[0].version", "not a known field"),
        ([LEFT] * 65, 422, "calls", "the limit watched_calls"),
        ([call("left", text="x" * 40_000)] * 2, 413, "calls", "65536 bytes"),
    ]:
        got = await refusal(api, calls)
        assert got[:2] == (status, field) and words in got[2], got
    assert not (await shop.audit.list(event="watch.opened")).data


@limited(watched_calls_streams_per_person=1, watched_calls_per_process=3)
async def test_limits_are_named_and_a_reader_that_has_gone_frees_its_place(api, shop):
    ann = {"authorization": f"Bearer {(await shop.subjects.create_token('ann')).token}"}
    async with events_of(api, LEFT, headers=ann):
        status, _, message = await refusal(api, [LEFT], headers=ann)
        assert status == 429 and "watched_calls_streams_per_person" in message
        status, _, message = await refusal(api, [LEFT] * 3)
        assert status == 503 and "watched_calls_per_process" in message
    await eventually(lambda: refusal(api, [LEFT] * 3, headers=ann), None)


@limited(watched_calls_per_process=8)
async def test_a_visitor_who_fills_the_process_gives_way_to_others(api, shop):
    async def as_person(person):
        token = (await shop.subjects.create_token(person)).token
        return {"headers": {"authorization": f"Bearer {token}"}}

    ann, bob = await as_person("ann"), await as_person("bob")
    async with (
        events_of(api, *[LEFT] * 4, **ann) as older,
        events_of(api, *[LEFT] * 4, **ann) as newer,
    ):
        await older.next()
        await newer.next()
        assert (await refusal(api, [LEFT], **ann))[0] == 503
        async with events_of(api, *[LEFT] * 4, **bob) as bobs:
            name, ended = await newer.next()
            assert name == "error" and "watched_calls_per_process" in json.dumps(ended)
            await bobs.next()
            assert (await refusal(api, [LEFT], **ann))[0] == 503  # She would again have the most.
            await put_left(shop, 8)
            assert [left_in((await each.next())[1]["0"]) for each in (older, bobs)] == [8, 8]
    await eventually(lambda: refusal(api, [LEFT] * 8, **ann), None)


@limited(watched_calls_per_process=8)
async def test_a_backend_that_has_the_most_displaces_no_visitor(api, shop):
    token = (await shop.subjects.create_token("ann")).token
    async with (
        events_of(api, *[LEFT] * 3, headers={"authorization": f"Bearer {token}"}) as anns,
        events_of(api, *[LEFT] * 5) as backends,
    ):
        await anns.next()
        await backends.next()
        assert (await refusal(api, [LEFT]))[0] == 503
        await put_left(shop, 8)
        assert left_in((await anns.next())[1]["0"]) == 8


async def stuck_reader(url, key, shop):
    """Its first message is more than the sockets hold, and it never reads."""
    await shop.records.put("stock", "mug", {"left": "x" * 120_000})
    body = json.dumps({"calls": [LEFT] * 64}).encode()
    sock = trio.socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    await sock.connect(("127.0.0.1", httpx.URL(url).port))
    stream = trio.SocketStream(sock)
    await stream.send_all(head("/watch", key, len(body)) + body)
    assert (await stream.receive_some(12)) == b"HTTP/1.1 200"
    return stream


@limited(watched_calls_per_process=64)
async def test_a_reader_that_never_reads_loses_its_place(runtime, keys, shop):
    async with (
        serving_tuned(runtime, write_seconds=0.2) as url,
        client(url, keys.api_key) as api,
        await stuck_reader(url, keys.api_key, shop),
    ):
        await eventually(lambda: refusal(api, [LEFT]), None)


@limited(watched_calls_per_process=64)
async def test_so_does_one_that_stops_a_single_stream_of_http2(runtime, keys, shop):
    await shop.records.put("stock", "mug", {"left": "x" * 10_000})
    reader = h2.connection.H2Connection()
    reader.initiate_connection()
    request = {":method": "POST", ":scheme": "http", ":authority": "test", ":path": "/watch"}
    reader.send_headers(1, [*request.items(), ("authorization", f"Bearer {keys.api_key}")])
    reader.send_data(1, json.dumps({"calls": [LEFT] * 64}).encode(), end_stream=True)
    async with (
        serving_tuned(runtime, write_seconds=0.2) as url,
        client(url, keys.api_key) as api,
        await connect(url) as stream,
    ):
        await stream.send_all(reader.data_to_send())
        received = b""
        while b"event: results" not in received:  # It never gives the window back.
            received += await stream.receive_some()
        await eventually(lambda: refusal(api, [LEFT]), None)


async def test_a_stop_ends_streams_and_waits_for_no_reader(runtime, keys, shop):
    stop, stopped = trio.Event(), trio.Event()

    async def run():
        await serve(create_app(runtime), listening, stop)
        stopped.set()

    with listen("127.0.0.1:0") as listening:
        async with trio.open_nursery() as nursery, client(url_of(listening), keys.api_key) as api:
            nursery.start_soon(run)
            nursery.start_soon(release_readers, runtime, stop)
            stuck = await stuck_reader(url_of(listening), keys.api_key, shop)
            async with stuck, events_of(api, LEFT) as events:
                await events.next()
                stop.set()
                name, last = await events.next()
                assert (name, last["error"]["code"]) == ("error", "unavailable")
                assert await events.text() is None
                with trio.fail_after(10):  # Other requests would be given 20 s.
                    await stopped.wait()


async def test_a_stream_ends_with_its_credential(api, runtime, keys, shop, clock):
    issuer = Issuer(runtime, keys)
    key = await issuer.key("reader")
    brief = await shop.subjects.create_token("ann", expires_in=60)
    erased = await shop.subjects.create_token("bob")

    async def revoke():
        await (await issuer.master()).keys.revoke(key.key.id)
        await put_left(shop, 0)  # It must not be told of this.

    async def expire():
        clock.at_ms = clock.now_ms() + 61_000

    for secret, end in [
        (key.secret, revoke),
        (erased.token, lambda: shop.subjects.erase("bob")),
        (brief.token, expire),
    ]:
        async with events_of(api, LEFT, headers={"authorization": f"Bearer {secret}"}) as events:
            await events.next()
            await end()
            name, last = await events.next()
            assert (name, last["error"]["code"]) == ("error", "unauthenticated")
            assert await events.text() is None


@limited(watched_calls_streams_per_person=1)
async def test_under_the_public_address_only_stated_callers_watch(url, keys, shop):
    await register(shop, "open", mirror(), callers=["anonymous"], runs_as="backend")
    await shop.deployments.apply(web={"origins": [origin := "https://shop.example"]})
    async with (
        client(f"{url}/apps/{keys.workspace_id}") as page,
        events_of(page, call("open"), headers={"origin": origin}) as events,
    ):
        assert events.response.headers["access-control-allow-origin"] == origin
        assert "result" in (await events.next())[1]["0"]
        assert (await refusal(page, [LEFT]))[0] == 422
        assert (await refusal(page, [call("open")]))[0] == 429
        elsewhere = {"x-forwarded-for": "203.0.113.9"}
        assert await refusal(page, [call("open")], headers=elsewhere) is None
        await shop.deployments.apply(web={"origins": []})
        assert (await events.next())[0] == "error"
