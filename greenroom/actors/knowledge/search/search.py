"""What the rest of the runtime asks of search, and the filling in of missing vectors."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial

import trio

from greenroom.actors.knowledge.search.embedder import Embedder
from greenroom.actors.knowledge.search.index import BACKLOG, IndexActor, IndexCache, Rank, Reply
from greenroom.actors.knowledge.search.sources import EmbeddingSettings, source_for
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.runtime import ids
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
REFRESH_SECONDS = 60  # How long an unused index can hold words that another process removed.


class Search:
    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        nursery: trio.Nursery,
        embedder: Embedder,
        threads: Threads,
    ) -> None:
        self._database = database
        self._supervisor = supervisor
        self._nursery = nursery
        self._embedder = embedder
        self._threads = threads
        self._cache = IndexCache()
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
            self._nursery.start_soon(self._refresh)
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
                self._nursery.start_soon(self._fill, workspace_id, reply.unembedded)
            if len(reply.unembedded) < BACKLOG:
                with trio.move_on_after(FILLING_PATIENCE_SECONDS):
                    await filled.wait()
                reply = await self._ask(workspace_id, rank)
        return reply.candidates

    async def _ask(self, workspace_id: str, message: Rank | None) -> Reply:
        start = partial(
            IndexActor, workspace_id, self._database, self._cache, self._embedder, self._threads
        )
        reply: Reply = await self._supervisor.ask(_address(workspace_id), start, message)
        return reply

    async def _refresh(self) -> None:
        while True:
            await trio.sleep(REFRESH_SECONDS)
            for workspace_id in self._cache.workspaces():
                with suppress(GreenroomError):  # The next round tries again.
                    await self._ask(workspace_id, None)

    async def _fill(self, workspace_id: str, unembedded: list[str]) -> None:
        """Whatever stops it, the next search starts it again."""
        ids.request_id.set(None)
        try:
            while unembedded and await self._embed_stored(workspace_id, unembedded):
                unembedded = (await self._ask(workspace_id, None)).unembedded
        except GreenroomError as error:
            log.warning("Filling in vectors was interrupted: %s", error)
        except Exception:
            log.exception("Filling in vectors failed")
        finally:
            self._filling.pop(workspace_id).set()

    async def _embed_stored(self, workspace_id: str, wanted: list[str]) -> bool:
        before = await load_searchables(self._database, workspace_id, wanted)
        prepared = zip(before, await self.prepare(list(before.values())), strict=True)
        if not (embedded := {serial: item for serial, item in prepared if item.embedding}):
            return False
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
    database: Database, supervisor: Supervisor, nursery: trio.Nursery, settings: EmbeddingSettings
) -> AsyncIterator[Search]:
    async with AsyncExitStack() as stack:
        threads = await stack.enter_async_context(aclosing(Threads("a search", 2)))
        if source := source_for(settings):
            stack.push_async_callback(source.aclose)
        yield Search(database, supervisor, nursery, Embedder(source, nursery), threads)
