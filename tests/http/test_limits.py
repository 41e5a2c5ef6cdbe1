"""Each limit at its default, against a server process whose peak memory is watched."""

import base64
import gc
import json
import sqlite3
import sys
from collections import Counter
from contextlib import asynccontextmanager, closing
from itertools import count
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import pytest
import trio

import greenroom
from tests.support import guests
from tests.support.checkouts import ANY, keys_in, register_tally
from tests.support.guests import PAGE
from tests.support.servers import client, server_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

KIB, MIB = 2**10, 2**20
# For one request. An upload of 16 MiB is copied several times on its way into the database.
MOST_GROWTH = 160 * MIB

COUNT = {"op": "counter", "datastore": "tally", "counter": "other"}
READ = {"kind": "records", "as": "all", "datastore": "tally", "keys": "arguments.keys"}
DONE = guests.answering({"result": {}})

_numbers = count()


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def held_bytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * KIB


@asynccontextmanager
async def watched(database_url, keys, *flags):
    """A client, none of whose requests may make the server grow by more than MOST_GROWTH."""
    async with server_process(database_url, "--embedding-model", "none", *flags) as server:

        async def tare(request):
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
            request.extensions["held"] = held_bytes(server, "VmRSS")

        async def weigh(response):
            growth = held_bytes(server, "VmHWM") - response.request.extensions["held"]
            assert growth < MOST_GROWTH, response.request.url.path[:80]

        hooks = {"request": [tare], "response": [weigh]}
        async with client(server.url, keys.api_key, event_hooks=hooks) as api:
            yield api
            assert (await api.get("/healthz")).status_code == 200


def refusal(response):
    """The code and text of an error or a failed call, or None."""
    answer = response.json()
    if not response.is_success:
        return answer["error"]["code"], answer["error"]["message"]
    return (answer["error_code"], answer["text"]) if answer.get("error_code") else None


def create(api, module=DONE, **fields):
    source = {"module": base64.b64encode(module).decode()} if module else {}
    return api.post("/functions", json={"name": f"f{next(_numbers)}", **ANY, **source, **fields})


async def run(api, module=DONE, arguments=None, **fields):
    tool = (await create(api, module, **fields)).json()["tool_name"]
    return await api.post(f"/tools/{tool}/call", json={"arguments": arguments or {}})


def put(api, key="a", **request):
    return api.put(f"/datastores/tally/records/{key}", **request or {"json": {"data": {}}})


def batch(api, *operations, **fields):
    return api.post("/datastores/batch", json={"operations": operations, **fields})


def add(api, *texts):
    messages = [{"role": "user", "content": text} for text in texts]
    body = {"mode": "verbatim", "user_id": "ann", "messages": messages}
    return api.post("/api/v2/memories/add", json=body)


async def blanks(start, size, end=b""):
    """Without a declared length, so that the server has to count."""
    yield start
    for left in range(size, 0, -MIB):
        yield b" " * min(left, MIB)
    yield end


def body_of(api, size):
    return put(api, content=blanks(b'{"data": {}}', size - 12))


def file_of(api, size):
    start = b'--b\r\ncontent-disposition: form-data; name="file"; filename="f"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    return api.post("/files", content=blanks(start, size, b"\r\n--b--\r\n"), headers=headers)


async def module_of(api, size):
    rest = size - len(DONE) - 5
    length = bytes(rest >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21))
    padded = DONE + b"\0" + length + bytes(rest)  # With a nameless custom section.
    file = (await api.post("/files", files={"file": padded})).json()
    return await create(api, None, module_file_id=file["id"])


def burning(api, fuel, **fields):
    loop = f"""(local $n i64) (local.set $n (i64.const {fuel // 7}))
        (loop $again (br_if $again (i64.ne
            (local.tee $n (i64.sub (local.get $n) (i64.const 1))) (i64.const 0))))"""
    return run(api, guests.answering({}, first=loop), **fields)


def growing_to(api, size):
    loop = f"""(loop $more
        (if (i32.lt_s (memory.grow (i32.const 1)) (i32.const 0)) (then unreachable))
        (br_if $more (i32.lt_u (memory.size) (i32.const {-(-size // PAGE)}))))"""
    return run(api, guests.answering({}, first=loop))


