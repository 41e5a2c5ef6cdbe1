"""Events. Waves write them and never read them. Their deliveries go with them."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import astuple

from greenroom.runtime.effects.events import EventKey
from greenroom.runtime.engine.commit import Commit
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.kind import Exporting, RowKind, Rows, Writing

SQL = Statements("rows/events")


def _add_rows(rows: Rows, workspace_id: str, writes: Sequence[Any], _: Commit) -> None:
    rows[SQL.insert].extend((workspace_id, *astuple(key), *astuple(event)) for key, event in writes)


KIND = RowKind(
    EventKey,
    writing=Writing((SQL.insert,), _add_rows),
    cleanup=(SQL.clear, SQL.clear_deliveries),
    exporting=(
        Exporting("event_sequence", SQL.export_sequence, ("newest",)),
        Exporting(
            "event", SQL.export, ("sequence",), lambda row, _: row | {"data": Raw(row["data"])}
        ),
    ),
)
