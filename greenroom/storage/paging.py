"""Reading one page of a list."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio

from greenroom.runtime.paging import Page, page_of, position_of
from greenroom.runtime.ranges import Range, within
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Query

T = TypeVar("T")

# The items that follow a position, as many as asked for. Fewer only at the end of the list.
Fetch = Callable[[str | None, int], Awaitable[Sequence[T]]]

_SIFTING_SECONDS = 0.001  # Between two turns for the loop's other tasks.


async def paged(
    fetch: Fetch[T],
    sort_key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    visible: Callable[[T], bool] = lambda _: True,
) -> Page[T]:
    """Reads on past hidden items, so that neither a short page nor a cursor betrays them."""
    items = await next_visible(fetch, sort_key, position_of(cursor), limit + 1, visible)
    return page_of(items, limit, sort_key)


async def paged_rows(
    reader: Reader,
    find: Callable[..., Query],
    into: type[T],
    sort_key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    visible: Callable[[T], bool] = lambda _: True,
    ranges: Sequence[Range] | None = None,
) -> Page[T]:
    """`paged` for the usual case: `find` is a statement that still needs `after` and `limit`.

    If `ranges` hold all that is visible, it gets `first` and `end` in place of `after`.
    """

    async def fetch(after: str | None, most: int) -> Sequence[T]:
        return await reader.all(find(after=after, limit=most), into)

    async def fetch_range(part: Range, most: int) -> Sequence[T]:
        return await reader.all(find(first=part.first, end=part.end, limit=most), into)

    chosen = fetch if ranges is None else across(ranges, fetch_range)
    return await paged(chosen, sort_key, limit, cursor, visible)


def across(
    ranges: Sequence[Range], fetch_range: Callable[[Range, int], Awaitable[Sequence[T]]]
) -> Fetch[T]:
    """Reads nothing from between the ranges."""

    async def fetch(after: str | None, most: int) -> Sequence[T]:
        found: list[T] = []
        for part in within(ranges, Range.after(after)):
            if len(found) < most:
                found += await fetch_range(part, most - len(found))
        return found

    return fetch


async def next_visible(
    fetch: Fetch[T],
    sort_key: Callable[[T], str],
    after: str | None,
    count: int,
    visible: Callable[[T], bool],
    largest_chunk: int = 256,
) -> list[T]:
    """Chunks double, so a few hidden items cost little, and many cost few statements."""
    items: list[T] = []
    chunk_size = count
    while True:
        chunk = await fetch(after, chunk_size)
        items += await sifted(chunk, visible)
        if len(items) >= count or len(chunk) < chunk_size:
            return items[:count]
        after, chunk_size = sort_key(chunk[-1]), min(2 * chunk_size, largest_chunk)


async def sifted(items: Sequence[T], visible: Callable[[T], bool]) -> list[T]:
    """A hundred rules on a thousand keys would hold the loop for a tenth of a second."""
    kept, turn_ends = [], trio.current_time() + _SIFTING_SECONDS
    for place, item in enumerate(items, 1):
        if visible(item):
            kept.append(item)
        if place % 16 == 0 and trio.current_time() > turn_ends:
            await trio.lowlevel.checkpoint()
            turn_ends = trio.current_time() + _SIFTING_SECONDS
    return kept
