"""The owner's password."""

from greenroom.http.dashboard.page import Page
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.errors import invalid


async def password_form(visit: Visit) -> Reply:
    return await visit.show("access/password.html", account=await visit.account.account.get())


async def change_password(visit: Visit) -> Reply:
    if (new := visit.typed("new_password")) != visit.typed("repeated"):
        raise invalid("repeated", "The two new passwords differ.")
    await visit.account.account.change_password(visit.typed("current_password"), new)
    return visit.go_to("/password", done="password")


PAGES = [
    Page("GET", "/dashboard/password", password_form),
    Page("POST", "/dashboard/password", change_password, otherwise=password_form),
]
