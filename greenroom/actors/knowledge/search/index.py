"""The actor that owns a workspace's index, and the cache in which indexes outlast idle actors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from greenroom.actors.knowledge.search.embedder import Embedder
from greenroom.actors.mailbox import Envelope
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import now_ms
from greenroom.runtime.knowledge.ranking import Candidates
from greenroom.runtime.knowledge.searching import Selection
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.waiting import Threads
from greenroom.storage.knowledge.search.documents import TOMBSTONE_MS, Embedding, changes_after

if TYPE_CHECKING:
    from greenroom.storage.knowledge.search.index import Index

MOST_INDEXES = 1000  # Past it, those used longest ago go, to be rebuilt when next needed.
BACKLOG = 256  # How many ids of texts without a vector a reply names.


class Rank(NamedTuple):
    selection: Selection
    query: str
    embedding: Embedding | None


class GiveUp(NamedTuple):
    """The model refuses these texts, so they are no longer to be named as lacking a vector."""

    ids: Sequence[str]


class Reply(NamedTuple):
    candidates: Candidates
    unembedded: list[str]


class _Cached(NamedTuple):
    content: "Index"
    size_bytes: int


class IndexCache:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._indexes: dict[str, _Cached] = {}  # The one used longest ago is first.
        self._bytes = 0

    def workspaces(self) -> list[str]:
        return list(self._indexes)

    def take(self, workspace_id: str) -> "Index | None":
        if (cached := self._indexes.pop(workspace_id, None)) is None:
            return None
        self._bytes -= cached.size_bytes
        # Halved, for the clocks of other machines.
        can_catch_up = now_ms() - cached.content.current_at < TOMBSTONE_MS / 2
        return cached.content if can_catch_up else None

    def put(self, workspace_id: str, index: "Index") -> None:
        """An index that is over the limit by itself stays, alone."""
        self._bytes += (size := index.size_bytes)
        while self._indexes and (
            len(self._indexes) >= MOST_INDEXES or self._bytes > self._most_bytes
        ):
            self.take(next(iter(self._indexes)))
        self._indexes[workspace_id] = _Cached(index, size)


@dataclass
class IndexActor:
    """Its messages are a `Rank`, a `GiveUp`, or None to catch up and no more."""

    workspace_id: str
    database: Database
    cache: IndexCache
    embedder: Embedder
    threads: Threads
    page_rows: int

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        # Out of the cache while in use, so that a failure leaves no half-changed index there.
        index, model = self.cache.take(self.workspace_id), self.embedder.model
        if index is None or index.model != model or index.is_mostly_gaps:
            index = await self.threads.run(_new_index, model)
        try:
            await self._answer(index, envelopes)
        except GreenroomError:  # Raised between steps. A busy database is no reason to rebuild.
            self.cache.put(self.workspace_id, index)
            raise
        self.cache.put(self.workspace_id, index)

    async def _answer(self, index: "Index", envelopes: Sequence[Envelope]) -> None:
        while changes := await changes_after(
            self.database, self.workspace_id, index.serial, self.page_rows
        ):
            await self.threads.run(index.apply, changes)
            if len(changes) < self.page_rows:
                break
        index.current_at = now_ms()
        for envelope in envelopes:
            if isinstance(envelope.message, GiveUp):
                index.give_up(envelope.message.ids)
        unembedded = index.unembedded(BACKLOG)
        for envelope in envelopes:
            candidates = Candidates()
            if isinstance(envelope.message, Rank):
                candidates = await self.threads.run(index.rank, *envelope.message)
            envelope.answer(Reply(candidates, unembedded))


def _new_index(model: str | None) -> "Index":
    from greenroom.storage.knowledge.search.index import Index

    return Index(model)
