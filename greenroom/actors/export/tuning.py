"""The pace and the sizes of an export."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportTuning:
    pass
