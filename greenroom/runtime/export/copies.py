"""New ids for a copy. A master key reads a whole account, so an id must name one thing in it."""

import uuid
from collections.abc import Container

from msgspec.structs import replace

from greenroom.runtime.export.items import Item


def ids_in(item: Item) -> list[str]:
    if item.type == "procedure_version":
        procedure, version = item.value
        return [procedure.id, *version.includes]
    return [item.value.id] if item.type in ("memory", "memory_version") else []


def renamed(item: Item, taken: Container[str], workspace_id: str) -> Item:
    """A new id follows from the old one, so lines agree without anything being remembered."""

    def own(id: str) -> str:
        if id not in taken:
            return id
        fresh = uuid.uuid5(uuid.NAMESPACE_OID, workspace_id + id)
        # A memory keeps the start of its id, by which lists and turns are ordered.
        return f"pr_{fresh}" if id.startswith("pr_") else f"{id[:30]}-{fresh.hex[:12]}"

    if item.type == "procedure_version":
        procedure, version = item.value
        version = replace(version, includes=[*map(own, version.includes)])
        return item._replace(value=(replace(procedure, id=own(procedure.id)), version))
    return item._replace(value=replace(item.value, id=own(item.value.id))) if ids_in(item) else item
