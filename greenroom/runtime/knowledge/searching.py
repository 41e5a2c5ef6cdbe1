"""What is searched and what is found. Memories and procedures are both reduced to these."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

Collection = Literal["memory", "procedure"]
Method = Literal["hybrid", "lexical"]


class Searchable(Struct, frozen=True, kw_only=True):
    """Only what keys may be served is ever made searchable, so no index holds withheld text."""

    id: str
    collection: Collection
    text: str
    created_at: int
    facets: Mapping[str, str]  # What a `Selection` can ask for.
    title: str = ""
    speaker: str | None = None
    said_at: int | None = None
    dated_at: int | None = None  # Of two that answer equally, the later comes first.
    # Turns of one conversation, in the order of their ids, help to find each other. Whoever may
    # read one turn of a thread must be allowed to read them all.
    thread: str | None = None

    @property
    def embedded_text(self) -> str:
        """Without the date and the neighbours, which help words but blur a vector."""
        return ": ".join(filter(None, (self.speaker, self.title, self.text)))


class Selection(Struct, frozen=True, kw_only=True):
    collection: Collection
    any_of: Sequence[Mapping[str, str]]  # It qualifies if it has all the facets of one of these.
    created_after: int | None = None
    created_before: int | None = None


class Match(Struct, frozen=True):
    workspace_id: str
    id: str
    score: float
    vector_rank: int | None
    lexical_rank: int | None


class Found(Struct, frozen=True):
    method: Method
    matches: list[Match]  # The best first.
