"""The table of searchables. Whoever writes it holds `locks.knowledge`, which orders the serials."""

from base64 import b64encode
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from greenroom.runtime.documents import as_text
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.searching import Searchable
from greenroom.storage.engine.database import Reader, Row, Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.engine.steps import FEWEST_ROWS

SQL = Statements("knowledge/search/documents")

TOMBSTONE_MS = 24 * 3600 * 1000  # An index that is further behind cannot catch up.

decode_searchable = msgspec.json.Decoder(Searchable).decode


class Embedding(Struct, frozen=True):
    model: str  # Vectors can be compared only if this is equal.
    vector: bytes  # A signed byte for each dimension.


class Prepared(Struct, frozen=True):
    searchable: Searchable
    embedding: Embedding | None


def unembedded(searchable: Searchable) -> Prepared:
    """For writers that cannot wait for the model. The vector is filled in later."""
    return Prepared(searchable, None)


async def put_searchables(
    transaction: Transaction, workspace_id: str, prepared: Sequence[Prepared]
) -> None:
    if not prepared:
        return
    latest = {item.searchable.id: item for item in prepared}
    first = await _next_serial(transaction, workspace_id)
    rows = [
        (workspace_id, id, serial, as_text(item.searchable), *_columns(item.embedding))
        for serial, (id, item) in enumerate(latest.items(), first)
    ]
    await transaction.execute(SQL.put(rows=rows))


async def remove_searchables(
    transaction: Transaction, workspace_id: str, ids: Sequence[str]
) -> None:
    if not ids:
        return
    now, first = now_ms(), await _next_serial(transaction, workspace_id)
    rows = [(workspace_id, id, serial, now) for serial, id in enumerate(set(ids), first)]
    await transaction.execute(SQL.remove(rows=rows))
    # Only now, when newer rows exist, so that the highest serial never falls. More go than
    # came, but not all that a large erasure left.
    await transaction.execute(
        SQL.sweep_tombstones(
            workspace_id=workspace_id, before=now - TOMBSTONE_MS, most=len(ids) + FEWEST_ROWS
        )
    )


async def load_searchables(
    reader: Reader, workspace_id: str, ids: Sequence[str]
) -> dict[int, Searchable]:
    """Those that exist, by their serials."""
    rows = await reader.rows(SQL.documents(workspace_id=workspace_id, ids=[(id,) for id in ids]))
    return {serial: decode_searchable(document) for serial, document in rows if document}


async def changes_after(reader: Reader, workspace_id: str, serial: int, most: int) -> Sequence[Row]:
    return await reader.rows(SQL.changes(workspace_id=workspace_id, after=serial, limit=most))


async def _next_serial(transaction: Transaction, workspace_id: str) -> int:
    return (await transaction.value(SQL.last_serial(workspace_id=workspace_id)) or 0) + 1


def _columns(embedding: Embedding | None) -> tuple[str | None, str | None]:
    return (embedding.model, b64encode(embedding.vector).decode()) if embedding else (None, None)
