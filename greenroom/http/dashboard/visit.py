"""What a page is given: who is looking, at which workspace, and what they sent."""

import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from werkzeug.datastructures import MultiDict

from greenroom.actors.handle import Handle
from greenroom.actors.handle.service import operation_of
from greenroom.http.dashboard.forms.edits import fingerprint, fingerprints, with_line_ends_of
from greenroom.http.dashboard.sections import SECTIONS, section_of
from greenroom.http.exchange import Exchange
from greenroom.http.replies import STATUSES, Reply
from greenroom.http.site import Site, csrf_token
from greenroom.runtime.access.accounts import Key, Workspace
from greenroom.runtime.access.callers import SIGN_IN
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.paging import Page

T = TypeVar("T")

MOST_PAGES = 10  # Of keys or workspaces, in a menu or a table of names.
_NOTICES = ("done", "retried")  # They tell of the form that led to a page.
_PAGE = re.compile(r"(/[\w-]+)+(\?[!-~]*)?", re.ASCII)


@dataclass
class Visit:
    site: Site
    exchange: Exchange
    path: Mapping[str, str]
    form: MultiDict[str, str] = field(default_factory=MultiDict)
    error: GreenroomError | None = None  # Why the form that was sent is shown again.
    workspaces: list[Workspace] = field(default_factory=list)
    is_past_the_end: bool = False  # The cursor in the address has nothing after it.
    account: Handle = field(init=False)  # Only behind the login.
    admin: Handle = field(init=False)  # Only on the pages of a workspace.

    @property
    def root(self) -> str:
        return f"{self.exchange.scope.get('root_path', '')}/dashboard"

    @property
    def workspace(self) -> Workspace | None:
        if not hasattr(self, "admin"):  # A member can be removed after the list was read.
            return None
        return next((w for w in self.workspaces if w.id == self.path.get("workspace")), None)

    @property
    def email(self) -> str | None:
        """The address of whoever is logged in."""
        return self.account._caller.member

    def may(self, method: str) -> bool:
        """Whether the visitor's role allows a method of the handle, such as `records.put`."""
        try:
            self.require(method)
        except GreenroomError:
            return False
        return True

    def require(self, method: str) -> None:
        operation_of(attrgetter(method)(self.admin)).needs.check_member(self.admin._caller)

    def can_open(self, page: str) -> bool:
        """For the menu, and for links to a page of another section, such as `calls/ID`."""
        if page == "review" and (seat := self.admin._caller.seat) and seat.role == "viewer":
            return bool(seat.groups)  # Without a group there would never be anything on it.
        return self.may(section_of(page).opens)

    @property
    def can_change(self) -> bool:
        """Whether the forms of this page's section are for the visitor."""
        return self.may(section_of(self.page).changes)

    @property
    def page(self) -> str:
        """The route of this page inside its workspace, such as `calls/{id}`."""
        return self.exchange.route.partition("{workspace}")[2].removeprefix("/")

    @property
    def start_page(self) -> str:
        return next(page for page in SECTIONS if self.can_open(page))

    @property
    def is_post(self) -> bool:
        return bool(self.exchange.scope["method"] == "POST")

    @property
    def form_page(self) -> str | None:
        """The page that a form was sent from, relative to the dashboard's root."""
        return page_in(self.exchange.header("referer") or "") if self.is_post else None

    @property
    def is_conflict(self) -> bool:
        """Whether the form was refused because what it showed has changed. Its page says how."""
        return self.error is not None and self.error.code == "version_conflict"

    def state(self, name: str, current: object) -> str:
        """The value for a hidden field that says which stored state a form acts on.

        A form that is shown again keeps the state that it came with. Only a conflict moves it on
        to the current one, since only then is the person told of the change.
        """
        return self.typed(name) if name in self.form and not self.is_conflict else str(current)

    def shown_fingerprints(self, current: Mapping[str, object]) -> list[str]:
        """The same as `state`, for the fingerprints of what an editor was filled with."""
        kept = [] if self.is_conflict else self.form.getlist("shown")
        return kept or fingerprints(current)

    def asked(self, name: str) -> str | None:
        if name == "cursor" and self.is_past_the_end:
            return None
        return self.exchange.query().get(name) or None

    def typed(self, name: str) -> str:
        return self.form.get(name, "")

    def edited(self, name: str, original: str) -> str:
        """The text of a textarea that was filled with `original`."""
        return with_line_ends_of(original, self.typed(name))

    def changed(self, name: str) -> bool:
        """Whether a form was sent in which this field is not as `parts.shown` recorded it."""
        sent = fingerprint(name, self.form.getlist(name))
        return bool(self.form) and sent not in self.form.getlist("shown")

    def changed_elsewhere(self, current: Mapping[str, object]) -> list[str]:
        """The fields whose stored value differs from the one that the sent form showed."""
        shown = self.form.getlist("shown")
        pairs = zip(current, fingerprints(current), strict=True)
        return [name for name, now in pairs if shown and now not in shown]

    def typed_number(self, name: str) -> int | None:
        return _number(name, self.typed(name).strip())

    def asked_number(self, name: str) -> int | None:
        return _number(name, self.asked(name) or "")

    def link(self, page: str, **query: object) -> str:
        """To a page of this workspace, or with a leading slash to one outside any."""
        path = page if page.startswith("/") else f"/workspaces/{self.path['workspace']}/{page}"
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.root}{path}?{given}".removesuffix("?")

    def next_page(self, page: str, cursor: str | None) -> str:
        """With the filters that this one has."""
        filters = {k: v for k, v in self.exchange.query().items() if k not in _NOTICES}
        given = urlencode(filters | {"cursor": cursor or ""}, errors="replace")
        return f"{self.link(page)}?{given}"

    def go_to(self, page: str, **query: object) -> Reply:
        return Reply(303, {"location": self.link(page, **query)})

    def back_to_first_page(self) -> Reply:
        """Of this list, with its filters and notices, since nothing follows the cursor."""
        self.is_past_the_end = True
        query = {k: v for k, v in self.exchange.query().items() if k != "cursor"}
        page = quote(self.exchange.scope["path"].partition("/dashboard")[2])
        start = f"{self.root}{page}?{urlencode(query, errors='replace')}"
        return Reply(303, {"location": start.removesuffix("?")})

    async def keys(self) -> list[Key]:
        workspace_id = self.path["workspace"]
        return await first_pages(lambda **at: self.account.keys.list(workspace_id, **at))

    async def key_names(self) -> dict[str, str]:
        return {SIGN_IN: "Sign-in"} | await self.admin.keys.names()

    async def show(self, template: str, **values: Any) -> Reply:
        """A later page of a list that has become empty leads to the start of the list."""
        pages = [value for value in values.values() if isinstance(value, Page)]
        if self.asked("cursor") and pages and not any(p.data or p.next_cursor for p in pages):
            return self.back_to_first_page()
        values |= {
            "visit": self,
            "link": self.link,
            "asked": self.asked,
            "csrf_token": csrf_token(self.exchange),
            "form_id": secrets.token_urlsafe(24),
        }
        html = await self.site.in_thread(_render, template, values)
        status = STATUSES[self.error.code] if self.error else 200
        return Reply(status, {"content-type": "text/html; charset=utf-8"}, html)


def page_in(address: str) -> str | None:
    """What follows the dashboard's root. It has no dots, so it can only lead to another page."""
    page = address.partition("/dashboard")[2]
    return page if _PAGE.fullmatch(page) else None


def _number(name: str, text: str) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise invalid(name, f"{name.replace('_', ' ')} must be a whole number.")
    return int(text) if text else None


async def first_pages(fetch: Callable[..., Awaitable[Page[T]]]) -> list[T]:
    items: list[T] = []
    cursor = None
    for _ in range(MOST_PAGES):
        page = await fetch(limit=200, cursor=cursor)
        items += page.data
        if not (cursor := page.next_cursor):
            break
    return items


def _render(template: str, values: dict[str, Any]) -> bytes:
    """Runs on a thread. A server that shows no page never loads the templates' lexers."""
    from greenroom.http.dashboard.rendering import render

    return render(template, values)
