"""The overview of functions, and the audit trail."""

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.access.audit import RECENT_CALLS


async def functions(visit: Visit) -> Reply:
    return await visit.show(
        "functions.html",
        page=await visit.admin.functions.list(cursor=visit.asked("cursor")),
        totals=await visit.admin.audit.recent_calls(),
        window=RECENT_CALLS,
    )


async def function(visit: Visit) -> Reply:
    functions, id = visit.admin.functions, visit.path["id"]
    return await visit.show(
        "function.html",
        function=await functions.get(id),
        page=await functions.versions(id, cursor=visit.asked("cursor")),
    )


async def audit(visit: Visit) -> Reply:
    page = await visit.admin.audit.list(
        event=visit.asked("event"),
        request_id=(visit.asked("request_id") or "").strip() or None,
        cursor=visit.asked("cursor"),
    )
    return await visit.show("audit.html", page=page, key_names=await visit.key_names())


PAGES = [
    Page("GET", f"{WORKSPACE}/functions", functions),
    Page("GET", f"{WORKSPACE}/functions/{{id}}", function),
    Page("GET", f"{WORKSPACE}/audit", audit),
]
