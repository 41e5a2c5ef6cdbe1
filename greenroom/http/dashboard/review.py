"""Review: the one place where anything becomes verified."""

from typing import Any, NamedTuple

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.errors import invalid
from greenroom.runtime.knowledge.review import Queue

PAGE_SIZE = 25


class Section(NamedTuple):
    kind: str
    queue: Queue
    title: str


# What is kept from agents comes first, so that a long list of served memories cannot bury it.
SECTIONS = {
    "withheld": Section("memories", "withheld", "Withheld memories"),
    "procedures": Section("procedures", "pending", "Procedure versions"),
    "unverified": Section("memories", "served", "Unverified memories"),
    "rejected-memories": Section("memories", "rejected", "Rejected memories"),
    "rejected-procedures": Section("procedures", "rejected", "Rejected procedure versions"),
}


async def review(visit: Visit) -> Reply:
    only, rejected = visit.asked("only"), bool(visit.asked("rejected"))
    sections = []
    for name, section in SECTIONS.items():
        if name == only or (not only and (section.queue == "rejected") == rejected):
            page = await _reviewer(visit, section.kind).list(
                queue=section.queue, limit=PAGE_SIZE, cursor=only and visit.asked("cursor")
            )
            if page.data:
                sections.append((name, section, page))
    return await visit.show("review.html", sections=sections, key_names=await visit.key_names())


async def answer(visit: Visit) -> Reply:
    """A button names its verdict and, unless it is for all that are ticked, its one item."""
    verdict, _, one = visit.typed("answer").partition(" ")
    kind, items = visit.typed("kind"), [one] if one else visit.form.getlist("item")
    if verdict not in ("approved", "rejected") or not items:
        raise invalid(None, "Tick what you want to approve or reject first.")
    id_field = "procedure_id" if kind == "procedures" else "memory_id"
    shown = [_shown(item, id_field) for item in items]
    reviewer = _reviewer(visit, kind)
    await (reviewer.approve if verdict == "approved" else reviewer.reject)(shown)
    place = {name: visit.asked(name) for name in ("only", "rejected", "cursor")}
    return visit.go_to("review", **place, **{verdict + "_count": len(shown)})


def _reviewer(visit: Visit, kind: str) -> Any:
    return visit.admin.procedure_review if kind == "procedures" else visit.admin.review


def _shown(item: str, id_field: str) -> dict[str, object]:
    id, _, version = item.partition("@")
    is_number = version.isascii() and version.isdigit() and len(version) < 10
    return {id_field: id, "version": int(version) if is_number else version}


PAGES = [
    Page("GET", f"{WORKSPACE}/review", review),
    Page("POST", f"{WORKSPACE}/review", answer, otherwise=review),
]
