"""Anthropic's Messages API.

The model wants its thinking back, unchanged, with the results of its calls. Its signature holds
only after the very prompt that the model had then, and the request is refused otherwise. That
prompt can change while a client runs a tool of its own. So an answer notes a digest of its prompt,
and its thinking is left out wherever that digest does not match.
"""

import hashlib
import re
from typing import Any

from greenroom.runtime.documents import (
    JsonObject,
    decode,
    encode_as_written,
    encode_sorted,
)
from greenroom.runtime.errors import invalid
from greenroom.runtime.providers.exchange import (
    ORIGINAL,
    Exchange,
    delta_chunk,
    fields_to_translate,
    last_chunk,
    pop_token_limit,
    present,
    token_usage,
    tool_call,
)
from greenroom.runtime.providers.messages import as_parts

VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 16_384  # The protocol requires a limit, and thinking counts towards it.

_SYSTEM_ROLES = ("system", "developer")
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_ENDINGS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "schema_enforcement_failed": "length",
    "refusal": "content_filter",
}
# For each kind of delta, the field that holds its piece and the field in which a client gets it.
_DELTAS = {
    "text_delta": ("text", "content"),
    "thinking_delta": ("thinking", "reasoning_content"),
    "signature_delta": ("signature", None),
    "input_json_delta": ("partial_json", None),
}


class Anthropic(Exchange):
    path = "/messages"
    may_end_with_done = False
    has_arguments_as_objects = True

    def __init__(self, body: JsonObject) -> None:
        self._prompt = hashlib.blake2b(digest_size=16)
        super().__init__(body)
        self._answer: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._streamed: set[str] = set()

    @staticmethod
    def headers(key: str | None) -> dict[str, str]:
        """Servers that speak this protocol differ in which header they take the key from."""
        return {"anthropic-version": VERSION} | ({"x-api-key": key} if key else {})

    def _translated(self, body: JsonObject) -> JsonObject:
        fields = fields_to_translate(body)
        messages = fields.pop("messages")
        system = [each for each in messages if each["role"] in _SYSTEM_ROLES]
        if blocks := [block for each in system for block in _blocks(each.get("content"))]:
            fields["system"] = blocks
        if "tools" in fields:
            fields["tools"] = [_tool(each["function"]) for each in fields["tools"]]
        self._prompt.update(encode_sorted([fields.get(k) for k in ("model", "system", "tools")]))
        fields["messages"] = self._turns([m for m in messages if m["role"] not in _SYSTEM_ROLES])
        _translate_options(fields)
        return fields

    def _turns(self, messages: list[JsonObject]) -> list[JsonObject]:
        """Neighbours of one role are joined, since all results of a round must be one message."""
        turns: list[JsonObject] = []
        for message in messages:
            role = "user" if message["role"] == "tool" else message["role"]
            if not (blocks := self._content(message)):
                continue
            self._prompt.update(encode_sorted([role, blocks]))
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
        return turns

    def _content(self, message: JsonObject) -> list[JsonObject]:
        content = message.get("content")
        if message["role"] == "tool":
            result = content if isinstance(content, str) else _blocks(content)
            call_id = _call_id(message["tool_call_id"])
            return [{"type": "tool_result", "tool_use_id": call_id, "content": result}]
        calls = {call["id"]: _tool_use(call) for call in message.get("tool_calls") or ()}
        original = message.get(ORIGINAL, {})
        if original.get("prompt") != self._prompt.hexdigest():
            return [*_blocks(content), *calls.values()]
        blocks = (
            calls.get(block["id"]) if block["type"] == "tool_use" else present(**block)
            for block in original["anthropic"]
        )
        return [block for block in blocks if block and not _is_blank(block)]

    def completion(self, answer: JsonObject) -> JsonObject:
        blocks, ending = answer["content"], _ENDINGS.get(answer.get("stop_reason") or "", "stop")
        # A call that was cut off can have a well-formed part of its input, and must not run on it.
        cut_off = blocks[-1] if blocks and ending != "stop" else None
        calls = [
            tool_call(each["id"], each["name"], "" if each is cut_off else _arguments(each))
            for each in blocks
            if each["type"] == "tool_use"
        ]
        message: JsonObject = {"role": "assistant", "content": _joined(blocks, "text")}
        message |= present(reasoning_content=_joined(blocks, "thinking"), tool_calls=calls or None)
        if calls:
            message[ORIGINAL] = {"anthropic": blocks, "prompt": self._prompt.hexdigest()}
        choice = {"index": 0, "message": message, "finish_reason": ending}
        return {"model": answer.get("model"), "choices": [choice], "usage": _usage(answer)}

    def chunk(self, event: JsonObject) -> JsonObject | None:
        match event["type"]:
            case "message_start":
                self._answer = event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if event["delta"]["type"] in _DELTAS:
                field, shown_as = _DELTAS[event["delta"]["type"]]
                block, piece = self._blocks[event["index"]], event["delta"][field]
                block[field] = (block.get(field) or "") + piece
                if shown_as:
                    self._streamed.add(shown_as)
                    return delta_chunk(self._answer.get("model"), {shown_as: piece})
            case "message_delta":
                usage = self._answer.get("usage", {}) | present(**event.get("usage", {}))
                self._answer |= event["delta"] | {"usage": usage}
            case "message_stop":
                self.is_over = True
                whole = self.completion(self._answer | {"content": [*self._blocks.values()]})
                return last_chunk(whole, self._streamed)
        return None


