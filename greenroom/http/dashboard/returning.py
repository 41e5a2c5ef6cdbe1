"""After logging in, a person comes back to the page that they asked for.

That page travels in the login form's address as `next`. It is relative to the dashboard's root and
has no dots, so that a link from elsewhere can lead nowhere but to a page of the dashboard.
"""

import re
from urllib.parse import quote

from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply

_PAGE = re.compile(r"(/[\w-]+)+(\?[!-~]*)?", re.ASCII)


def to_login(visit: Visit) -> Reply:
    """A form that was sent is not sent again, so it returns to the page that it was on."""
    scope = visit.exchange.scope
    if scope["method"] == "POST":
        address = visit.exchange.header("referer") or ""
    else:
        address = f"{scope['path']}?{quote(scope['query_string'], safe='%&=+')}".removesuffix("?")
    return visit.go_to("/login", next=_checked(address.partition("/dashboard")[2]))


def from_login(visit: Visit) -> Reply:
    return Reply(303, {"location": visit.root + (_checked(visit.asked("next") or "") or "/")})


def _checked(page: str) -> str | None:
    return page if _PAGE.fullmatch(page) else None
