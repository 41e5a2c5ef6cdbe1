"""A workspace's keys: making them, telling them apart and revoking them."""

from datetime import UTC, date, datetime, time
from typing import Any

from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.access.callers import ALL_VERBS
from greenroom.runtime.documents import parse
from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import now_ms


async def keys(visit: Visit, secret: str | None = None) -> Reply:
    listed = await visit.keys()
    return await visit.show("keys.html", keys=listed, verbs=ALL_VERBS, secret=secret, now=now_ms())


async def create_key(visit: Visit) -> Reply:
    rights: dict[str, Any] = {"role": visit.typed("role"), "verbs": visit.form.getlist("verbs")}
    if kind := visit.typed("subject_type"):
        rights["subject"] = {"type": kind, "id": visit.typed("subject_id")}
        rights["reads"] = visit.typed("reads") or "own"
    elif visit.typed("subject_id"):
        raise invalid("subject", "Choose whether that id is an agent's or a user's.")
    if policy := visit.typed("policy").strip():
        rights["policy"] = parse(policy.encode(), "The policy")
    if last_day := visit.typed("last_day"):
        rights["expires_at"] = _end_of(last_day)
    created = await visit.account.keys.create(
        visit.path["workspace"], visit.typed("name"), **rights
    )
    return await keys(visit, created.secret)


async def revoke_key(visit: Visit) -> Reply:
    await visit.account.keys.revoke(visit.path["id"])
    return visit.go_to("keys", done="revoked")


def _end_of(day: str) -> int:
    try:
        return int(datetime.combine(date.fromisoformat(day), time.max, UTC).timestamp() * 1000)
    except ValueError:
        raise invalid("expires_at", "The last day must be a date, as year-month-day.") from None


PAGES = [
    Page("GET", f"{WORKSPACE}/keys", keys),
    Page("POST", f"{WORKSPACE}/keys", create_key, otherwise=keys),
    Page("POST", f"{WORKSPACE}/keys/{{id}}/revoke", revoke_key),
]
