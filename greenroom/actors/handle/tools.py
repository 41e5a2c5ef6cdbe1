"""Listing and calling tools."""

from collections.abc import Sequence
from typing import Annotated, Unpack

import trio
from pydantic import Field

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.callers import Needs
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.functions import Function
from greenroom.runtime.ids import new_id
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.tools import CallRequest, Tool, ToolCall
from greenroom.storage.definitions import FUNCTIONS as SQL

CALLER = Needs("reader", "tooling")

CallRequests = Annotated[list[CallRequest], Field(description="At most calls_per_request")]


class Tools(Service):
    @operation(CALLER)
    async def call(self, **request: Unpack[CallRequest]) -> ToolCall:
        """Calls a tool. A call that ran and failed is an answer, with an `error_code`."""
        return await self._core.dispatcher.call(self._caller, request)

    @operation(CALLER)
    async def call_many(self, calls: CallRequests) -> Page[ToolCall]:
        """Makes several independent calls at once, and lists their answers in order."""
        if len(calls) > (limit := self._core.limits.calls_per_request):
            raise invalid(
                "calls", f"There are more than {limit} calls (the limit calls_per_request)."
            )
        versions: Sequence[int] = [await self._version(*each) for each in enumerate(calls)]
        answers: dict[int, ToolCall] = {}

        async def answer(index: int, request: CallRequest) -> None:
            try:
                answers[index] = await self._core.dispatcher.call(self._caller, request)
            except GreenroomError as error:  # The other calls may have committed.
                identity = (new_id("call"), request["name"], versions[index])
                answers[index] = ToolCall(*identity, "failed", error.message, error.code)

        async with trio.open_nursery() as nursery:
            for index, request in enumerate(calls):
                nursery.start_soon(answer, index, request)
        return Page([answers[index] for index in range(len(calls))])

    @operation(CALLER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Tool]:
        """Lists the tools that this key may call."""
        where = {"workspace_id": self._workspace_id, "version": None, "live": True}
        functions = await paged(
            lambda after, most: self._core.database.all(
                SQL.find(**where, after=after, limit=most), Function
            ),
            lambda function: function.name,
            limit,
            cursor,
            visible=lambda function: function.offered_to(self._caller),
        )
        tools = [
            Tool(f.tool_name, f.description, f.parameters, f.output_schema, f.version, not f.writes)
            for f in functions.data
        ]
        return Page(tools, functions.next_cursor)

    async def _version(self, index: int, request: CallRequest) -> int:
        try:
            plan = await self._core.dispatcher.plan_call(self._caller, request)
        except GreenroomError as error:
            raise error.on(error.field and f"calls[{index}].{error.field}") from None
        return next(found.function.version for found in plan.functions.values() if found)
