"""From a list of names, patterns and toolsets to the tools that one caller may have.

Toolsets are expanded first. Then each tool that is named outright is loaded, under its alias if it
has one, and last the patterns add what is left. Whatever name a tool is shown under, it is looked
up and called by its real one, so that is the name which policy sees.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from greenroom.actors.chat.built_in_tools import allowed_built_ins, find_built_in
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.policy import matches
from greenroom.runtime.chat.toolsets import MOST_ENTRIES, Entry, ToolEntry, Toolset, is_pattern
from greenroom.runtime.errors import invalid
from greenroom.runtime.transactions.functions import TOOL_PREFIX, Function
from greenroom.runtime.transactions.privileged import may_run
from greenroom.runtime.transactions.tools import Tool, no_such_tool, require_may_pin
from greenroom.storage.chat.toolsets import find_toolset
from greenroom.storage.engine.database import Database
from greenroom.storage.transactions.definitions import FUNCTIONS, at_live_version, stamped_function

EVERY_TOOL: list[Entry] = [{"type": "tool", "name": "*"}]

_CHUNK = 256


class ToolResolver:
    def __init__(self, database: Database, caller: Caller) -> None:
        self._database = database
        self._caller = caller
        self._workspace_id = caller.workspace_id

    async def resolve(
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
        entries = await self._expand_toolsets([*stored, *requested], field)
        outright = [entry for entry in entries if not is_pattern(entry)]
        tools: dict[str, Tool] = {}
        for entry in outright:
            if only in (None, name := entry.get("alias") or entry["name"]):
                if (tool := await self._named(entry["name"], entry.get("version"))) is None:
                    raise no_such_tool(entry["name"], entry.get("version")).on(field)
                if tools.setdefault(name, tool := replace(tool, name=name)) != tool:
                    raise invalid(field, f"Two different tools would be called {name!r}.")
        if patterns := [entry["name"] for entry in entries if is_pattern(entry)]:
            taken = {entry["name"] for entry in outright} | tools.keys()
            for tool in await self._candidates(only):
                if tool.name not in taken and any(matches(each, tool.name) for each in patterns):
                    tools[tool.name] = tool
        return tools

    async def _expand_toolsets(self, entries: Iterable[Entry], field: str) -> list[ToolEntry]:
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
                toolset = await find_toolset(self._database, self._workspace_id, Toolset, name)
                if toolset is None:
                    raise invalid(field, f"There is no toolset {name!r}.")
                members: list[Any] = toolset.tools
                waiting[:0] = members
        return tools

    async def _named(self, name: str, version: int | None) -> Tool | None:
        if not name.startswith(TOOL_PREFIX):
            built_in = find_built_in(self._caller, name, version)
            return built_in.shown_to(self._caller) if built_in else None
        found = await stamped_function(
            self._database, self._workspace_id, name.removeprefix(TOOL_PREFIX), version
        )
        live = found and await at_live_version(self._database, self._workspace_id, found[0])
        if found and live and may_run(self._caller, found[0], live):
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
            functions = await self._database.all(query, Function)
            tools += (Tool.of(each) for each in functions if each.offered_to(self._caller))
            if len(functions) < _CHUNK:
                built_ins = allowed_built_ins(self._caller)
                return tools + [built_in.shown_to(self._caller) for built_in in built_ins]
            after = functions[-1].name
