"""From a list of tools to those that a caller is offered, and from a name to its call.

Whatever name a tool is shown under, it is offered and called by its real one, so policy sees that.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from greenroom.actors.chat.built_in_tools import BuiltInTools, is_built_in
from greenroom.actors.handle.service import Service
from greenroom.runtime.access.policy import matches
from greenroom.runtime.chat.toolsets import MOST_ENTRIES, Entry, ToolEntry, Toolset, is_pattern
from greenroom.runtime.errors import invalid
from greenroom.runtime.transactions.functions import TOOL_PREFIX, Function
from greenroom.runtime.transactions.tools import (
    CallRequest,
    Tool,
    ToolCall,
    no_such_tool,
    require_may_pin,
)
from greenroom.storage.chat.toolsets import find_toolset
from greenroom.storage.transactions.definitions import FUNCTIONS, stamped_function

EVERY_TOOL: list[Entry] = [{"type": "tool", "name": "*"}]

_CHUNK = 256


class ToolResolver(Service):
    async def offer(
        self,
        requested: Sequence[Entry],
        *,
        stored: Sequence[Any] = (),
        only: str | None = None,
        field: str = "tools",
    ) -> dict[str, Tool]:
        """By the name that a model sees. An admin wrote `stored`, so its versions hold for anyone.

        With `only`, nothing is loaded that could not have that name.
        """
        for entry in requested:
            if entry["type"] == "tool":
                require_may_pin(self._caller, entry.get("version"))
        entries = await self._spelt_out([*stored, *requested], field)
        outright = [entry for entry in entries if not is_pattern(entry)]
        offered: dict[str, Tool] = {}
        for entry in outright:
            if only in (None, name := entry.get("alias") or entry["name"]):
                if (tool := await self._named(entry["name"], entry.get("version"))) is None:
                    raise no_such_tool(entry["name"], entry.get("version")).on(field)
                if offered.setdefault(name, tool := replace(tool, name=name)) != tool:
                    raise invalid(field, f"Two different tools would be called {name!r}.")
        if patterns := [entry["name"] for entry in entries if is_pattern(entry)]:
            taken = {entry["name"] for entry in outright} | offered.keys()
            for tool in await self._candidates(only):
                if tool.name not in taken and any(matches(each, tool.name) for each in patterns):
                    offered[tool.name] = tool
        return offered

    async def confirm(self) -> None:
        await self._core.credentials.confirm(self._caller)

    async def run(self, request: CallRequest) -> ToolCall:
        """`request` has the tool's real name."""
        if is_built_in(request["name"]):
            return await BuiltInTools(self._core, self._caller).call(request)
        return await self._core.dispatcher.call(self._caller, request)

    async def _spelt_out(self, entries: Iterable[Entry], field: str) -> list[ToolEntry]:
        waiting = list(entries)
        opened: set[str] = set()
        tools: list[ToolEntry] = []
        while waiting:
            if len(tools) + len(opened) >= MOST_ENTRIES:
                raise invalid(field, f"The toolsets come to more than {MOST_ENTRIES} entries.")
            entry = waiting.pop(0)
            if entry["type"] == "tool":
                tools.append(entry)
            elif (name := entry["name"]) not in opened:
                opened.add(name)
                toolset = await find_toolset(self._core.database, self._workspace_id, Toolset, name)
                if toolset is None:
                    raise invalid(field, f"There is no toolset {name!r}.")
                members: list[Any] = toolset.tools
                waiting[:0] = members
        return tools

    async def _named(self, name: str, version: int | None) -> Tool | None:
        if not name.startswith(TOOL_PREFIX):
            built_in = BuiltInTools(self._core, self._caller).offered()
            return next((t for t in built_in if t.name == name and version in (None, 1)), None)
        found = await stamped_function(
            self._core.database, self._workspace_id, name.removeprefix(TOOL_PREFIX), version
        )
        if found and found[0].offered_to(self._caller):
            return Tool.of(found[0], pinned=version is not None)
        return None

    async def _candidates(self, only: str | None) -> list[Tool]:
        if only is not None:
            return [tool] if (tool := await self._named(only, None)) else []
        where = {"workspace_id": self._workspace_id, "version": None, "live": True}
        tools: list[Tool] = []
        after = None
        while True:
            query = FUNCTIONS.find(**where, after=after, limit=_CHUNK)
            functions = await self._core.database.all(query, Function)
            tools += (Tool.of(each) for each in functions if each.offered_to(self._caller))
            if len(functions) < _CHUNK:
                return tools + BuiltInTools(self._core, self._caller).offered()
            after = functions[-1].name
