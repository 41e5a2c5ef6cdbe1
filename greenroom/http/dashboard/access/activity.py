"""The audit trail."""

from collections.abc import Sequence
from contextlib import suppress

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.access.audit import AuditEntry
from greenroom.runtime.errors import GreenroomError


async def audit(visit: Visit) -> Reply:
    page = await visit.admin.audit.list(
        event=visit.asked("event"),
        request_id=(visit.asked("request_id") or "").strip() or None,
        cursor=visit.asked("cursor"),
    )
    return await visit.show("access/audit.html", page=page, names=await _names(visit, page.data))


async def _names(visit: Visit, entries: Sequence[AuditEntry]) -> dict[str, str]:
    """By id. What has since been deleted has none."""
    names = await visit.key_names()
    for id in _ids(entries, "procedure_id"):
        with suppress(GreenroomError):
            names[id] = (await visit.admin.procedures.get(id)).name
    for id in _ids(entries, "file_id"):
        with suppress(GreenroomError):
            names[id] = (await visit.admin.files.get(id)).filename
    return names


def _ids(entries: Sequence[AuditEntry], field: str) -> set[str]:
    return {entry.detail[field] for entry in entries if field in entry.detail}


PAGES = [Page("GET", f"{WORKSPACE}/audit", audit)]
