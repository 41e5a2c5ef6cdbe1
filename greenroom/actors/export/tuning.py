"""The pace and the sizes of an export."""

from dataclasses import dataclass

from greenroom.storage.export.writing import PIECE_BYTES


@dataclass(frozen=True)
class ExportTuning:
    # For the receiver to take one piece. An open snapshot keeps the database from reclaiming space.
    send_seconds: float = 60
    piece_bytes: int = PIECE_BYTES  # Lines are sent, and read, about this much at a time.
    page_rows: int = 200  # Rows in one query: at most 50 MiB of the largest records.
