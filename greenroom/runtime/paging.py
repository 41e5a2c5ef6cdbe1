"""Lists are paged by the last item's sort key, so changes elsewhere never shift a page."""

import base64
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Annotated, Generic, TypeVar

from msgspec import Struct
from pydantic import Field

from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import MIB

T = TypeVar("T")

DEFAULT_PAGE_SIZE = 50
PageSize = Annotated[int, Field(ge=1, le=200)]
PAGE_BYTES = MIB  # A page of large records ends early, so that making it does not stall the loop.

_MARK = "after:"


class Page(Struct, Generic[T], frozen=True, tag_field="object", tag="list"):
    data: list[T]
    next_cursor: str | None = None


def page_of(items: Sequence[T], limit: int, sort_key: Callable[[T], str]) -> Page[T]:
    """`items` holds more than `limit` exactly when another page follows."""
    if len(items) <= limit:
        return Page(list(items))
    return Page(list(items[:limit]), cursor_at(sort_key(items[limit - 1])))


def cursor_at(position: str) -> str:
    return base64.urlsafe_b64encode((_MARK + position).encode()).decode().rstrip("=")


def within_bytes(page: Page[T], sizes: Iterable[int], sort_key: Callable[[T], str]) -> Page[T]:
    """The page, cut to `PAGE_BYTES`. Its first item stays whatever its size."""
    fitting = max(1, sum(total <= PAGE_BYTES for total in accumulate(sizes)))
    return page_of(page.data, fitting, sort_key) if fitting < len(page.data) else page


def position_of(cursor: str | None) -> str | None:
    if not cursor:
        return None
    try:
        text = base64.urlsafe_b64decode(cursor + "==").decode()
    except ValueError:
        text = ""
    if not text.startswith(_MARK) or "\0" in text:
        raise foreign_cursor()
    return text.removeprefix(_MARK)


def number_in(position: str | None, digits: int = 9) -> int:
    """The position in a list that is sorted by a number from 1."""
    if position is not None and not (
        position.isascii() and position.isdigit() and len(position) <= digits
    ):
        raise foreign_cursor()
    return int(position or 0)


def foreign_cursor() -> GreenroomError:
    return invalid("cursor", "cursor must be the next_cursor of an earlier page of this list.")
