"""Checking a project's toolsets and agents against the tools that there will be."""

from msgspec.structs import replace

from greenroom.actors.chat.tool_resolver import ToolResolver
from greenroom.actors.core import Core
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.chat.toolsets import Toolset
from greenroom.runtime.deployments.planning import Catalog
from greenroom.runtime.deployments.projects import ProjectFields, blaming
from greenroom.runtime.transactions.functions import Function


class PlannedTools(ToolResolver):
    def __init__(self, core: Core, admin: Caller, after: Catalog) -> None:
        super().__init__(core.database, core.offloader, admin, is_editing=True)
        self._after = after

    async def check(self, project: ProjectFields) -> None:
        for name, toolset in project.get("toolsets", {}).items():
            with blaming("toolset", name):
                await self.check_list(toolset["tools"])
        for name, agent in project.get("agents", {}).items():
            with blaming("agent", name):
                await self.check_list(agent.get("tools", []))

    async def _toolset(self, name: str) -> Toolset | None:
        return self._after.toolsets.get(name)

    async def _versions(self, name: str, version: int | None) -> tuple[Function, Function] | None:
        if (live := self._after.functions.get(name)) is None:
            return None
        found = live
        if version not in (None, live.version):
            if (stored := await super()._versions(name, version)) is None:
                return None
            found = stored[0]
        # A function that is out of service must not keep its mended version from being deployed.
        return replace(found, enabled=True), live
