"""One request to a model and its answer, in the protocol of the model's endpoint.

Greenroom thinks in Chat Completions: conversations and extraction build such a request, and read
such an answer. `Exchange` passes both on. Its subclasses in `responses.py` and `anthropic.py`
translate them, and know nothing of rounds, tools or HTTP.

Chat Completions has no place for signed or encrypted reasoning, which a model wants back with the
results of its calls. So a translated answer keeps the provider's own output under `ORIGINAL`, and
a later request sends that in place of the message. Clients neither see nor set that field.
"""

from typing import Any, ClassVar

from greenroom.runtime.documents import JsonObject

ORIGINAL = "original_output"

# Many clients send these values with every request. They ask for nothing, but the other protocols
# do not have the fields, and would refuse the request.
_IDLE_VALUES = {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "stop": []}


class Exchange:
    """Chat Completions itself. A subclass may raise any of `MALFORMED` at a wrong shape."""

    path: ClassVar[str] = "/chat/completions"
    # Whether `[DONE]` alone completes a stream. It cannot where the calls come in the last event.
    may_end_with_done: ClassVar[bool] = True
    # Whether a whole answer has the arguments of its tool calls as JSON objects, and not as text.
    has_arguments_as_objects: ClassVar[bool] = False

    def __init__(self, body: JsonObject) -> None:
        self.is_over = False  # Whether the protocol's last event has come.
        self.request = self._translated(body)

    @staticmethod
    def headers(key: str | None) -> dict[str, str]:
        """What the protocol needs besides the key as a bearer token."""
        return {}

    def do_without(self, parameter: str | None) -> bool:
        """Takes back what the translation has added to a refused parameter. False if nothing."""
        return False

    def completion(self, answer: JsonObject) -> JsonObject:
        return answer

    def chunk(self, event: JsonObject) -> JsonObject | None:
        """None for an event that tells the client nothing yet."""
        return event

    def _translated(self, body: JsonObject) -> JsonObject:
        if "messages" not in body:
            return body
        return body | {"messages": [*map(without_original, body["messages"])]}


MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def without_original(message: JsonObject) -> JsonObject:
    if ORIGINAL not in message:
        return message
    return {name: value for name, value in message.items() if name != ORIGINAL}


def fields_to_translate(body: JsonObject) -> JsonObject:
    """A copy without the fields that say nothing. Both other protocols always stream the usage."""
    return {
        name: value
        for name, value in body.items()
        if value not in (None, _IDLE_VALUES.get(name)) and name != "stream_options"
    }


def pop_token_limit(fields: JsonObject) -> Any:
    return fields.pop("max_completion_tokens", fields.pop("max_tokens", None))


def present(**fields: Any) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def tool_call(call_id: str, name: str, arguments: str) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def token_usage(prompt: int, completion: int, cached: int, reasoning: int) -> JsonObject:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


def delta_chunk(model: Any, delta: JsonObject, logprobs: JsonObject | None = None) -> JsonObject:
    return {"model": model, "choices": [{"index": 0, "delta": delta, "logprobs": logprobs}]}


def last_chunk(completion: JsonObject, streamed: set[str]) -> JsonObject:
    """The rest of a completion, whose message's `streamed` fields have been sent in pieces."""
    choice = dict(completion["choices"][0])
    delta = {name: value for name, value in choice.pop("message").items() if name not in streamed}
    if streamed:
        choice.pop("logprobs", None)
    return completion | {"choices": [choice | {"delta": delta}]}
