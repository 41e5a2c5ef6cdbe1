"""Reading one page of a list."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from greenroom.runtime.paging import Page, page_of, position_of
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Query

T = TypeVar("T")


async def paged(
    fetch: Callable[[str | None, int], Awaitable[Sequence[T]]],
    sort_key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    visible: Callable[[T], bool] = lambda _: True,
) -> Page[T]:
    """Reads on past hidden items, so that neither a short page nor a cursor betrays them."""
    items: list[T] = []
    after, chunk_size = position_of(cursor), limit + 1
    while True:
        chunk = await fetch(after, chunk_size)
        items += filter(visible, chunk)
        if len(items) > limit or len(chunk) < chunk_size:
            return page_of(items, limit, sort_key)
        after, chunk_size = sort_key(chunk[-1]), 256


async def paged_rows(
    reader: Reader,
    find: Callable[..., Query],
    into: type[T],
    sort_key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    visible: Callable[[T], bool] = lambda _: True,
) -> Page[T]:
    """`paged` for the usual case: `find` is a statement that still needs `after` and `limit`."""

    async def fetch(after: str | None, most: int) -> Sequence[T]:
        return await reader.all(find(after=after, limit=most), into)

    return await paged(fetch, sort_key, limit, cursor, visible)