def _translate_options(fields: JsonObject) -> None:
    output = {}
    if (effort := fields.pop("reasoning_effort", None)) == "none":
        fields.setdefault("thinking", {"type": "disabled"})
    elif effort:
        fields.setdefault("thinking", {"type": "adaptive"})
        output["effort"] = "low" if effort == "minimal" else effort
    match fields.pop("response_format", None):
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            output["format"] = {"type": "json_schema", "schema": schema}
        case None | {"type": "text"}:
            pass
        case _:
            raise invalid("response_format", "This model takes response_format as a json_schema.")
    if output:
        fields["output_config"] = fields.get("output_config", {}) | output

    budget = fields.get("thinking", {}).get("budget_tokens", 0)
    fields["max_tokens"] = pop_token_limit(fields) or DEFAULT_MAX_TOKENS + budget
    if stop := fields.pop("stop", None):
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := fields.pop("safety_identifier", fields.pop("user", None)):
        fields["metadata"] = {"user_id": user}

    is_serial = fields.pop("parallel_tool_calls", True) is False
    if is_serial or "tool_choice" in fields:
        choice = _tool_choice(fields.get("tool_choice", "auto"))
        is_serial &= choice["type"] != "none"
        fields["tool_choice"] = choice | ({"disable_parallel_tool_use": True} if is_serial else {})


def _tool_choice(choice: Any) -> JsonObject:
    """The protocol has no list of allowed tools. The turn itself refuses a call of another."""
    match choice:
        case "auto" | "none":
            return {"type": choice}
        case "required" | {"allowed_tools": {"mode": "required"}} | {"mode": "required"}:
            return {"type": "any"}
        case {"type": "allowed_tools"}:
            return {"type": "auto"}
        case {"type": "function", "function": {"name": name}} | {"type": "function", "name": name}:
            return {"type": "tool", "name": name}
    raise invalid("tool_choice", "tool_choice must be auto, none, required or a function.")


def _tool(function: JsonObject) -> JsonObject:
    return present(
        name=function["name"],
        description=function.get("description"),
        input_schema={"type": "object"} | (function.get("parameters") or {}),
        strict=function.get("strict") or None,
    )


def _blocks(content: Any) -> list[JsonObject]:
    return [block for block in map(_block, as_parts(content or [])) if not _is_blank(block)]


def _block(part: JsonObject) -> JsonObject:
    match part:
        case {"type": "image_url", "image_url": {"url": url}}:
            return {"type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": url}}:
            return {"type": "document", "source": _source(url)}
        case {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
    return part


def _source(url: str) -> JsonObject:
    if inline := _DATA_URL.match(url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def _is_blank(block: JsonObject) -> bool:
    """The provider refuses a text that is empty or all white space."""
    return block["type"] == "text" and not block["text"].strip()


def _tool_use(call: JsonObject) -> JsonObject:
    name, arguments = call["function"]["name"], decode(call["function"]["arguments"])
    return {"type": "tool_use", "id": _call_id(call["id"]), "name": name, "input": arguments}


def _call_id(given: str) -> str:
    """A history from another provider can have ids with characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", given)


def _arguments(block: JsonObject) -> str:
    return block.get("partial_json") or encode_as_written(block["input"]).decode()


def _joined(blocks: list[JsonObject], kind: str) -> str | None:
    return "".join(block[kind] for block in blocks if block["type"] == kind) or None


def _usage(answer: JsonObject) -> JsonObject | None:
    """Here `input_tokens` leaves out the tokens that were read from the cache or written to it."""
    if not (usage := answer.get("usage")):
        return None
    cached = usage.get("cache_read_input_tokens") or 0
    prompt = usage.get("input_tokens", 0) + cached + (usage.get("cache_creation_input_tokens") or 0)
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return token_usage(prompt, usage["output_tokens"], cached, thinking)
