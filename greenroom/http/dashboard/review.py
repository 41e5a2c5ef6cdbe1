"""Review: the one place where anything becomes verified, and where calls are approved."""

from typing import Any, NamedTuple

from greenroom.actors.handle.approvals import REASON_CHARS
from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.shown import deletion_as_conflict, shown, ticked
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.knowledge.review import Queue, VersionToReview

PAGE_SIZE = 25


class Section(NamedTuple):
    kind: str
    queue: Queue
    title: str

    @property
    def is_rejected(self) -> bool:
        return self.queue in ("rejected", "rejected_earlier")


# What is kept from agents comes first, so that a long list of served memories cannot bury it.
SECTIONS = {
    "withheld": Section("memories", "withheld", "Withheld memories"),
    "procedures": Section("procedures", "pending", "Procedure versions"),
    "unverified": Section("memories", "served", "Unverified memories"),
    "rejected-memories": Section("memories", "rejected", "Rejected memories"),
    "rejected-edits": Section("memories", "rejected_earlier", "Rejected edits of memories"),
    "rejected-procedures": Section("procedures", "rejected", "Rejected procedure versions"),
    "rejected-earlier": Section("procedures", "rejected_earlier", "Earlier rejected versions"),
}


async def review(visit: Visit) -> Reply:
    only, rejected = visit.asked("only"), bool(visit.asked("rejected"))
    cursor, calls, sections = only and visit.asked("cursor"), None, []
    if only == "calls" or not (only or rejected):
        calls = await visit.admin.approvals.to_review(limit=PAGE_SIZE, cursor=cursor)
    for name, section in SECTIONS.items():
        if name == only or (not only and section.is_rejected == rejected):
            page = await _reviewer(visit, section.kind).list(
                queue=section.queue, limit=PAGE_SIZE, cursor=cursor
            )
            if page.data:
                sections.append((name, section, page))
    proposals = [
        item for _, section, page in sections if section.kind == "procedures" for item in page.data
    ]
    return await visit.show(
        "review.html",
        calls=calls if calls and calls.data else None,
        reason_chars=REASON_CHARS,
        sections=sections,
        key_names=await visit.key_names(),
        procedure_names=await _names_of_included(visit, proposals),
    )


async def answer(visit: Visit) -> Reply:
    """A button names its verdict and, unless it is for all that are ticked, its one item."""
    verdict, _, one = visit.typed("answer").partition(" ")
    place = {name: visit.asked(name) for name in ("only", "rejected", "cursor")}
    if "approval" in visit.form:
        with deletion_as_conflict():
            await _decide_call(visit, verdict)
        return visit.go_to("review", **place, **{verdict + "_count": 1})
    kind = visit.typed("kind")
    id_field = "procedure_id" if kind == "procedures" else "memory_id"
    items = [shown(id_field, one)] if one else ticked(visit, id_field)
    with deletion_as_conflict():
        await _decide(visit, kind, verdict, items)
    return visit.go_to("review", **place, **{verdict + "_count": len(items)})


async def _decide_call(visit: Visit, verdict: str) -> None:
    if verdict not in ("approved", "rejected"):
        raise invalid(None, "Choose Approve or Reject.")
    await visit.account.approvals.decide(
        visit.path["workspace"],
        visit.typed("approval"),
        visit.typed_number("revision") or 0,
        verdict == "approved",
        visit.typed("reason").strip(),
    )


async def _decide(visit: Visit, kind: str, verdict: str, items: list[Any]) -> None:
    if verdict == "approved":
        await _reviewer(visit, kind).approve(items)
    elif verdict != "rejected":
        raise invalid(None, "Choose Approve or Reject.")
    elif kind == "procedures":
        await visit.admin.procedure_review.reject(items)
    else:
        await visit.admin.review.reject(items, restore_approved=True)


async def _names_of_included(visit: Visit, items: list[VersionToReview]) -> dict[str, str]:
    versions = (v for i in items for v in (i.version, i.approved, *i.earlier_proposals) if v)
    names = {}
    for id in {id for version in versions for id in version.includes}:
        try:
            names[id] = (await visit.admin.procedures.get(id)).name
        except GreenroomError as error:
            if error.code != "not_found":  # It may have been erased with its user.
                raise
    return names


def _reviewer(visit: Visit, kind: str) -> Any:
    return visit.admin.procedure_review if kind == "procedures" else visit.admin.review


PAGES = [
    Page("GET", f"{WORKSPACE}/review", review),
    Page("POST", f"{WORKSPACE}/review", answer, otherwise=review),
]
