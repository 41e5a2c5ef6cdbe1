"""What a file cannot say about itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is the flag of `greenroom load` that has its name."""

    key: str | None = None
    format: Literal["csv", "tsv", "json"] | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    time_zone: str | None = None
    skip_columns: Sequence[str] = ()
    short_rows: bool = False
