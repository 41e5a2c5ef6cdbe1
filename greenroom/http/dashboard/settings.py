"""Workspaces, their keys and their settings."""

from datetime import UTC, date, datetime, time
from typing import Any

from greenroom.http.dashboard.page import HEADERS, WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.access.callers import ALL_VERBS
from greenroom.runtime.documents import parse
from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import now_ms


async def workspaces(visit: Visit, secret: str | None = None) -> Reply:
    account = await visit.account.account.get()
    return await visit.show("workspaces.html", account=account, secret=secret)


async def create_workspace(visit: Visit) -> Reply:
    created = await visit.account.workspaces.create(visit.typed("name"))
    return visit.go_to(f"/workspaces/{created.id}/keys")


async def create_master_key(visit: Visit) -> Reply:
    return await workspaces(visit, (await visit.account.account.create_master_key()).secret)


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


async def settings(visit: Visit) -> Reply:
    return await visit.show("settings.html", review=await visit.admin.review.settings())


async def save_settings(visit: Visit) -> Reply:
    await visit.account.workspaces.update(
        visit.path["workspace"],
        name=visit.typed("name"),
        search_quota_per_day=visit.typed_number("search_quota_per_day"),
    )
    await visit.admin.review.configure(withhold_everything="withhold_everything" in visit.form)
    return visit.go_to("settings", done="saved")


async def export(visit: Visit) -> Reply:
    headers = {
        "content-type": "application/x-ndjson",
        "content-disposition": f'attachment; filename="{visit.path["workspace"]}.jsonl"',
    }
    head = Reply(200, HEADERS | headers)
    async with visit.admin.export.opened() as write:  # First, so that a refusal gets its page.
        await visit.exchange.reply(head._replace(stream=write))
    return head


def _end_of(day: str) -> int:
    try:
        return int(datetime.combine(date.fromisoformat(day), time.max, UTC).timestamp() * 1000)
    except ValueError:
        raise invalid("expires_at", "The last day must be a date, as year-month-day.") from None


PAGES = [
    Page("GET", "/dashboard/workspaces", workspaces),
    Page("POST", "/dashboard/workspaces", create_workspace, otherwise=workspaces),
    Page("POST", "/dashboard/master-key", create_master_key),
    Page("GET", f"{WORKSPACE}/keys", keys),
    Page("POST", f"{WORKSPACE}/keys", create_key, otherwise=keys),
    Page("POST", f"{WORKSPACE}/keys/{{id}}/revoke", revoke_key),
    Page("GET", f"{WORKSPACE}/settings", settings),
    Page("POST", f"{WORKSPACE}/settings", save_settings, otherwise=settings),
    Page("POST", f"{WORKSPACE}/export", export),
]
