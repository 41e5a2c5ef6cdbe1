"""Chat Completions as Greenroom takes them, and the parts of a turn that need no waiting."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.chat.toolsets import MOST_ENTRIES, NamedTool, ToolsetEntry
from greenroom.runtime.documents import JsonObject, as_text, cleaned, encode_sorted, parse
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import open_ended
from greenroom.runtime.ids import new_id
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.tools import Arguments, ToolCall

MOST_ROUNDS = 16
AGENT_PREFIX = "agent:"


@open_ended
class ChatMessage(TypedDict):
    role: str


@open_ended
class ClientFunction(TypedDict):
    name: str


@open_ended
class ClientTool(TypedDict):
    type: Literal["function"]
    function: ClientFunction


ChatTools = Annotated[
    list[Annotated[NamedTool | ToolsetEntry | ClientTool, Field(discriminator="type")]],
    Field(max_length=MOST_ENTRIES),
]


class ModelRefusal(GreenroomError):
    """The model's endpoint turned down the request itself, and would do so again."""


class TurnFailed(GreenroomError):
    """An error that ended a turn. The calls in `tool_runs` stand all the same."""

    def __init__(self, cause: GreenroomError, tool_runs: Sequence[ToolCall], wrote: bool) -> None:
        message = (
            cause.message.replace(" Nothing was written; try again.", "")
            if wrote
            else cause.message
        )
        message += " Tools in this turn have changed data: see tool_runs." * wrote
        retry_after = None if wrote else cause.retry_after
        super().__init__(cause.code, message, field=cause.field, retry_after=retry_after)
        self.tool_runs = list(tool_runs)
        self.is_final = wrote or isinstance(cause, ModelRefusal)


class _Function(Struct):
    name: str | None = None
    arguments: Any = None


class _Part(Struct):
    """A tool call as a model sends it, or in a stream a piece of one."""

    index: int | None = None
    id: str | None = None
    function: _Function = msgspec.field(default_factory=_Function)


class Answer:
    """What the model said in one round, put together from one message or from many deltas."""

    def __init__(self) -> None:
        self.head: JsonObject = {}
        self.choice: JsonObject = {}
        self.usage: Any = None
        self._message: JsonObject = {"role": "assistant", "content": None}
        self.calls: list[JsonObject] = []
        self._open_calls: dict[int | None, JsonObject] = {}  # By their index in a stream.

    def add(self, document: JsonObject) -> JsonObject:
        """Takes a completion or a chunk, and returns what it says apart from tool calls."""
        self.head |= {k: v for k, v in document.items() if k not in ("choices", "usage")}
        self.usage = document.get("usage") or self.usage
        choice = dict(next(iter(document["choices"]), {}))
        try:
            said = msgspec.convert(
                choice.pop("message", None) or choice.pop("delta", None) or {}, JsonObject
            )
            raw_parts = said.get("tool_calls") or []
            parts = msgspec.convert(raw_parts, list[_Part])
        except msgspec.ValidationError:
            raise GreenroomError("upstream_failed", "The model sent a malformed message.") from None
        self.choice |= {name: value for name, value in choice.items() if value is not None}
        for part, raw in zip(parts, raw_parts, strict=True):
            self._add_part(part, raw)
        said = {k: v for k, v in said.items() if v is not None and k not in ("role", "tool_calls")}
        for name, value in said.items():
            before = self._message.get(name)
            is_text = isinstance(before, str) and isinstance(value, str)
            self._message[name] = before + value if is_text else value
        return said

    def message(self, calls: Sequence[JsonObject]) -> JsonObject:
        return self._message | ({"tool_calls": list(calls)} if calls else {})

    def _add_part(self, part: _Part, raw: JsonObject) -> None:
        call = None if part.index is None else self._open_calls.get(part.index)
        # Some providers give every call the index 0, and only a new id and name tell them apart.
        if call is None or (part.function.name and part.id not in (None, "", call["id"])):
            function = {"name": "", "arguments": ""}
            call = {"id": new_id("call"), "type": "function", "function": function}
            self._open_calls[part.index] = call
            self.calls.append(call)
        # Some providers sign a call in a field of their own, and want it back.
        call |= {k: v for k, v in raw.items() if v and k not in ("index", "function")}
        arguments = part.function.arguments or ""
        call["function"]["name"] = part.function.name or call["function"]["name"]
        call["function"]["arguments"] += (
            arguments if isinstance(arguments, str) else as_text(arguments)
        )


def read_arguments(call: JsonObject, limits: Limits) -> Arguments:
    text = call["function"]["arguments"].strip() or "{}"
    if len(encoded := text.encode()) > limits.body_bytes:
        raise invalid(None, f"The arguments are over {limits.body_bytes} bytes.")
    arguments = cleaned(
        parse(encoded, "The text of the arguments"), limits.json_depth, inside="arguments"
    )
    if not isinstance(arguments, dict):
        raise invalid(None, "The arguments must be a JSON object.")
    return Arguments(arguments)


def tool_message(call: JsonObject, run: ToolCall) -> JsonObject:
    return {"role": "tool", "tool_call_id": call["id"], "content": run.text_for_model}


def summed(total: Any, more: Any) -> Any:
    """Token counts over several rounds."""
    if isinstance(total, dict) and isinstance(more, dict):
        return {name: summed(total.get(name), more.get(name)) for name in total | more}
    if type(total) is int and type(more) is int:
        return total + more
    return total if more is None else more


def handover_marks(messages: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, bytes]]:
    """For each message with tool calls, its place and a digest of the conversation up to them.

    Only roles, texts and the first call's id count, since clients add and drop other fields.
    """
    history = hashlib.blake2b()
    for place, message in enumerate(messages):
        match message:
            case {"role": "assistant", "tool_calls": [{"id": call_id}, *_]}:
                history.update(encode_sorted(call_id))
                yield place, history.digest()
            case _:
                history.update(encode_sorted([message["role"], message.get("content")]))


def chunk(
    head: JsonObject, delta: JsonObject | None, finish_reason: str | None = None
) -> JsonObject:
    choices = (
        [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    )
    named = {name: head.get(name) for name in ("id", "created", "model")}
    named |= {name: head[name] for name in ("system_fingerprint", "service_tier") if name in head}
    return named | {"object": "chat.completion.chunk", "choices": choices}


def closing_chunks(
    completion: JsonObject, *, with_text: bool, with_usage: bool
) -> list[JsonObject]:
    """What is left to stream of a completion: all of it, or what follows its text."""
    (choice,) = completion["choices"]
    delta = dict(choice["message"]) if with_text else {}
    if calls := choice["message"].get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    chunks = [chunk(completion, delta)] if with_text or calls else []
    chunks.append(chunk(completion, {}, choice["finish_reason"]))
    if with_usage:
        chunks.append(chunk(completion, None) | {"usage": completion.get("usage")})
    chunks[-1]["tool_runs"] = completion["tool_runs"]
    return chunks
