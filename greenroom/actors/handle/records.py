"""Reading and writing single records."""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any

from greenroom.actors.handle.datastores import MEMBER, READER, Datastores
from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.fields import NAME, Key
from greenroom.runtime.limits import MIB
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize, page_of
from greenroom.runtime.transactions.datastores import Record
from greenroom.runtime.transactions.waves.batch import RecordWrite
from greenroom.runtime.transactions.waves.read_set import StoredRecord
from greenroom.runtime.transactions.waves.writes import unmet_condition
from greenroom.storage.transactions.definitions import DATASTORES as SQL

PAGE_BYTES = MIB  # A page of large records ends early, so that making it does not stall the loop.


class Records(Service):
    @operation(READER)
    async def get(self, datastore: str, key: Key, *, if_match: str | None = None) -> Record | None:
        """Reads a record."""
        record = await self._core.dispatcher.read(self._caller, _possible(datastore), key)
        if record and (problem := unmet_condition({"if_match": if_match}, record)):
            raise GreenroomError("precondition_failed", f"The record {problem}.")
        return record

    @operation(MEMBER)
    async def put(
        self,
        datastore: str,
        key: Key,
        data: JsonObject,
        *,
        if_match: str | None = None,
        if_absent: bool = False,
    ) -> Record:
        """Creates a record, or replaces the whole of it."""
        record = await self._write(
            op="put",
            datastore=datastore,
            key=key,
            data=data,
            if_match=if_match,
            if_absent=if_absent,
        )
        assert record
        return record

    @operation(MEMBER)
    async def delete(
        self, datastore: str, key: Key, *, if_match: str | None = None, if_absent: bool = False
    ) -> None:
        """Deletes a record."""
        await self._write(
            op="delete", datastore=datastore, key=key, if_match=if_match, if_absent=if_absent
        )

    @operation(READER)
    async def list(
        self,
        datastore: str,
        *,
        prefix: str = "",
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[Record]:
        """Lists records in the order of their keys, by code point."""
        await Datastores(self._core, self._caller).get(datastore)

        async def fetch(after: str | None, most: int) -> Sequence[tuple[str, StoredRecord]]:
            query = SQL.list_records(
                workspace_id=self._workspace_id,
                datastore=datastore,
                person=self._caller.person,
                # Keys hold no control characters, so none lies between `after` and this.
                first=prefix if after is None else max(prefix, after + "\x01"),
                end=_end_of(prefix),
                limit=most,
            )
            rows = await self._core.database.rows(query)
            return [(key, StoredRecord(*stored)) for key, *stored in rows]

        may_read = partial(self._caller.policy.allows_record, "read", datastore)
        page = await paged(fetch, itemgetter(0), limit, cursor, lambda found: may_read(found[0]))
        sizes = accumulate(len(stored.data) for _, stored in page.data)
        if (fitting := max(1, sum(size <= PAGE_BYTES for size in sizes))) < len(page.data):
            page = page_of(page.data, fitting, itemgetter(0))
        return Page([stored.as_record(key) for key, stored in page.data], page.next_cursor)

    async def _write(self, **write: Any) -> Record | None:
        _possible(write["datastore"])
        if write["if_absent"] and write["if_match"] is not None:
            raise invalid("if_match", "A record cannot both be absent and match an etag.")
        operations: Any = [write]
        return await self._core.dispatcher.write(RecordWrite, CallContext(self._caller), operations)


def _possible(datastore: str) -> str:
    if not NAME.fullmatch(datastore):
        raise not_found("datastore")
    return datastore


def _end_of(prefix: str) -> str | None:
    """The least text that sorts after everything with this prefix."""
    if not (stem := prefix.rstrip(chr(sys.maxunicode))):
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if following == 0xD800 else following)  # Past the surrogates.
