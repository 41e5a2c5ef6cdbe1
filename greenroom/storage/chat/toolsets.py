"""Toolsets and agents as rows."""

from typing import TypeVar

from greenroom.runtime.chat.toolsets import Toolset
from greenroom.runtime.documents import as_text
from greenroom.runtime.paging import Page
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Query, Statements
from greenroom.storage.paging import paged

TOOLSETS = Statements("chat/toolsets")

AnyToolset = TypeVar("AnyToolset", bound=Toolset)


def kind_of(toolset: type[Toolset]) -> str:
    return toolset.__name__.lower()


async def find_toolset(
    reader: Reader, workspace_id: str, kind: type[AnyToolset], name: str
) -> AnyToolset | None:
    query = TOOLSETS.find(workspace_id=workspace_id, kind=kind_of(kind), name=name, limit=1)
    return await reader.first(query, kind)


async def list_toolsets(
    reader: Reader, workspace_id: str, kind: type[AnyToolset], limit: int, cursor: str | None
) -> Page[AnyToolset]:
    where = {"workspace_id": workspace_id, "kind": kind_of(kind)}
    return await paged(
        lambda after, most: reader.all(TOOLSETS.find(**where, after=after, limit=most), kind),
        lambda toolset: toolset.name,
        limit,
        cursor,
    )


def toolset_query(workspace_id: str, toolset: Toolset) -> Query:
    kind = kind_of(type(toolset))
    return TOOLSETS.put(
        workspace_id=workspace_id, kind=kind, name=toolset.name, document=as_text(toolset)
    )
