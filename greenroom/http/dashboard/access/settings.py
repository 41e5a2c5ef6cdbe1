"""Workspaces and their settings."""

from greenroom.http.dashboard.forms.drafts import Draft
from greenroom.http.dashboard.forms.new_secrets import sealed, unsealed
from greenroom.http.dashboard.page import HEADERS, WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.access.accounts import WorkspaceFields
from greenroom.runtime.errors import GreenroomError, not_found


async def workspaces(visit: Visit) -> Reply:
    secret = await unsealed(visit)
    account = await visit.account.account.get()
    return await visit.show(
        "access/workspaces.html",
        account=account,
        secret=secret,
        is_replaced=secret and not await _works(visit, secret),
        is_owner=await visit.account.account.is_owner(),
    )


async def create_workspace(visit: Visit) -> Reply:
    created = await visit.account.workspaces.create(visit.typed("name"))
    return visit.go_to(f"/workspaces/{created.id}/keys")


async def create_master_key(visit: Visit) -> Reply:
    created = await visit.account.account.create_master_key()
    return visit.go_to("/workspaces", sealed=await sealed(visit, created.secret))


async def _works(visit: Visit, secret: str) -> bool:
    try:
        await visit.site.runtime.authenticate(secret)
    except GreenroomError as error:
        if error.code != "unauthenticated":
            raise
        return False
    return True


async def settings(visit: Visit) -> Reply:
    return await visit.show("access/settings.html", draft=await _draft(visit))


async def save_settings(visit: Visit) -> Reply:
    typed, changes = (await _draft(visit)).to_save("workspace"), WorkspaceFields()
    if "name" in typed:
        changes["name"] = typed["name"]
    if "search_quota_per_day" in typed:
        changes["search_quota_per_day"] = visit.typed_number("search_quota_per_day")
    if changes:
        await visit.account.workspaces.update(visit.path["workspace"], **changes)
    if "withhold_everything" in typed:
        await visit.admin.review.configure(withhold_everything=bool(typed["withhold_everything"]))
    return visit.go_to("settings", done="saved")


async def _draft(visit: Visit) -> Draft:
    if not (workspace := visit.workspace):
        raise not_found("workspace")
    quota = workspace.search_quota_per_day
    stored: dict[str, str | bool] = {
        "name": workspace.name,
        "search_quota_per_day": "" if quota is None else str(quota),
        "withhold_everything": (await visit.admin.review.settings()).withhold_everything,
    }
    return Draft(visit, stored)


async def export(visit: Visit) -> Reply:
    headers = {
        "content-type": "application/x-ndjson",
        "content-disposition": f'attachment; filename="{visit.path["workspace"]}.jsonl"',
    }
    head = Reply(200, HEADERS | headers)
    async with visit.admin.export.opened() as write:  # First, so that a refusal gets its page.
        await visit.exchange.reply(head._replace(stream=write))
    return head


PAGES = [
    Page("GET", "/dashboard/workspaces", workspaces),
    Page("POST", "/dashboard/workspaces", create_workspace, otherwise=workspaces),
    Page("POST", "/dashboard/master-key", create_master_key),
    Page("GET", f"{WORKSPACE}/settings", settings),
    Page("POST", f"{WORKSPACE}/settings", save_settings, otherwise=settings),
    Page("POST", f"{WORKSPACE}/export", export, repeatable=True),
]
