"""Export and import, once it is settled who may. Both hold one piece of the file at a time."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from greenroom.actors.core import Core
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.export.lines import Transfer
from greenroom.runtime.export.reading import ExportReader, Item, at_line
from greenroom.runtime.transactions.waves.plans import ModuleRef
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Transaction
from greenroom.storage.export.loading import require_empty, store_items
from greenroom.storage.export.writing import PIECE_BYTES, Exporter, Send
from greenroom.storage.transactions.definitions import FUNCTIONS

# For the receiver to take one piece. An open snapshot keeps the database from reclaiming space.
SEND_SECONDS = 60

Write = Callable[[Send], Awaitable[Transfer]]


@asynccontextmanager
async def open_export(core: Core, caller: Caller, *, everything: bool) -> AsyncIterator[Write]:
    """The audit entry is committed first, so an export that is broken off has one too."""

    async def write(send: Send) -> Transfer:
        async def send_in_time(piece: bytes) -> None:
            await core.credentials.confirm(caller)  # Revoking a key ends its download.
            with trio.move_on_after(SEND_SECONDS):
                return await send(piece)
            raise GreenroomError("unavailable", f"The export was not read for {SEND_SECONDS} s.")

        exporter = Exporter(snapshot, caller.workspace_id, send_in_time, everything=everything)
        return await exporter.run()

    async with core.database.snapshot() as snapshot:
        async with core.database.transaction() as transaction:
            detail = {"everything": everything}
            await transaction.execute(audit_query(caller, "workspace.exported", detail))
        yield write


async def load_export(
    core: Core,
    transaction: Transaction,
    caller: Caller,
    pieces: AsyncIterable[bytes],
    *,
    keep_approvals: bool,
) -> Transfer:
    workspace_id = caller.workspace_id
    await require_empty(transaction, workspace_id)
    reader = ExportReader(workspace_id, core.limits, keep_approvals=keep_approvals)
    async for piece in pieces:
        for start in range(0, len(piece), PIECE_BYTES):
            items = await core.checkers.run(reader.feed, piece[start : start + PIECE_BYTES])
            await store_items(transaction, workspace_id, items)
            for item in items:
                if item.type == "function_version":
                    await _require_runnable(core, transaction, workspace_id, item)
    await core.checkers.run(reader.finish)
    detail = {"keep_approvals": keep_approvals, "counts": reader.counts}
    await transaction.execute(audit_query(caller, "workspace.imported", detail))
    return Transfer(workspace_id, dict(reader.counts), reader.left_out)


async def _require_runnable(
    core: Core, transaction: Transaction, workspace_id: str, item: Item
) -> None:
    function, _ = item.value
    ref = ModuleRef(function.module_sha256, function.wasi, function.memory_limit_bytes)
    module = await transaction.value(FUNCTIONS.module(workspace_id=workspace_id, sha256=ref.sha256))
    with at_line(item.line):
        await core.programs.admit(workspace_id, ref, module)
