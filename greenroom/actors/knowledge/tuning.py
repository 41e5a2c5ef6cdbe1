"""The pace and the sizes of memory tasks and search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KnowledgeTuning:
    pass
