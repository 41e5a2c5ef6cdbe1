"""Chat Completions as Greenroom takes them, and the parts of a turn that need no waiting."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.chat.toolsets import MOST_ENTRIES, NamedTool, ToolsetEntry
from greenroom.runtime.documents import JsonObject, cleaned, encode_sorted, parse
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import open_ended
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


class ChatModel(Struct, frozen=True, tag_field="object", tag="model"):
    """What a conversation can name as its `model`."""

    id: str
    created: int  # Unix seconds, as OpenAI has it. 0 where it is not known.
    owned_by: str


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
    head: JsonObject,
    delta: JsonObject | None,
    finish_reason: str | None = None,
    logprobs: JsonObject | None = None,
) -> JsonObject:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    choices = [] if delta is None else [choice | ({"logprobs": logprobs} if logprobs else {})]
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
    logprobs = choice.get("logprobs") if with_text else None
    chunks = [chunk(completion, delta, logprobs=logprobs)] if with_text or calls else []
    chunks.append(chunk(completion, {}, choice["finish_reason"]))
    if with_usage:
        chunks.append(chunk(completion, None) | {"usage": completion.get("usage")})
    chunks[-1]["tool_runs"] = completion["tool_runs"]
    return chunks
