"""Export and import, once it is settled who may. Both hold one piece of the file at a time."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Protocol

import trio

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.export.tuning import ExportTuning
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.clock import Clock
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.export.items import Item
from greenroom.runtime.export.lines import Transfer
from greenroom.runtime.export.reading import ExportReader, at_line, languages_in
from greenroom.runtime.limits import KIB, Limits
from greenroom.runtime.transactions.programs import module_ref
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Database, Transaction
from greenroom.storage.engine.waiting import Threads
from greenroom.storage.export.loading import require_empty, store_items
from greenroom.storage.export.timers import ImportedTimers
from greenroom.storage.export.writing import SQL, Exporter, Send
from greenroom.storage.transactions.definitions import FUNCTIONS

Write = Callable[[Send], Awaitable[Transfer]]

HEADER_BYTES = 4 * KIB  # Many times what a header takes.


class TransferResources(Protocol):
    """The parts of a runtime that exports and imports use."""

    database: Database
    limits: Limits
    credentials: Credentials
    programs: ProgramCache
    checkers: Threads

    @property
    def clock(self) -> Clock: ...
    @property
    def export_tuning(self) -> ExportTuning: ...


@asynccontextmanager
async def open_export(
    resources: TransferResources, caller: Caller, *, everything: bool
) -> AsyncIterator[Write]:
    """The audit entry is committed first, so an export that is broken off has one too."""
    tuning = resources.export_tuning

    async def write(send: Send) -> Transfer:
        async def send_in_time(piece: bytes) -> None:
            await resources.credentials.confirm(caller)  # Revoking a key ends its download.
            with trio.move_on_after(tuning.send_seconds):
                return await send(piece)
            message = f"The export was not read for {tuning.send_seconds} s."
            raise GreenroomError("unavailable", message)

        exporter = Exporter(
            snapshot,
            caller.workspace_id,
            send_in_time,
            everything=everything,
            piece_bytes=tuning.piece_bytes,
            page_rows=tuning.page_rows,
        )
        return await exporter.run()

    async def audit() -> None:
        async with resources.database.transaction() as transaction:
            detail = {"everything": everything}
            await transaction.execute(audit_query(caller, "workspace.exported", detail))

    async with resources.database.snapshot(first=audit) as snapshot:
        yield write


class _Resumed:
    """The pieces of a file whose beginning has been taken already."""

    def __init__(self, beginning: bytes, rest: AsyncIterator[bytes]) -> None:
        self._beginning = beginning
        self._rest = rest

    def __aiter__(self) -> "_Resumed":
        return self

    async def __anext__(self) -> bytes:
        beginning, self._beginning = self._beginning, b""
        return beginning or await anext(self._rest)


async def prepare_for(
    resources: TransferResources, pieces: AsyncIterable[bytes]
) -> AsyncIterable[bytes]:
    """Waits for the interpreters that a file's header names, and gives the whole file back.

    Under the import's transaction that would keep SQLite's other writers out for a minute.
    """
    rest, beginning = aiter(pieces), b""
    while len(beginning) < HEADER_BYTES and b"}" not in beginning:
        if (piece := await anext(rest, None)) is None:
            break
        beginning += piece
    header = b"".join(beginning[:HEADER_BYTES].partition(b"}")[:2])
    await resources.programs.interpreters.wait_for(languages_in(header))
    return _Resumed(beginning, rest)


async def load_export(
    resources: TransferResources,
    transaction: Transaction,
    caller: Caller,
    pieces: AsyncIterable[bytes],
    *,
    keep_approvals: bool,
    without_timers: bool,
) -> Transfer:
    workspace_id, piece_bytes = caller.workspace_id, resources.export_tuning.piece_bytes
    await require_empty(transaction, workspace_id)
    reader = ExportReader(workspace_id, resources.limits, keep_approvals=keep_approvals)
    timers = ImportedTimers(workspace_id, resources.limits, are_wanted=not without_timers)
    async for piece in pieces:
        for start in range(0, len(piece), piece_bytes):
            items = await resources.checkers.run(reader.feed, piece[start : start + piece_bytes])
            await store_items(transaction, workspace_id, timers.sift(items))
            for item in items:
                if item.type == "function_version":
                    await _require_runnable(resources, transaction, workspace_id, item)
    await resources.checkers.run(reader.finish)
    running = await timers.finish(transaction, resources.clock.now_ms())
    detail: JsonObject = {"keep_approvals": keep_approvals, "counts": reader.counts}
    if without_timers:
        reader.not_brought.update(schedule=reader.counts.pop("schedule", 0), cron=timers.crons)
        detail["without_timers"] = True
    await transaction.execute(audit_query(caller, "workspace.imported", detail))
    waiting = await transaction.rows(SQL.for_review(workspace_id=workspace_id))
    return Transfer(
        workspace_id,
        dict(reader.counts),
        reader.left_out,
        running,
        not_brought={kind: count for kind, count in reader.not_brought.items() if count},
        for_review={kind: count for kind, count, _ in waiting if count},
        withheld={kind: count for kind, _, count in waiting if count},
    )


async def _require_runnable(
    resources: TransferResources, transaction: Transaction, workspace_id: str, item: Item
) -> None:
    function, _ = item.value
    ref = module_ref(function, function.memory_limit_bytes)
    code = await transaction.value(FUNCTIONS.module(workspace_id=workspace_id, sha256=ref.sha256))
    with at_line(item.line):
        await resources.programs.admit(workspace_id, ref, code)
