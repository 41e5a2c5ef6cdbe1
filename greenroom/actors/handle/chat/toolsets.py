"""Toolsets and agents."""

from typing import Any, Generic, Unpack

from msgspec.structs import replace

from greenroom.actors.chat.tool_resolver import ToolResolver
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.chat.toolsets import Agent, AgentFields, Entries, Toolset
from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.fields import Name
from greenroom.runtime.ids import now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.chat.toolsets import TOOLSETS as SQL
from greenroom.storage.chat.toolsets import (
    AnyToolset,
    find_toolset,
    kind_of,
    list_toolsets,
    toolset_query,
)
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Reader

# Persons use them, but do not get to read an agent's instructions.
READER = Needs("reader", "tooling", no_persons=True)
ADMIN = Needs("admin", "tooling")


class _StoredToolsets(Service, Generic[AnyToolset]):
    _type: type[AnyToolset]

    async def _find(self, reader: Reader, name: str) -> AnyToolset:
        if (toolset := await find_toolset(reader, self._workspace_id, self._type, name)) is None:
            raise not_found(kind_of(self._type))
        return toolset

    async def _get(self, name: str) -> AnyToolset:
        return await self._shown(await self._find(self._core.database, name), self._resolver())

    async def _list(self, limit: int, cursor: str | None) -> Page[AnyToolset]:
        database, resolver = self._core.database, self._resolver()
        page = await list_toolsets(database, self._workspace_id, self._type, limit, cursor)
        return Page([await self._shown(each, resolver) for each in page.data], page.next_cursor)

    async def _shown(self, toolset: AnyToolset, resolver: ToolResolver) -> AnyToolset:
        if self._caller.role != "admin":
            return toolset.shown_to(self._caller)
        # An update replaces the whole list, so an admin would drop the entries that it cannot see.
        return replace(toolset, missing=await resolver.missing(toolset.tools))

    def _resolver(self) -> ToolResolver:
        core, caller = self._core, self._caller
        return ToolResolver(
            core.database, core.offloader, caller, is_editing=caller.role == "admin"
        )

    async def _save(self, name: str, fields: Any, *, is_new: bool) -> AnyToolset:
        kind, now = kind_of(self._type), now_ms()
        # A list that cannot be resolved is refused now, and not first when it is used.
        resolver, tools = self._resolver(), fields.get("tools", [])
        await resolver.resolve(tools)
        if not (is_new or "tools" in fields):
            tools = (await self._find(self._core.database, name)).tools
        missing = await resolver.missing(tools)  # Now, since nothing may fail after the commit.
        async with self._core.database.transaction(self._lock) as transaction:
            if not is_new:
                before = await self._find(transaction, name)
            elif await find_toolset(transaction, self._workspace_id, self._type, name):
                raise GreenroomError("already_exists", f"The {kind} {name!r} exists.", field="name")
            else:
                before = self._type(name, [], now, now)
            toolset = replace(before, **fields, updated_at=now)
            await transaction.execute(
                toolset_query(self._workspace_id, toolset),
                self._audit(f"{kind}.{'created' if is_new else 'updated'}", {"name": name}),
            )
        return replace(toolset, missing=missing)

    async def _delete(self, name: str) -> None:
        kind = kind_of(self._type)
        async with self._core.database.transaction(self._lock) as transaction:
            await self._find(transaction, name)
            await transaction.execute(
                SQL.delete(workspace_id=self._workspace_id, kind=kind, name=name),
                self._audit(f"{kind}.deleted", {"name": name}),
            )

    @property
    def _lock(self) -> dict[str, bool]:
        return {locks.catalog(self._workspace_id): True}


class Toolsets(_StoredToolsets[Toolset]):
    _type = Toolset

    @operation(ADMIN)
    async def create(self, name: Name, tools: Entries) -> Toolset:
        """Stores a list of tools under a name."""
        return await self._save(name, {"tools": tools}, is_new=True)

    @operation(READER)
    async def get(self, name: str) -> Toolset:
        """Reads a toolset."""
        return await self._get(name)

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Toolset]:
        """Lists toolsets by name."""
        return await self._list(limit, cursor)

    @operation(ADMIN)
    async def update(self, name: str, tools: Entries) -> Toolset:
        """Replaces a toolset's tools."""
        return await self._save(name, {"tools": tools}, is_new=False)

    @operation(ADMIN)
    async def delete(self, name: str) -> None:
        """Deletes a toolset. Whatever still names it is refused when it is used."""
        await self._delete(name)


class Agents(_StoredToolsets[Agent]):
    _type = Agent

    @operation(ADMIN)
    async def create(self, name: Name, **fields: Unpack[AgentFields]) -> Agent:
        """Stores an agent, which a conversation names as the model `agent:<name>`."""
        return await self._save(name, fields, is_new=True)

    @operation(READER)
    async def get(self, name: str) -> Agent:
        """Reads an agent."""
        return await self._get(name)

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Agent]:
        """Lists agents by name."""
        return await self._list(limit, cursor)

    @operation(ADMIN)
    async def update(self, name: str, **fields: Unpack[AgentFields]) -> Agent:
        """Changes the fields given."""
        return await self._save(name, fields, is_new=False)

    @operation(ADMIN)
    async def delete(self, name: str) -> None:
        """Deletes an agent."""
        await self._delete(name)
