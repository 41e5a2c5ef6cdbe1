"""An OpenAI-compatible endpoint on loopback that answers as a script says.

A script, plain or async, is given the body of each request and returns one of:

    "some text", says(...), facts(...)   a completion, streamed if the request asks for that
    vectors(...), or any other dict      that JSON
    503                                  an error with that status
    Raw(...)                             exactly these bytes
    STALL, HANG_UP                       no answer
"""

import inspect
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import h11
import trio

from greenroom.storage.engine.waiting import background

STALL = object()
HANG_UP = object()


@dataclass
class Raw:
    body: bytes | list = b""  # A list is sent piece by piece, and may end in STALL or HANG_UP.
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Upstream:
    url: str
    requests: list = field(default_factory=list)  # Their bodies, in order of arrival.
    headers: list = field(default_factory=list)
    paths: list = field(default_factory=list)


def says(content=None, *, calls=(), finish_reason=None):
    """A completion. `calls` are pairs of a tool's name and its arguments."""
    message = {"role": "assistant", "content": content}
    for number, (name, arguments) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = {"id": f"call_{number}", "type": "function"}
        call["function"] = {"name": name, "arguments": text}
        message.setdefault("tool_calls", []).append(call)
    finish_reason = finish_reason or ("tool_calls" if calls else "stop")
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
    }


def facts(*found):
    """The answer to an extraction. A fact is its content, or a dict of the fields that matter."""
    usual = {"category": "fact", "confidence": 0.9, "message_index": 0, "replaces": None}
    listed = [usual | ({"content": fact} if isinstance(fact, str) else fact) for fact in found]
    return says(json.dumps({"facts": listed}))


def shown(request):
    """What an extraction showed the model: `known` (handle, content) and `messages`."""
    return json.loads(request["messages"][-1]["content"])


def vectors(embeddings):
    data = [{"index": at, "embedding": list(each)} for at, each in enumerate(embeddings)]
    return {"object": "list", "data": data}


def in_turn(*answers):
    """A script that gives these answers one after the other, and then repeats the last."""
    left = list(answers)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def events(completion):
    """The completion as server-sent events, with its text and arguments cut into small pieces."""

    def cut(text):
        return [text[at : at + 5] for at in range(0, len(text), 5)]

    [choice] = completion["choices"]
    deltas = [{"role": "assistant"}]
    deltas += [{"content": piece} for piece in cut(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": each}} for each in cut(call["function"]["arguments"])]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    steps = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    steps.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    head = completion | {"object": "chat.completion.chunk"}
    chunks = [head | {"choices": [step], "usage": None} for step in steps]
    lines = [json.dumps(each, ensure_ascii=False) for each in [*chunks, head | {"choices": []}]]
    return [f"data: {line}\n\n".encode() for line in [*lines, "[DONE]"]]


def _as_raw(answer, request):
    if isinstance(answer, str):
        answer = says(answer)
    if isinstance(answer, int):
        return Raw(b'{"error": {"message": "As scripted."}}', answer)
    if isinstance(answer, dict) and request.get("stream"):
        return Raw(events(answer), headers={"content-type": "text/event-stream"})
    if isinstance(answer, dict):
        return Raw(json.dumps(answer).encode(), headers={"content-type": "application/json"})
    return answer


async def receive_request(connection, stream):
    """The head and body of a request, or None if the client leaves first."""
    head, body = None, b""
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            connection.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            return None
    return head, body


async def _send(connection, stream, answer):
    pieces = [answer]
    if isinstance(answer, Raw):
        headers = [*answer.headers.items(), ("connection", "close")]
        head = h11.Response(status_code=answer.status, headers=headers)
        await stream.send_all(connection.send(head))
        pieces = answer.body if isinstance(answer.body, list) else [answer.body]
    for piece in pieces:
        if piece is STALL:
            await stream.receive_some()  # Until the client gives up.
        if piece is STALL or piece is HANG_UP:
            return
        await stream.send_all(connection.send(h11.Data(data=piece)))
    await stream.send_all(connection.send(h11.EndOfMessage()))


@asynccontextmanager
async def scripted_upstream(script):
    async def converse(stream):
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            if received := await receive_request(connection, stream):
                head, request = received[0], json.loads(received[1])
                upstream.requests.append(request)
                upstream.paths.append(head.target.decode())
                upstream.headers.append({k.decode(): v.decode() for k, v in head.headers})
                if inspect.isawaitable(answer := script(request)):
                    answer = await answer
                await _send(connection, stream, _as_raw(answer, request))

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    upstream = Upstream(f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1")
    async with listener, background() as nursery:
        nursery.start_soon(trio.serve_listeners, converse, [listener])
        yield upstream


def counting_vowels(request):
    return vectors([[1 + text.count(vowel) for vowel in "aeiou"] for text in request["input"]])


def through(upstream, model="one"):
    return {"embedding_url": upstream.url, "embedding_model": model, "embedding_key": "k3y"}
