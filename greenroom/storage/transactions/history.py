"""Reading and removing records' history. A wave's commit writes it."""

from itertools import takewhile

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import decode
from greenroom.runtime.ids import DAY_MS
from greenroom.runtime.paging import Page, number_in, page_of, position_of, within_bytes
from greenroom.runtime.transactions.datastores import HistoryEntry
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Database, Reader, Row
from greenroom.storage.engine.statements import Statements
from greenroom.storage.engine.steps import Removal, Steps, remove_some
from greenroom.storage.rows.revisions import writing_locks
from greenroom.storage.transactions.definitions import require_datastore

SQL = Statements("transactions/history")


async def list_history(
    reader: Reader, admin: Caller, name: str, key: str, now: int, limit: int, cursor: str | None
) -> Page[HistoryEntry]:
    before = number_in(position_of(cursor), digits=18) or None
    if not (days := (await require_datastore(reader, admin, name)).history_days):
        return Page([])
    where = {"workspace_id": admin.workspace_id, "datastore": name, "key": key}
    rows = await reader.rows(SQL.list(**where, before=before, limit=limit + 1))
    kept = takewhile(lambda row: row["at"] > now - days * DAY_MS, rows)  # Even before a sweep.
    page = page_of([*kept], limit, _number)
    page = within_bytes(page, (len(row["data"] or "") for row in page.data), _number)
    entries = [HistoryEntry(at, data and decode(data), *rest) for _, at, data, *rest in page.data]
    return Page(entries, page.next_cursor)


async def forget_history(steps: Steps, admin: Caller, name: str, key: str) -> None:
    """Up to the latest change at its first step, so that it ends however busy the record is."""
    where = {"workspace_id": admin.workspace_id, "datastore": name, "key": key}
    async with steps.next(writing_locks(admin.workspace_id, name)) as transaction:
        await require_datastore(transaction, admin, name)
        last = await transaction.value(SQL.newest(**where)) or 0
        removal = Removal(SQL.forget, None, **where, last=last)
        await remove_some(transaction, [removal], steps.rows)
        await transaction.execute(audit_query(admin, "history.forgotten", {"datastore": name}))
    await _finish(steps, admin.workspace_id, name, removal)


async def expire_history(steps: Steps, workspace_id: str, name: str, now: int) -> None:
    removal = Removal(SQL.expire, workspace_id=workspace_id, datastore=name, now=now)
    await _finish(steps, workspace_id, name, removal)


async def expire_all_history(database: Database, now: int, most_rows: int) -> None:
    for workspace_id, name in await database.rows(SQL.expiring(now=now)):
        await expire_history(Steps(database, most_rows), workspace_id, name, now)


async def _finish(steps: Steps, workspace_id: str, name: str, removal: Removal) -> None:
    while not removal.is_done:
        async with steps.next(writing_locks(workspace_id, name)) as transaction:
            await removal.take(transaction, steps.rows)


def _number(row: Row) -> str:
    return str(row["number"])
