"""Reading events. A wave's commit writes them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from greenroom.runtime.documents import decode
from greenroom.runtime.effects.events import Event, Excerpt
from greenroom.runtime.errors import not_found
from greenroom.runtime.paging import PAGE_BYTES, Page, cursor_at
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Statements

SQL = Statements("effects/events")


class Stream(NamedTuple):
    """The events of one datastore."""

    workspace_id: str
    datastore: str


class Head(NamedTuple):
    """An event without what may be large."""

    sequence: int
    id: str
    type: str
    at: int


async def read_events(reader: Reader, stream: Stream, after: int, limit: int) -> Excerpt:
    query = SQL.read(**stream._asdict(), after=after, limit=limit, most_size=PAGE_BYTES)
    if not (rows := await reader.rows(query)):
        raise not_found("datastore")
    return Excerpt([_event(*columns) for _, *columns in rows if columns[0]], newest=rows[0][0])


async def read_latest(reader: Reader, stream: Stream, before: int, limit: int) -> Page[Event]:
    """Newest first. `before` is a sequence, or 0 for no end."""
    if (newest := (await newest_sequences(reader, [stream])).get(stream)) is None:
        raise not_found("datastore")
    first = min(newest, before - 1) if before else newest
    picked = await pick_events(reader, stream, range(first, max(first - limit, 0), -1))
    events = [picked[sequence] for sequence in sorted(picked, reverse=True)]
    oldest = await read_heads(reader, stream, 0, 1)
    has_more = events and oldest and events[-1].sequence > oldest[0].sequence
    return Page(events, cursor_at(str(events[-1].sequence)) if has_more else None)


async def pick_events(reader: Reader, stream: Stream, sequences: Iterable[int]) -> dict[int, Event]:
    """The first of these, as far as they fit a page."""
    if not (wanted := [(place, *stream, each) for place, each in enumerate(sequences)]):
        return {}
    events = (
        _event(*row) for row in await reader.rows(SQL.pick(rows=wanted, most_size=PAGE_BYTES))
    )
    return {event.sequence: event for event in events}


async def read_heads(reader: Reader, stream: Stream, after: int, limit: int) -> list[Head]:
    rows = await reader.rows(SQL.heads(**stream._asdict(), after=after, limit=limit))
    return [Head(*row) for row in rows]


async def newest_sequences(reader: Reader, streams: Iterable[Stream]) -> dict[Stream, int]:
    """Those of datastores that do not exist are left out."""
    rows = await reader.rows(SQL.newest(rows=[*streams]))
    return {Stream(workspace_id, datastore): newest for workspace_id, datastore, newest in rows}


def _event(id: str, datastore: str, sequence: int, type: str, data: str, *rest: Any) -> Event:
    return Event(id, datastore, sequence, type, decode(data), *rest)
