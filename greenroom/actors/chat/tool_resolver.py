"""From a list of names, patterns and toolsets to the tools that one caller may have.

Toolsets are expanded first. Then each tool that is named outright is loaded, under its alias if it
has one, and last the patterns add what is left. Whatever name a tool is shown under, it is looked
up and called by its real one, so that is the name which policy sees.

A tool that a stored list names and the caller cannot have is left out, whether it is disabled,
deleted or hidden. One that the request itself names is an error.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from greenroom.actors.chat.built_in_tools import allowed_built_ins, find_built_in
from greenroom.actors.offloader import Offloader
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.chat.tool_names import WantedNames
from greenroom.runtime.chat.toolsets import MOST_ENTRIES, Entry, ToolEntry, Toolset, is_pattern
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ranges import Range
from greenroom.runtime.transactions.functions import TOOL_PREFIX, Function
from greenroom.runtime.transactions.privileged import may_name, may_run
from greenroom.runtime.transactions.tools import Tool, no_such_tool, require_may_pin
from greenroom.runtime.weights import CHARACTERS_PER_VALUE
from greenroom.storage.chat.toolsets import find_toolset
from greenroom.storage.engine.database import Database, members
from greenroom.storage.transactions.definitions import FUNCTIONS, at_live_version, find_function

EVERY_TOOL: list[Entry] = [{"type": "tool", "name": "*"}]

_CHUNK = 256


class ToolResolver:
    def __init__(
        self, database: Database, offloader: Offloader, caller: Caller, *, is_editing: bool = False
    ) -> None:
        """An admin who `is_editing` a list may name tools that are meant for other callers."""
        self._may_have = may_name if is_editing else may_run
        self._database = database
        self._offloader = offloader
        self._caller = caller
        self._workspace_id = caller.workspace_id
        self._opened: dict[str, Toolset | None] = {}
        self._is_offered: dict[tuple[str, int | None], bool] = {}

    def afresh(self) -> "ToolResolver":
        """One that has read no toolset yet."""
        return ToolResolver(self._database, self._offloader, self._caller)

    async def is_current(self) -> bool:
        """Whether the toolsets that it has read are still as they were."""
        for name, toolset in self._opened.items():
            if toolset != await self._toolset(name):
                return False
        return True

    async def check_list(self, requested: Sequence[Entry]) -> None:
        """Raises what `resolve` would."""
        outright, _ = await self._entries(requested, (), "tools")
        await self._outright(outright, requested, "tools")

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
        outright, wanted = await self._entries(requested, stored, field)
        named = (entry for entry in outright if only in (None, _shown(entry)))
        tools = await self._outright(named, requested, field)
        if only is None:
            return tools | {tool.name: tool for tool in await self._matching(wanted, "", None)}
        if only in wanted and (tool := await self._named(only, None)):
            tools[only] = tool
        return tools

    async def page(
        self, requested: Sequence[Entry], after: str | None, most: int, *, field: str
    ) -> list[Tool]:
        """The first of what `resolve` gives past `after`, by name. It loads little else."""
        outright, wanted = await self._entries(requested, (), field)
        start = Range.after(after).first
        tools = {tool.name: tool for tool in await self._matching(wanted, start, most)}
        page: list[Tool] = []
        for name in sorted(name for name in {*tools, *map(_shown, outright)} if name >= start):
            if len(page) == most:
                break
            if name not in tools:
                named = (entry for entry in outright if _shown(entry) == name)
                tools |= await self._outright(named, requested, field)
            if name in tools:
                page.append(tools[name])
        return page

    async def missing(self, stored: Sequence[Any]) -> list[str]:
        """The tools that a stored list and its toolsets name outright, and that are left out."""
        try:
            entries = await self._expand_toolsets(stored, "tools")
        except GreenroomError as error:
            if error.code != "validation_error":
                raise
            # Using it says what is wrong with its toolsets. It must stay readable, to be mended.
            entries = [entry for entry in stored if entry["type"] == "tool"]
        named = [(e["name"], e.get("version")) for e in entries if not is_pattern(e)]
        for which in named:
            if which not in self._is_offered:
                self._is_offered[which] = await self._named(*which) is not None
        return sorted({name for name, version in named if not self._is_offered[name, version]})

    async def _entries(
        self, requested: Sequence[Entry], stored: Sequence[Any], field: str
    ) -> tuple[list[ToolEntry], WantedNames]:
        """Those that name a tool outright, and the names that the patterns add to them."""
        for entry in requested:
            if entry["type"] == "tool":
                require_may_pin(self._caller, entry.get("version"))
        entries = await self._expand_toolsets([*stored, *requested], field)
        outright = [entry for entry in entries if not is_pattern(entry)]
        patterns = [entry["name"] for entry in entries if is_pattern(entry)]
        taken = {name for entry in outright for name in (entry["name"], _shown(entry))}
        return outright, WantedNames(patterns, self._caller.policy, taken)

    async def _outright(
        self, entries: Iterable[ToolEntry], requested: Sequence[Entry], field: str
    ) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        for entry in entries:
            if (tool := await self._named(entry["name"], entry.get("version"))) is None:
                if entry in requested:
                    raise no_such_tool(entry["name"], entry.get("version")).on(field)
                continue
            name = _shown(entry)
            if tools.setdefault(name, tool := replace(tool, name=name)) != tool:
                raise invalid(field, f"Two different tools would be called {name!r}.")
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
                toolset = self._opened[name] = await self._toolset(name)
                if toolset is None:
                    raise invalid(field, f"There is no toolset {name!r}.")
                listed: list[Any] = toolset.tools
                waiting[:0] = listed
        return tools

    async def _named(self, name: str, version: int | None) -> Tool | None:
        if not name.startswith(TOOL_PREFIX):
            built_in = find_built_in(self._caller, name, version)
            return built_in.shown_to(self._caller) if built_in else None
        found = await self._versions(name.removeprefix(TOOL_PREFIX), version)
        if found and self._may_have(self._caller, *found):
            return Tool.of(found[0], pinned=version is not None)
        return None

    async def _toolset(self, name: str) -> Toolset | None:
        return await find_toolset(self._database, self._workspace_id, Toolset, name)

    async def _versions(self, name: str, version: int | None) -> tuple[Function, Function] | None:
        """The function at this version, and at its live one."""
        found = await find_function(self._database, self._workspace_id, name, version)
        live = found and await at_live_version(self._database, self._workspace_id, found[0])
        return (found[0], live) if found and live else None

    async def _matching(self, wanted: WantedNames, start: str, most: int | None) -> list[Tool]:
        """The first `most` functions from `start`, or some more, and all built-in tools."""
        tools: list[Tool] = []
        size = most or _CHUNK
        has_functions = {"tooling", "call"}.intersection(self._caller.verbs)
        place = wanted.next_function(start) if has_functions else None
        while place and not (most and len(tools) >= most):
            # Names first, so that no definition is read which a pattern or the policy rules out.
            query = FUNCTIONS.enabled_names(
                workspace_id=self._workspace_id, start=place.removeprefix(TOOL_PREFIX), limit=size
            )
            read = [TOOL_PREFIX + name for (name,) in await self._database.rows(query)]
            names = [name for name in read if name in wanted]
            tools += await self._functions(names[:most])
            if most and len(names) > most:
                place = names[most]
            elif len(read) < size:
                break
            elif (place := wanted.next_function(onward := Range.after(read[-1]).first)) == onward:
                size = min(2 * size, _CHUNK)  # Nothing could be skipped.
        built_ins = (each for each in allowed_built_ins(self._caller) if each.name in wanted)
        return tools + [built_in.shown_to(self._caller) for built_in in built_ins]

    async def _functions(self, tool_names: Sequence[str]) -> list[Tool]:
        if not tool_names:
            return []
        names = [(name.removeprefix(TOOL_PREFIX),) for name in tool_names]
        query = FUNCTIONS.find(
            workspace_id=self._workspace_id, version=None, live=True, names=names, limit=len(names)
        )
        rows = await self._database.rows(query)

        def offered() -> list[Tool]:
            functions = (convert(members(row), Function, strict=False) for row in rows)
            return [Tool.of(each) for each in functions if each.offered_to(self._caller)]

        weight = sum(len(definition) for definition, *_ in rows) // CHARACTERS_PER_VALUE
        return await self._offloader.run(weight, self._workspace_id, offered)


def _shown(entry: ToolEntry) -> str:
    return entry.get("alias") or entry["name"]
