"""Toolsets and agents as rows."""

from typing import TypeVar

from greenroom.runtime.chat.toolsets import Toolset
from greenroom.runtime.documents import as_text
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Query, Statements

PRESETS = Statements("chat/toolsets")

Preset = TypeVar("Preset", bound=Toolset)


def kind_of(preset: type[Toolset]) -> str:
    return preset.__name__.lower()


async def find_preset(
    reader: Reader, workspace_id: str, kind: type[Preset], name: str
) -> Preset | None:
    query = PRESETS.find(workspace_id=workspace_id, kind=kind_of(kind), name=name, limit=1)
    return await reader.first(query, kind)


def preset_query(workspace_id: str, preset: Toolset) -> Query:
    kind = kind_of(type(preset))
    return PRESETS.put(
        workspace_id=workspace_id, kind=kind, name=preset.name, document=as_text(preset)
    )
