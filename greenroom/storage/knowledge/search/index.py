"""One workspace's searchables in memory. Each has a slot, which is its row in every array."""

from base64 import b64decode
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from sys import intern

import numpy as np

from greenroom.runtime.knowledge.ranking import Candidates
from greenroom.runtime.knowledge.searching import Searchable, Selection
from greenroom.storage.engine.database import Row
from greenroom.storage.knowledge.search.documents import Embedding, decode_searchable
from greenroom.storage.knowledge.search.equals import (
    CONTENDERS,
    Contender,
    equals_among,
    later_first,
    unit,
)
from greenroom.storage.knowledge.search.postings import Postings, Slots, WordPostings
from greenroom.storage.knowledge.search.scoring import COLUMNS, NOWHERE, Scope
from greenroom.storage.knowledge.search.words import read_question, words_of

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)


class Index:
    def __init__(self, model: str | None) -> None:
        self.model = model  # The vectors of any other are ignored.
        self.serial = 0
        self.current_at = 0  # When it last had every change.
        self._slots: dict[str, int] = {}
        self._ids: list[str] = []
        self._columns = np.zeros(0, COLUMNS)
        self._vectors = np.zeros((0, 0), np.int8)
        self._unembedded: dict[str, None] = {}
        self._words = WordPostings()
        self._labels = Postings()  # Who said it and when, which tells nothing of its neighbours.
        self._facets = Postings()
        self._threads: dict[str, list[str]] = {}
        self._thread_of: dict[int, str] = {}

    @property
    def size_bytes(self) -> int:
        """An estimate."""
        parts = (self._words, self._labels, self._facets)
        arrays = self._columns.nbytes + self._vectors.nbytes
        return arrays + 300 * len(self._ids) + sum(part.size_bytes for part in parts)

    @property
    def is_mostly_gaps(self) -> bool:
        """Slots are not used twice, so that postings stay sorted."""
        return len(self._ids) > 2 * len(self._slots) + 1000

    def unembedded(self, most: int) -> list[str]:
        """The newest first."""
        return list(islice(reversed(self._unembedded), most))

    def give_up(self, ids: Sequence[str]) -> None:
        """They go without a vector until they change, or the index is built again."""
        for id in ids:
            self._unembedded.pop(id, None)

    def apply(self, changes: Sequence[Row]) -> None:
        for id, serial, document, model, vector in changes:
            slot = self._slots.get(id)
            # If only the vector has changed, to another model's, this index keeps its own. Two
            # processes with different models would otherwise re-embed each other's work for ever.
            if slot is not None and self._columns["digest"][slot] != hash(document):
                self._remove(id, slot)
                slot = None
            if document is not None:
                if slot is None:
                    slot = self._add(decode_searchable(document), hash(document))
                if vector is not None and model == self.model:
                    self._set_vector(slot, b64decode(vector))
            self.serial = serial

    def rank(self, selection: Selection, query: str, embedding: Embedding | None) -> Candidates:
        slots = self._select(selection)
        if not len(slots):
            return Candidates()
        scope = Scope(self._columns[: len(self._ids)], slots)
        words = scope.match_words(read_question(query), self._words, self._labels)
        by_words, by_vector, asked = scope.best_first(words.scores, self._ids), [], None
        if embedding and embedding.model == self.model:
            closeness = scope.match_vector(embedding.vector, self._vectors, words.named)
            by_vector, asked = scope.best_first(closeness, self._ids), embedding.vector
        if selection.collection == "memory":
            ids = dict.fromkeys(hit.id for hit in by_vector[:CONTENDERS] + by_words[:CONTENDERS])
            scored = {hit.id: hit.score for hit in by_words}
            contenders = [self._contender(id, scored.get(id, 0), words.terms) for id in ids]
            equals = equals_among(contenders, asked)
            by_words, by_vector = later_first(by_words, equals), later_first(by_vector, equals)
        return Candidates(
            by_words=by_words,
            by_vector=by_vector,
            coverage=words.coverage,
            dialogue=scope.dialogue,
            has_identifier=words.has_identifier,
            lacks_vectors=not by_vector,
        )

    def _contender(self, id: str, score: float, asked: Sequence[set[str]]) -> Contender:
        slot = self._slots[id]
        words = set(self._words.terms(slot))
        terms = words.union(self._labels.terms(slot))
        vector = unit(self._vectors[slot]) if self._columns["embedded"][slot] else None
        matches = [not forms.isdisjoint(terms) for forms in asked]
        return Contender(id, words, matches, bool(self._columns["asks"][slot]), score, vector)

    def _select(self, selection: Selection) -> Slots:
        count = len(self._ids)
        chosen = np.zeros(count, bool)
        for facets in selection.any_of:
            chosen[self._facets.having_all(_facet_terms(selection.collection, facets))] = True
        if selection.created_after is not None:
            chosen &= self._columns["created_at"][:count] > selection.created_after
        if selection.created_before is not None:
            chosen &= self._columns["created_at"][:count] < selection.created_before
        return np.flatnonzero(chosen)

    def _add(self, searchable: Searchable, digest: int) -> int:
        slot = self._slots[searchable.id] = len(self._ids)
        self._ids.append(searchable.id)
        if slot == len(self._columns):
            room = slot // 4 + 16
            self._columns = np.concatenate([self._columns, np.zeros(room, COLUMNS)])
            self._vectors = np.pad(self._vectors, [(0, room), (0, 0)])
        words = words_of(searchable.title) * 2 + words_of(searchable.text)
        speaker = words_of(searchable.speaker or "")
        self._words.add(slot, words)
        self._labels.add(slot, {*(f"@{name}" for name in speaker), *_date_words(searchable)})
        self._facets.add(slot, _facet_terms(searchable.collection, searchable.facets))
        dated_at = searchable.dated_at or searchable.said_at or searchable.created_at
        self._columns[slot] = (
            *(digest, searchable.created_at, dated_at, hash(searchable.speaker), len(words)),
            *(NOWHERE, NOWHERE, False, "?" in searchable.text),
        )
        self._unembedded[searchable.id] = None
        if searchable.thread is not None:
            self._thread_of[slot] = intern(searchable.thread)
            turns = self._threads.setdefault(searchable.thread, [])
            turns.insert(place := bisect_left(turns, searchable.id), searchable.id)
            self._link(turns, place)
            self._link(turns, place + 1)
        return slot

    def _remove(self, id: str, slot: int) -> None:
        for postings in (self._words, self._labels, self._facets):
            postings.remove(slot)
        if (thread := self._thread_of.pop(slot, None)) is not None:
            turns = self._threads[thread]
            del turns[place := bisect_left(turns, id)]
            self._link(turns, place)
            if not turns:
                del self._threads[thread]
        del self._slots[id]
        self._unembedded.pop(id, None)
        self._ids[slot] = ""
        self._columns[slot] = self._vectors[slot] = 0

    def _link(self, turns: list[str], place: int) -> None:
        """Makes neighbours of the turn at this place and the one before it."""
        earlier = self._slots[turns[place - 1]] if place else NOWHERE
        later = self._slots[turns[place]] if place < len(turns) else NOWHERE
        if earlier != NOWHERE:
            self._columns["after"][earlier] = later
        if later != NOWHERE:
            self._columns["before"][later] = earlier

    def _set_vector(self, slot: int, vector: bytes) -> None:
        if not self._vectors.shape[1]:
            self._vectors = np.zeros((len(self._columns), len(vector)), np.int8)
        self._vectors[slot] = np.frombuffer(vector, np.int8)
        self._columns["embedded"][slot] = True
        self._unembedded.pop(self._ids[slot], None)


def _facet_terms(collection: str, facets: Mapping[str, str]) -> list[str]:
    return [collection, *(f"{name}={value}" for name, value in facets.items())]


def _date_words(searchable: Searchable) -> list[str]:
    if searchable.said_at is None:
        return []
    try:
        day = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=searchable.said_at)
    except OverflowError:
        return []
    return [_MONTHS[day.month - 1], str(day.year), str(day.day), f"{day:%Y%m%d}"]
