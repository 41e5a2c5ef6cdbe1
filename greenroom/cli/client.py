"""The client as the commands use it."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import greenroom
from greenroom.client import AsyncClient, Client
from greenroom.client.composed import function_named
from greenroom.client.session import SLOW_SECONDS
from greenroom.runtime.documents import printable
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.paging import Page
from greenroom.runtime.transactions.functions import Function

T = TypeVar("T")

RETRIES = 4  # Somebody is watching, and is told of an absent server within a second.


@asynccontextmanager
async def connect(
    url: str, key: str | None, deadline: float = SLOW_SECONDS
) -> AsyncIterator[AsyncClient]:
    """Any call may be the one for which the server prepares an interpreter."""
    async with greenroom.connect_async(
        url, key or "", deadline=deadline, retries=RETRIES
    ) as client:
        with _naming_the_key(url):
            yield client


@contextmanager
def connect_for_long(url: str, key: str | None) -> Iterator[Client]:
    """For work that should outlast a restart of the server, once that has been seen to be there."""
    with _naming_the_key(url):
        with greenroom.connect(url, key or "", retries=RETRIES) as first:
            first.whoami()
        with greenroom.connect(url, key) as client:
            yield client


@contextmanager
def _naming_the_key(url: str) -> Iterator[None]:
    try:
        yield
    except GreenroomError as error:
        if error.code != "unauthenticated":
            raise
        raise GreenroomError(
            "unauthenticated",
            f"The server at {url} does not take GREENROOM_KEY. The key may be revoked, expired, "
            "or from another database.",
        ) from None


async def each(
    list_page: Callable[..., Awaitable[Page[T]]], *values: Any, **filters: Any
) -> AsyncGenerator[T, None]:
    """Every item of a list, page by page."""
    cursor: str | None = ""
    while cursor is not None:
        page = await list_page(*values, **filters, limit=200, cursor=cursor)
        cursor = page.next_cursor
        for item in page.data:
            yield item


async def require_function(client: AsyncClient, name: str) -> Function:
    if function := await function_named(client.functions, name):
        return function
    raise GreenroomError("not_found", f"The server has no function {printable(name)!r}.")
