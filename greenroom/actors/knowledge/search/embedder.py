"""Embeds if it can. While the model is loading or failing, callers go on without vectors.

A batch that is refused is halved until it is taken, or is one text. That text is to blame only if
the model takes another just then. Otherwise it is the model that is failing.
"""

import hashlib
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import trio
from cachetools import LRUCache

from greenroom.actors.knowledge.search.sources import Refused, Source
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.knowledge.search.documents import Embedding

log = logging.getLogger("greenroom.search")

LOADING_PATIENCE_SECONDS = 20  # How long callers wait for the first load, counted from its start.
MOST_CHARACTERS = 2000  # Of a text. A sentence model reads fewer.
REMEMBERED = 4096  # Vectors of recent texts: about 2 MB with the default model.
HARMLESS = "Hello"  # A text that any working model takes.


class Embedder:
    def __init__(self, source: Source | None, supervisor: Supervisor) -> None:
        self.model: str | None = None  # The last that worked, with the size of its vectors.
        self._source = source
        self._supervisor = supervisor
        self._name: str | None = None
        self._opening: trio.Event | None = None
        self._patient_until = math.inf
        self._resting_until = -math.inf
        self._recent: LRUCache[bytes, Embedding] = LRUCache(REMEMBERED)
        self._refused: LRUCache[bytes, bool] = LRUCache(REMEMBERED)

    async def embed(self, texts: Sequence[str], *, urgent: bool = False) -> list[Embedding | None]:
        texts = list(map(_as_sent, texts))
        known = {text: self._recent.get(_digest(text)) for text in texts}
        wanted = sorted((t for t in known if known[t] is None and not self.refuses(t)), key=len)
        halved = 0
        while wanted and (source := await self._ready_source()):
            batch = wanted[: halved or source.batch]
            try:
                vectors = await _encode(source, batch, urgent)
            except GreenroomError:
                break  # Overloaded or stopping, which is no fault of the model.
            except Exception as error:
                self._rest(source, error)
                break
            if vectors is None and len(batch) > 1:
                halved = len(batch) // 2
                continue
            del wanted[: len(batch)]
            if vectors is None:
                self._refused[_digest(batch[0])], halved = True, 0
                continue
            if (model := f"{self._name}/{len(vectors[0])}") != self.model:
                self.model = model
                self.forget()
            for text, vector in zip(batch, vectors, strict=True):
                known[text] = self._recent[_digest(text)] = Embedding(model, vector)
        return [known[text] for text in texts]

    def refuses(self, text: str) -> bool:
        return _digest(_as_sent(text)) in self._refused

    def forget(self) -> None:
        self._recent.clear()
        self._refused.clear()

    async def _ready_source(self) -> Source | None:
        if self._source is None or trio.current_time() < self._resting_until:
            return None
        if self._name is None:
            if self._opening is None:
                self._opening = trio.Event()
                opening = partial(self._open, self._source, self._opening)
                self._supervisor.start_task("opening the embedding model", opening)
                deadline = trio.current_time() + LOADING_PATIENCE_SECONDS
                self._patient_until = min(self._patient_until, deadline)
            with trio.move_on_at(self._patient_until):
                await self._opening.wait()
        return self._source if self._name else None

    async def _open(self, source: Source, done: trio.Event) -> None:
        """After a failure, the first caller to come when the rest is over starts it again."""
        try:
            self._name = await source.open()
        except Exception as error:  # The libraries behind it raise all kinds.
            self._rest(source, error)
        finally:
            self._opening = None
            done.set()

    def _rest(self, source: Source, error: Exception) -> None:
        self._resting_until = trio.current_time() + source.retry_seconds
        log.warning(
            "Search is lexical until the embedding model works: %s",
            "it took too long"
            if isinstance(error, trio.TooSlowError)
            else str(error) or repr(error),
        )


async def _encode(source: Source, batch: list[str], urgent: bool) -> list[bytes] | None:
    """None if these texts are refused."""
    with suppress(Refused):
        return await source.encode(batch, urgent=urgent)
    if len(batch) == 1:
        await source.encode([HARMLESS], urgent=urgent)
        try:  # Once more, since the model may only just have recovered.
            return await source.encode(batch, urgent=urgent)
        except Refused as refusal:
            log.warning("A text of %d characters gets no vector: %s", len(batch[0]), refusal)
    return None


def _as_sent(text: str) -> str:
    return text[:MOST_CHARACTERS].strip() or "."  # Endpoints refuse an empty text.


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
