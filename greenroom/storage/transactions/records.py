"""Listing records. Single reads and all writes go through a datastore's actor."""

from collections.abc import Sequence

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.paging import Page, within_bytes
from greenroom.runtime.transactions.datastores import Record, key_range
from greenroom.runtime.transactions.waves.read_set import StoredRecord
from greenroom.storage.engine.database import Reader
from greenroom.storage.paging import paged
from greenroom.storage.transactions.definitions import DATASTORES


async def list_records(
    reader: Reader, caller: Caller, datastore: str, prefix: str, limit: int, cursor: str | None
) -> Page[Record]:
    async def fetch(after: str | None, most: int) -> Sequence[tuple[str, StoredRecord]]:
        first, end = key_range(prefix, after)
        query = DATASTORES.list_records(
            workspace_id=caller.workspace_id,
            datastore=datastore,
            person=caller.person,
            first=first,
            end=end,
            limit=most,
        )
        return [(key, StoredRecord(*stored)) for key, *stored in await reader.rows(query)]

    def may_read(found: tuple[str, StoredRecord]) -> bool:
        return caller.policy.allows_record("read", datastore, found[0])

    page = await paged(fetch, _key, limit, cursor, may_read)
    page = within_bytes(page, (len(stored.data) for _, stored in page.data), _key)
    return Page([stored.as_record(key) for key, stored in page.data], page.next_cursor)


def _key(found: tuple[str, StoredRecord]) -> str:
    return found[0]
