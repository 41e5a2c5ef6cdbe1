"""What the rest of the runtime asks of search, and the filling in of missing vectors."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial

import trio

from greenroom.actors.knowledge.search.embedder import Embedder
from greenroom.actors.knowledge.search.index import (
    BACKLOG,
    GiveUp,
    IndexActor,
    IndexCache,
    Rank,
    Reply,
)
from greenroom.actors.knowledge.search.sources import EmbeddingSettings, source_for
from greenroom.actors.knowledge.tuning import KnowledgeTuning
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.knowledge.ranking import Candidates, fuse
from greenroom.runtime.knowledge.searching import Found, Searchable, Selection
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.waiting import Threads
from greenroom.storage.knowledge.search.documents import Prepared, load_searchables, put_searchables

log = logging.getLogger("greenroom.search")

MOST_QUERY_CHARACTERS = 4000  # The rest is ignored.
FILLING_PATIENCE_SECONDS = 2  # How long a search waits for a few missing vectors.


class Search:
    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        tuning: KnowledgeTuning,
        embedder: Embedder,
        threads: Threads,
    ) -> None:
        self._database = database
        self._supervisor = supervisor
        self._tuning = tuning
        self._embedder = embedder
        self._threads = threads
        self._cache = IndexCache(tuning.index_cache_bytes)
        self._filling: dict[str, trio.Event] = {}
        self._is_refreshing = False

    async def prepare(self, searchables: Sequence[Searchable]) -> list[Prepared]:
        """Embeds, which is too slow for a transaction. It never fails for want of a model."""
        embeddings = await self._embedder.embed([item.embedded_text for item in searchables])
        return list(map(Prepared, searchables, embeddings))

    async def find(
        self, workspace_ids: Sequence[str], selection: Selection, query: str, top_k: int
    ) -> Found:
        """Sees all that was committed before it, in any process."""
        if not self._is_refreshing:
            self._is_refreshing = True
            self._supervisor.start_task("refreshing indexes", self._refresh)
        query = query[:MOST_QUERY_CHARACTERS]
        [embedding] = await self._embedder.embed([query], urgent=True)
        rank = Rank(selection, query, embedding)
        found = {workspace: await self._rank(workspace, rank) for workspace in workspace_ids}
        is_hybrid = any(each.by_vector for each in found.values()) or (
            embedding is not None and not any(each.lacks_vectors for each in found.values())
        )
        return Found("hybrid" if is_hybrid else "lexical", fuse(found, top_k))

    async def excerpt(self, text: str, query: str) -> str:
        """A short piece of the text, unescaped, with <mark> around the words that matched."""
        return await self._threads.run(_excerpt, text, query[:MOST_QUERY_CHARACTERS])

    async def forget(self, workspace_id: str) -> None:
        """Drops what has been removed from this process's memory now, not at the next search."""
        self._embedder.forget()
        is_busy = self._supervisor.depths().get(_address(workspace_id))
        if is_busy or workspace_id in self._cache.workspaces():
            await self._ask(workspace_id, None)

    async def _rank(self, workspace_id: str, rank: Rank) -> Candidates:
        reply = await self._ask(workspace_id, rank)
        if rank.embedding and reply.unembedded:
            if (filled := self._filling.get(workspace_id)) is None:
                filled = self._filling[workspace_id] = trio.Event()
                fill = partial(self._fill, workspace_id, reply.unembedded)
                self._supervisor.start_task("filling in vectors", fill)
            if len(reply.unembedded) < BACKLOG:
                with trio.move_on_after(FILLING_PATIENCE_SECONDS):
                    await filled.wait()
                reply = await self._ask(workspace_id, rank)
        return reply.candidates

    async def _ask(self, workspace_id: str, message: Rank | GiveUp | None) -> Reply:
        start = partial(
            IndexActor,
            workspace_id,
            self._database,
            self._cache,
            self._embedder,
            self._threads,
            self._tuning.index_page_rows,
        )
        reply: Reply = await self._supervisor.ask(_address(workspace_id), start, message)
        return reply

    async def _refresh(self) -> None:
        while True:
            await trio.sleep(self._tuning.index_refresh_seconds)
            for workspace_id in self._cache.workspaces():
                with suppress(GreenroomError):  # The next round tries again.
                    await self._ask(workspace_id, None)

    async def _fill(self, workspace_id: str, unembedded: list[str]) -> None:
        """The supervisor restarts it after a crash, and the next search after other failures."""
        try:
            while unembedded and await self._embed_stored(workspace_id, unembedded):
                unembedded = (await self._ask(workspace_id, None)).unembedded
        except GreenroomError as error:
            log.warning("Filling in vectors was interrupted: %s", error)
        finally:
            self._filling[workspace_id].set()  # No search waits for a restart.
        del self._filling[workspace_id]

    async def _embed_stored(self, workspace_id: str, wanted: list[str]) -> bool:
        """Whether any of them was settled, with a vector or a refusal."""
        before = await load_searchables(self._database, workspace_id, wanted)
        prepared = zip(before, await self.prepare(list(before.values())), strict=True)
        embedded = {serial: item for serial, item in prepared if item.embedding}
        if refused := [t.id for t in before.values() if self._embedder.refuses(t.embedded_text)]:
            await self._ask(workspace_id, GiveUp(refused))
        if not embedded:
            return bool(refused)
        async with self._database.transaction({locks.knowledge(workspace_id): True}) as transaction:
            # What was changed or removed meanwhile has another serial, and must not come back.
            now = await load_searchables(transaction, workspace_id, wanted)
            unchanged = [item for serial, item in embedded.items() if serial in now]
            await put_searchables(transaction, workspace_id, unchanged)
        return True


def _address(workspace_id: str) -> Address:
    return Address("index", workspace_id, "")


def _excerpt(text: str, query: str) -> str:
    from greenroom.storage.knowledge.search.excerpts import excerpt

    return excerpt(text, query)


@asynccontextmanager
async def open_search(
    database: Database, supervisor: Supervisor, settings: EmbeddingSettings, tuning: KnowledgeTuning
) -> AsyncIterator[Search]:
    async with AsyncExitStack() as stack:
        threads = await stack.enter_async_context(aclosing(Threads("a search", 2)))
        if source := source_for(settings, tuning):
            stack.push_async_callback(source.aclose)
        yield Search(database, supervisor, tuning, Embedder(source, supervisor), threads)
