"""Browsing, searching and writing procedures. Saving here is the person's approval."""

from typing import Any

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.knowledge.procedures import ProcedureHit


async def browse(visit: Visit) -> Reply:
    rows: list[tuple[object, str | None]]
    if query := visit.asked("q"):
        found = await visit.admin.procedures.search(query, top_k=20)
        rows = [(hit.procedure, await _unambiguous_excerpt(visit, hit)) for hit in found.hits]
        cursor, withheld = None, found.withheld_count
    else:
        page = await visit.admin.procedures.list(cursor=visit.asked("cursor"))
        rows = [(procedure, None) for procedure in page.procedures]
        cursor, withheld = page.next_cursor, page.withheld_count
    return await visit.show("procedures.html", rows=rows, cursor=cursor, withheld=withheld)


async def one(visit: Visit) -> Reply:
    procedures = visit.admin.procedures
    procedure = await procedures.get(visit.path["id"])
    return await visit.show(
        "procedure.html",
        procedure=procedure,
        included=[await procedures.get(id) for id in procedure.includes],
        versions=await procedures.history(procedure.procedure_id),
        key_names=await visit.key_names(),
    )


async def editor(visit: Visit) -> Reply:
    procedures = visit.admin.procedures
    procedure = await procedures.get(visit.path["id"]) if "id" in visit.path else None
    includable = {p.procedure_id: p.name for p in (await procedures.list(limit=200)).procedures}
    for id in procedure.includes if procedure else ():
        includable[id] = (await procedures.get(id)).name
    includable.pop(visit.path.get("id", ""), None)
    return await visit.show("procedure_editor.html", procedure=procedure, includable=includable)


async def save(visit: Visit) -> Reply:
    fields: dict[str, Any] = {
        name: visit.typed(name) for name in ("name", "description", "content")
    }
    fields |= {
        "includes": visit.form.getlist("includes"),
        "reason": visit.typed("reason") or None,
        "visibility": visit.typed("visibility") or "team",
    }
    if id := visit.path.get("id"):
        expected = visit.typed_number("version")
        saved = await visit.admin.procedures.update(id, **fields, expected_version=expected)
    else:
        saved = await visit.admin.procedures.create(**fields)
    return visit.go_to(f"procedures/{saved.procedure_id}", done="published")


async def retire(visit: Visit) -> Reply:
    retired = await visit.admin.procedures.retire(visit.path["id"])
    return visit.go_to(f"procedures/{retired.procedure_id}", done="retired")


async def _unambiguous_excerpt(visit: Visit, hit: ProcedureHit) -> str | None:
    """An author's own <mark> cannot be told from the search's, and must stay text."""
    whole = await visit.admin.procedures.get(hit.procedure.procedure_id)
    return None if "mark>" in whole.name + whole.description + whole.content else hit.excerpt


PAGES = [
    Page("GET", f"{WORKSPACE}/procedures", browse),
    Page("GET", f"{WORKSPACE}/procedures/new", editor),
    Page("POST", f"{WORKSPACE}/procedures/new", save, otherwise=editor),
    Page("GET", f"{WORKSPACE}/procedures/{{id}}", one),
    Page("GET", f"{WORKSPACE}/procedures/{{id}}/edit", editor),
    Page("POST", f"{WORKSPACE}/procedures/{{id}}/edit", save, otherwise=editor),
    Page("POST", f"{WORKSPACE}/procedures/{{id}}/retire", retire),
]
