"""The workloads of fairness.py. Each gives seconds by case, and checks its own results.

They keep to Greenroom's public names, so that they run unchanged on a release.
"""

import gc
import json
import re
import sys
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import hypercorn.trio
import trio
import wasmtime
from workloads import longest_stall

import greenroom
from greenroom.http import create_app

MODEL_SECONDS = 0.2
MCP_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
ROWS = [{"sku": f"S{number}", "n": number % 9, "price": 8.5} for number in range(27_000)]
SHAPES = {
    "rows": {"items": ROWS},
    "numbers": {"items": [1] * 480_000},
    "empty objects": {"items": [{} for _ in range(320_000)]},
    "keys": {f"{number * 7919 % 100_003:x}": 0 for number in range(100_000)},
}


def _json(document):
    return json.dumps(document, separators=(",", ":")).encode()


def _answering(document):
    """A module that prints this, whatever it is given."""
    text = _json(document)
    escaped = text.decode().replace('"', '\\"')
    return bytes(
        wasmtime.wat2wasm(f"""(module
          (import "wasi_snapshot_preview1" "fd_write"
            (func $write (param i32 i32 i32 i32) (result i32)))
          (memory (export "memory") 32) (data (i32.const 16) "{escaped}")
          (func (export "_start")
            (i32.store (i32.const 0) (i32.const 16))
            (i32.store (i32.const 4) (i32.const {len(text)}))
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))""")
    )


async def _register(shop, name, module, properties=None):
    parameters = {"type": "object", "properties": properties or {}}
    await shop.functions.create(name=name, description="D.", parameters=parameters, module=module)


async def _model(stream):
    """Takes its time to find nothing worth keeping."""
    with suppress(trio.BrokenResourceError):
        received = bytearray()
        while b"\r\n\r\n" not in received and (more := await stream.receive_some()):
            received += more
        if not (length := re.search(rb"content-length: (\d+)", received, re.IGNORECASE)):
            return
        left = received.index(b"\r\n\r\n") + 4 + int(length[1]) - len(received)
        while left > 0 and (more := await stream.receive_some()):
            left -= len(more)
        await trio.sleep(MODEL_SECONDS)
        body = _json({"choices": [{"message": {"content": '{"facts": []}'}}]})
        head = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
        await stream.send_all(head + body)


@asynccontextmanager
async def _opened(database):
    """A runtime with a model. Leaving the block abandons its backlog."""
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, _model, 0, host="127.0.0.1"))
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
        async with greenroom.open_runtime(
            database, embedding_model="none", model_url=url, model="m"
        ) as runtime:
            yield runtime
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def _served(runtime):
    """A client of the runtime, which is served on this same loop."""
    key = (await runtime.init()).api_key
    config = hypercorn.Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None)
    async with trio.open_nursery() as nursery:
        [url] = await nursery.start(hypercorn.trio.serve, create_app(runtime), config)
        headers = MCP_HEADERS | {"authorization": f"Bearer {key}"}
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=120) as client:
            yield client
        nursery.cancel_scope.cancel()


def _rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _posting(client, path, document, expected):
    body = _json(document)

    async def post():
        answer = await client.post(path, content=body)
        assert expected in answer.content, answer.content[:500]

    return post


async def _seconds(work):
    started = time.perf_counter()
    await work()
    return time.perf_counter() - started


async def _add(shop, user_id, mode):
    messages = [{"role": "user", "content": "I keep a walrus."}]
    return await shop.memories.add(user_id=user_id, mode=mode, messages=messages)


async def _remember(shop, user_id, mode):
    task = await shop.tasks.wait((await _add(shop, user_id, mode)).task_id)
    assert task.status == "succeeded", task