async def reading(api, size):
    await put(api, "large", json={"data": {"text": "x" * (256 * KIB - 200)}})
    return await run(api, arguments={"keys": ["large"] * -(-size // (256 * KIB))}, reads=[READ])


def writing(api, size):
    body = f"""(memory.fill (i32.const 18) (i32.const 32) (i32.const {size - 2}))
               (call $write (i32.const 1) (i32.const 16) (i32.const {size}))"""
    pages = size // PAGE + 2
    return run(api, guests.command(body, definitions=guests.data(16, b"{}"), pages=pages))


def operating(api, number):
    module = guests.answering({"result": {}, "operations": [COUNT] * number})
    return run(api, module, writes=["tally"])


def nested(api, depth):
    return put(api, content=b'{"data": {"a": %s}}' % (b"[" * (depth - 2) + b"]" * (depth - 2)))


def procedure_of(api, size):
    content = ("Stir. " * size)[:size]
    body = {"name": "Long", "description": "", "content": content, "visibility": "team"}
    return api.post("/api/v2/procedures/create", json=body)


class Limit(NamedTuple):
    named: str  # What a refusal must say.
    most: int
    far: int
    attempt: object
    code: str = "validation_error"
    margin: int = 0  # For what cannot be hit exactly.


LIMITS = [
    Limit("body_bytes", MIB, 256 * MIB, body_of, "too_large"),
    Limit("file_bytes", 16 * MIB, 256 * MIB, file_of, "too_large"),
    Limit("limit is 4 MiB", 4 * MIB, 16 * MIB, module_of),
    Limit("fuel limit of 100,000,000", 10**8, 10**18, burning, "out_of_fuel", margin=1000),
    Limit("max_fuel", 5 * 10**9, 10**30, lambda api, n: create(api, fuel_limit=n)),
    Limit("memory limit of 64 MiB", 64 * MIB, 4096 * MIB, growing_to, "out_of_memory"),
    Limit("max_memory_bytes", 256 * MIB, 10**30, lambda api, n: create(api, memory_limit_bytes=n)),
    Limit("input_bytes", 8 * MIB, 25 * MIB, reading, "invalid_arguments"),
    Limit("limit is 1 MiB", MIB, 32 * MIB, writing, "invalid_output"),
    Limit(
        "at most 8 items",
        8,
        10_000,
        lambda api, n: create(api, reads=[READ | {"as": f"r{i}"} for i in range(n)]),
    ),
    Limit(
        "limit is 100",
        100,
        200_000,
        lambda api, n: run(api, arguments={"keys": ["a"] * n}, reads=[READ]),
        "invalid_arguments",
    ),
    Limit("at most 16 items", 16, 99_000, lambda api, n: create(api, writes=[*map(str, range(n))])),
    Limit("limit operations", 2000, 15_000, lambda api, n: batch(api, *[COUNT] * n)),
    Limit("limit operations", 2000, 10_000, operating, "executor_failed"),
    Limit(
        "record_bytes",
        256 * KIB,
        MIB - 100,
        lambda api, n: put(api, json={"data": {"a": "x" * (n - len('{"a":""}'))}}),
    ),
    Limit("key_chars", 256, 2_000, lambda api, n: put(api, "鍵" * n)),
    Limit(
        "id_chars",
        256,
        300_000,
        lambda api, n: api.post("/subject-tokens", json={"subject": "鍵" * n}),
    ),
    Limit("id_chars", 256, 300_000, lambda api, n: batch(api, COUNT, idempotency_key="鍵" * n)),
    Limit("id_chars", 256, 300_000, lambda api, n: batch(api, COUNT | {"counter": "鍵" * n})),
    Limit("json_depth", 64, 500_000, nested),
    Limit(
        "calls_per_request",
        100,
        30_000,
        lambda api, n: api.post("/tools/calls", json={"calls": [{"name": "function__tally"}] * n}),
    ),
    Limit("messages_per_add", 200, 25_000, lambda api, n: add(api, *map(str, range(n)))),
    Limit("memory_text_bytes", 16 * KIB, MIB - 200, lambda api, n: add(api, "x" * n), "too_large"),
    Limit("procedure_bytes", 256 * KIB, MIB - 200, procedure_of, "too_large"),
]


async def test_each_limit_admits_its_default_and_is_named_past_it(database_url, keys, shop):
    await register_tally(shop)
    wrong = []
    async with watched(database_url, keys) as api:
        for named, most, far, attempt, code, margin in LIMITS:
            if refused := refusal(await attempt(api, most - margin)):
                wrong.append((named, most, refused))
            for size in (most + margin + 1, far):
                got, text = refusal(await attempt(api, size)) or ("accepted", "")
                if got != code or named not in text or len(text) > 300:
                    wrong.append((named, size, got, text[:300]))
    assert not wrong


async def test_a_body_full_of_faults_costs_no_more_than_its_first(database_url, keys):
    """Within the limit, a body has room for half a million wrong items."""
    junk, unknown = [{}] * 340_000, dict.fromkeys(map(str, range(95_000)), 0)
    async with watched(database_url, keys) as api:
        for path, body in [
            ("/tools/calls", {"calls": junk}),
            ("/tools/calls", {"calls": [unknown]}),
            ("/datastores/batch", {"operations": junk}),
            ("/functions", {"name": "f", **ANY, "context": [0] * 500_000}),
            ("/toolsets", {"name": "t", "tools": junk}),
            ("/api/v2/memories/add", {"messages": junk}),
            ("/v1/chat/completions", {"messages": junk}),
            ("/datastores", {"name": "d", "schema": {"required": [0] * 500_000}}),
        ]:
            answer = await api.post(path, content=json.dumps(body, separators=(",", ":")))
            assert refusal(answer)[0] == "validation_error", path
            assert len(answer.content) < 1000, path


async def test_a_refused_request_is_freed_without_the_cycle_collector(api, shop):
    """A server runs it by the count of objects, not of bytes, so large garbage would pile up."""
    await register_tally(shop)
    large = b'"%s"' % (b"x" * 900_000)
    requests = [
        ("POST", "/subject-tokens", b'{"subject": %s}'),
        ("POST", "/subject-tokens", b'{"subject": %s'),
        ("PUT", "/datastores/tally/records/a", b'{"data": {"a": %s}}'),
        ("POST", "/api/v2/procedures/create", b'{"name": "", "description": "", "content": %s}'),
    ]
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for method, path, body in requests:
            assert (await api.request(method, path, content=body % large)).is_client_error
        await api.get("/healthz")
        gc.collect()
        frames = [each.f_code for each in gc.garbage if isinstance(each, FrameType)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert not [code for code in frames if code.co_filename.startswith(greenroom.__path__[0])]


async def test_the_wall_clock_ends_a_run_that_fuel_would_not(database_url, keys):
    flags = ["--limit", "run_ms=300", "--limit", f"max_fuel={10**18}"]
    async with watched(database_url, keys, *flags) as api:
        code, text = refusal(await burning(api, 10**17, fuel_limit=10**18))
        assert code == "timeout" and "time limit of 300 ms" in text
        assert refusal(await burning(api, 1000, fuel_limit=10**18)) is None


async def test_4096_calls_may_wait_and_further_ones_are_shed(database_url, keys, shop):
    await register_tally(shop)
    calls, shed = [], trio.Event()

    async def send(api):
        body = {"calls": [{"name": "function__tally"}] * 100}
        calls.extend((await api.post("/tools/calls", json=body)).json()["data"])
        shed.set()

    async with watched(database_url, keys) as api, trio.open_nursery() as nursery:
        await api.post("/tools/function__tally/call")
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as rival:
            rival.execute("BEGIN IMMEDIATE")  # Nothing commits, so only a refusal can return.
            for _ in range(60):
                nursery.start_soon(send, api)
            await shed.wait()
    codes = Counter(call["error_code"] for call in calls)
    assert codes.keys() == {None, "overloaded"}
    assert codes[None] >= 4096
    assert all("waiting_calls" in call["text"] for call in calls if call["error_code"])
    assert len(await keys_in(shop, "tally")) == 1 + codes[None]
