"""Conversations: Chat Completions, with Greenroom's tools run on the server."""

from dataclasses import replace
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from greenroom.actors.chat.tool_resolver import ToolResolver
from greenroom.actors.chat.turn import SendChunk, Turn
from greenroom.actors.chat.turn_log import TurnLog
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import Caller, Needs
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.chat.conversations import (
    AGENT_PREFIX,
    ChatMessage,
    ChatTools,
    closing_chunks,
)
from greenroom.runtime.chat.tool_formats import definition_of
from greenroom.runtime.chat.toolsets import Agent
from greenroom.runtime.documents import JsonObject, canonical, encode, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import Identifier
from greenroom.runtime.ids import now_us
from greenroom.storage.chat.toolsets import find_toolset


class Chat(Service):
    _send_chunk: SendChunk | None = None

    def streaming(self, send_chunk: SendChunk) -> "Chat":
        """A chat that, for a request with `stream`, awaits `send_chunk` with each chunk."""
        chat = Chat(self._core, self._caller)
        chat._send_chunk = send_chunk
        return chat

    @operation(Needs("reader", "chat"))
    async def complete(
        self,
        /,
        *,
        messages: Annotated[list[ChatMessage], Field(min_length=1)],
        model: Annotated[str | None, Field(description="A model, or agent:<name>")] = None,
        tools: ChatTools | None = None,
        subject: Annotated[Identifier | None, Field(description="The person it is for")] = None,
        stream: bool | None = False,
        stream_options: JsonObject | None = None,
        n: Literal[1] | None = 1,
        idempotency_key: Identifier | None = None,
        **upstream: Any,
    ) -> JsonObject:
        """Takes a turn, in OpenAI's format. Fields that are not listed are passed to the model."""
        if self._core.model is None:
            raise GreenroomError("upstream_failed", "This server was started without --model-url.")
        if stream and self._send_chunk is None:
            raise invalid("stream", "To stream, use chat.streaming(send_chunk).complete(...).")
        send_chunk = _with_one_role(self._send_chunk) if stream and self._send_chunk else None
        caller = self._speaker(subject)
        said = cast(list[JsonObject], messages)
        off_loop = self._core.checkers.run
        request = await off_loop(lambda: canonical(encode([said, model, tools, upstream])))
        log = TurnLog(self._core.database, CallContext(caller, idempotency_key), request)

        if (completion := (earlier := await log.earlier_completion())) is None:
            agent = await self._agent(model)
            resolver = ToolResolver(self._core, caller)
            named = [tool for tool in tools or () if tool["type"] != "function"]
            offered = await resolver.offer(named, stored=agent.tools)
            theirs = {t["function"]["name"]: t for t in tools or () if t["type"] == "function"}
            if shared := sorted(theirs.keys() & offered.keys()):
                raise invalid("tools", f"Two different tools are called {shared[0]!r}.")
            ours = await off_loop(lambda: [definition_of(t, "openai") for t in offered.values()])
            system = (
                [{"role": "system", "content": agent.instructions}] if agent.instructions else []
            )
            optional = {
                "model": agent.model,
                "tools": [*ours, *theirs.values()],
                "stream_options": stream_options,
            }
            body = upstream | {name: value for name, value in optional.items() if value}
            if "tools" not in body:  # Patterns may match nothing, and providers then refuse these.
                body = {k: body[k] for k in body if k not in ("tool_choice", "parallel_tool_calls")}
            completion = await Turn(
                model=self._core.model,
                resolver=resolver,
                log=log,
                limits=self._core.limits,
                body=body | {"messages": system + await log.restored(said)},
                client_messages=said,
                tools=offered,
                client_tools=set(theirs),
                send_chunk=send_chunk,
            ).take()

        if send_chunk:
            with_usage = bool((stream_options or {}).get("include_usage"))
            for chunk in closing_chunks(completion, with_text=bool(earlier), with_usage=with_usage):
                await send_chunk(chunk)
        return completion

    def _speaker(self, subject: str | None) -> Caller:
        caller = self._caller if subject is None else self._caller.for_person(subject)
        # From now, so that an erasure during the turn stops the rest of it.
        return replace(caller, issued_at_us=caller.issued_at_us or now_us())

    async def _agent(self, model: str | None) -> Agent:
        """The stored agent, or a plain model as one without instructions or tools."""
        if not (model and model.startswith(AGENT_PREFIX)):
            return Agent("", [], 0, 0, model)
        name = model.removeprefix(AGENT_PREFIX)
        if agent := await find_toolset(self._core.database, self._workspace_id, Agent, name):
            return agent
        raise invalid("model", f"There is no agent {printable(name)!r}.")


def _with_one_role(send_chunk: SendChunk) -> SendChunk:
    """Clients join the deltas, so the first must name the role and no other may."""
    role = {"role": "assistant"}

    async def send(chunk: JsonObject) -> None:
        for choice in chunk["choices"]:
            choice["delta"] = role | choice["delta"]
            role.clear()
        await send_chunk(chunk)

    return send
