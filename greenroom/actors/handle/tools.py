"""Listing and calling tools."""

from collections.abc import Sequence
from typing import Annotated, Any, Unpack

import trio
from pydantic import Field

from greenroom.actors.chat.built_in_tools import BuiltInTools
from greenroom.actors.chat.tool_resolver import EVERY_TOOL, ToolResolver
from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.chat.tool_formats import Format, definition_of
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import Identifier, Name
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.tools import (
    CallRequest,
    Tool,
    ToolCall,
    no_such_tool,
    require_may_pin,
)

CALLER = Needs("reader")  # The verb depends on the tool.
FUNCTIONS = Needs("reader", "tooling")

CallRequests = Annotated[list[CallRequest], Field(description="At most calls_per_request")]


class Tools(Service):
    @operation(CALLER)
    async def call(self, **request: Unpack[CallRequest]) -> ToolCall:
        """Calls a tool. A call that ran and failed is an answer, with an `error_code`."""
        return await ToolResolver(self._core, self._caller).run(await self._by_real_name(request))

    @operation(CALLER)
    async def call_many(
        self, calls: CallRequests, *, idempotency_key: Identifier | None = None
    ) -> Page[ToolCall]:
        """Makes several independent calls at once, and lists their answers in order.

        A call without an idempotency key of its own gets `<idempotency_key>:<its index>`.
        """
        if len(calls) > (limit := self._core.limits.calls_per_request):
            message = f"There are more than {limit} calls (the limit calls_per_request)."
            raise invalid("calls", message)
        for index, request in enumerate(calls):
            if idempotency_key and not request.get("idempotency_key"):
                request["idempotency_key"] = f"{idempotency_key}:{index}"
        admitted = [await self._admit(index, request) for index, request in enumerate(calls)]
        answers: dict[int, ToolCall] = {}

        async def answer(index: int, request: CallRequest, version: int) -> None:
            try:
                answers[index] = await ToolResolver(self._core, self._caller).run(request)
            except GreenroomError as error:  # The other calls may have committed.
                answers[index] = ToolCall.refused(request["name"], version, error)

        async with trio.open_nursery() as nursery:
            for index, (request, version) in enumerate(admitted):
                nursery.start_soon(answer, index, request, version)
        return Page([answers[index] for index in range(len(calls))])

    @operation(CALLER)
    async def list(
        self,
        *,
        toolset: Name | None = None,
        format: Format | None = None,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[Any]:
        """Lists the tools that this key may call, or their definitions in a provider's format.

        Without `format`, an item has name, tool_name, description, parameters, output_schema,
        version, read_only, uses_datastores and pinned.
        """
        if not {"memory", "procedures"}.intersection(self._caller.verbs):
            FUNCTIONS.check(self._caller)
        offered = await ToolResolver(self._core, self._caller).offer(
            [{"type": "toolset", "name": toolset}] if toolset else EVERY_TOOL, field="toolset"
        )

        async def fetch(after: str | None, most: int) -> Sequence[Tool]:
            return [offered[name] for name in sorted(offered) if name > (after or "")][:most]

        page = await paged(fetch, lambda tool: tool.name, limit, cursor)
        if format is None:
            return page
        definitions: Sequence[JsonObject] = await self._core.checkers.run(
            lambda: [definition_of(tool, format) for tool in page.data]
        )
        return Page([*definitions], page.next_cursor)

    async def _by_real_name(self, request: CallRequest) -> CallRequest:
        name = request["name"]
        require_may_pin(self._caller, request.get("version"))
        if (toolset := request.get("toolset")) is None:
            if name.startswith(TOOL_PREFIX):
                FUNCTIONS.check(self._caller)
            return request
        offered = await ToolResolver(self._core, self._caller).offer(
            [{"type": "toolset", "name": toolset}], only=name, field="toolset"
        )
        if name not in offered:
            raise no_such_tool(name, None)
        return offered[name].request(request)

    async def _admit(self, index: int, request: CallRequest) -> tuple[CallRequest, int]:
        """The request by its tool's real name, and the version that it would run."""
        try:
            request = await self._by_real_name(request)
            if not request["name"].startswith(TOOL_PREFIX):
                return request, BuiltInTools(self._core, self._caller).require(request).version
            return request, await self._core.dispatcher.version_for(self._caller, request)
        except GreenroomError as error:
            raise error.on(error.field and f"calls[{index}].{error.field}") from None
