"""Browsing and searching memories."""

from typing import Any

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply


async def browse(visit: Visit) -> Reply:
    kind = "agent" if visit.asked("about") == "agent" else "user"
    selection: dict[str, Any] = {"memory_type": kind, f"{kind}_id": visit.asked("subject")}
    if query := visit.asked("q"):
        found = await visit.admin.memories.search(**selection, query=query, top_k=30)
        records, cursor, withheld = [hit.record for hit in found.hits], None, found.withheld_count
    else:
        page = await visit.admin.memories.list(**selection, cursor=visit.asked("cursor"))
        records, cursor, withheld = page.records, page.next_cursor, page.withheld_count
    return await visit.show("memories.html", records=records, cursor=cursor, withheld=withheld)


async def one(visit: Visit) -> Reply:
    versions = await visit.admin.memories.history(visit.path["id"])
    return await visit.show("memory.html", versions=versions, record=versions[-1])


async def correct(visit: Visit) -> Reply:
    saved = await visit.admin.memories.update(
        visit.path["id"], visit.typed("content"), expected_version=visit.typed_number("version")
    )
    return visit.go_to(f"memories/{saved.id}", done="corrected")


async def delete(visit: Visit) -> Reply:
    await visit.admin.memories.delete(visit.path["id"])
    return visit.go_to("memories", done="deleted")


PAGES = [
    Page("GET", f"{WORKSPACE}/memories", browse),
    Page("GET", f"{WORKSPACE}/memories/{{id}}", one),
    Page("POST", f"{WORKSPACE}/memories/{{id}}", correct, otherwise=one),
    Page("POST", f"{WORKSPACE}/memories/{{id}}/delete", delete),
]