async def tasks(database, size):
    found = {}
    async with _opened(database) as runtime:
        busy, other = await runtime.workspace("busy"), await runtime.workspace("other")
        await _remember(busy, "first", "verbatim")
        await _remember(busy, "first", "chat")

        async def backlog(case, count, shop, mode):
            async with trio.open_nursery() as nursery:
                for number in range(count):
                    nursery.start_soon(_add, busy, f"user {number}", "chat")
            found[case] = await _seconds(partial(_remember, shop, "bo", mode))

        subjects = size // 10
        await backlog(f"Another workspace's, behind {subjects} subjects", subjects, other, "chat")
        await backlog("One that needs no model, behind as many", subjects, busy, "verbatim")
        async with trio.open_nursery() as nursery:
            for _ in range(size):
                nursery.start_soon(_add, other, "ann", "verbatim")
            await trio.sleep(0.5)
            seconds = await _seconds(partial(_remember, other, "bo", "verbatim"))
            found[f"Another subject's, while one sends {size:,} at once"] = seconds
            nursery.cancel_scope.cancel()
    return found


async def stalls(database, size):
    async with _opened(database) as runtime, _served(runtime) as client:
        shop = await runtime.workspace()
        await _register(shop, "f", _answering({}))
        await _register(shop, "large", _answering(SHAPES["rows"]))
        post, called = partial(_posting, client), b'"succeeded"'

        async def embedded(arguments):
            assert (await shop.call("function__f", arguments)).result == {}

        cases = {}
        for shape, arguments in SHAPES.items():
            cases[f"Embedded call: {shape}"] = partial(embedded, arguments)
            call = {"arguments": arguments}
            cases[f"HTTP call: {shape}"] = post("/tools/function__f/call", call, called)
        calls = [{"name": "function__f", "arguments": {"items": ROWS[n::100]}} for n in range(100)]
        cases["100 calls in one request"] = post("/tools/calls", {"calls": calls}, called)
        request = _rpc("tools/call", name="function__f", arguments=SHAPES["rows"])
        cases["MCP call"] = post("/mcp", request, b'"structuredContent":{}')
        request = _rpc("tools/call", name="function__large")
        cases["MCP result"] = post("/mcp", request, b'"sku":"S26999"')
        turn = {"messages": [{"role": "user", "content": "Hi"}] * 30_000}
        cases["Conversation"] = post("/v1/chat/completions", turn, b'"chat.completion"')

        found = {}
        for case, work in cases.items():
            await work()  # The first use imports and compiles.
            found[case] = median([await longest_stall(work) for _ in range(3)])
    return found


async def small(database, size):
    async with _opened(database) as runtime, _served(runtime) as client:
        shop = await runtime.workspace()
        await _register(shop, "f", _answering({}))
        arguments = {"cart": "c1", "lines": ROWS[:3]}

        async def embedded():
            assert (await shop.call("function__f", arguments)).result == {}

        http = _posting(client, "/tools/function__f/call", {"arguments": arguments}, b'"succeeded"')
        return {
            case: median([await _seconds(work) for _ in range(size // 4)])
            for case, work in {"Embedded": embedded, "HTTP": http}.items()
        }


async def pages(database, size):
    async with _opened(database) as runtime, _served(runtime) as client:
        shop, module = await runtime.workspace(), _answering({})
        properties = {f"field{n}": {"type": "string", "description": "A text."} for n in range(5)}
        for number in range(size):
            await _register(shop, f"f{number:06}", module, properties)
        last_ten = f"function__f{size // 10 - 1:05}*"
        await shop.toolsets.create("last", [{"type": "tool", "name": last_ten}])

        async def get(**query):
            page = (await client.get("/tools", params={"limit": 10} | query)).json()
            assert len(page["data"]) == query.get("limit", 10), page
            return page["next_cursor"]

        late = ""
        for _ in range(size // 200 - 1):
            late = await get(limit=200, cursor=late)
        cases = {
            f"The first 10 of {size:,}": get,
            "10 near the end": partial(get, cursor=late),
            "10 in OpenAI's format": partial(get, format="openai"),
            "A toolset's 10": partial(get, toolset="last"),
            "200 over MCP": _posting(client, "/mcp", _rpc("tools/list"), b"function__f000199"),
        }
        return {
            case: median([await _seconds(work) for _ in range(7)]) for case, work in cases.items()
        }


if __name__ == "__main__":
    # As `greenroom serve` does.
    gc.freeze()
    gc.set_threshold(50_000)
    workload = {each.__name__: each for each in (tasks, stalls, small, pages)}[sys.argv[1]]
    result = trio.run(lambda: workload(**json.loads(sys.argv[2])))
    print(json.dumps({"package": str(Path(greenroom.__file__).parent), "result": result}))
