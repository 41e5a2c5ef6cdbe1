"""The two rankings, over what one search may see and nothing else.

Word frequencies are counted within the selection, and a turn borrows from its neighbours only at
the moment of a search. So a text that is removed, or another reader's, has no effect on any rank.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# usearch crashes the process if it is loaded before onnxruntime.
import onnxruntime  # noqa: F401
from numpy.typing import NDArray
from usearch.compiled import MetricKind
from usearch.index import search

from greenroom.runtime.knowledge.ranking import DEPTH, Scored
from greenroom.storage.knowledge.search.postings import Postings, Slots, WordPostings
from greenroom.storage.knowledge.search.words import Question, is_identifier

Scores = NDArray[np.floating[Any]]  # One for each text in the scope; UNRANKED leaves it out.

UNRANKED = -np.inf
NOWHERE = -1
COLUMNS = np.dtype(
    [
        *[("digest", "i8"), ("created_at", "i8"), ("dated_at", "i8"), ("speaker", "i8")],
        *[("length", "i4"), ("before", "i4"), ("after", "i4"), ("embedded", "?"), ("asks", "?")],
    ],
    align=True,
)

SATURATION, LENGTH_PENALTY = 0.9, 0.2  # BM25's k1 and b. Among short texts, long ones say more.
MOST_WORDS = 48  # Of a longer query, the rarest count.
# What a word counts for in the turns 1, 2, 3... away, since a topic lasts a while. The turn after
# a question gets more: an answer rarely repeats what was asked.
NEARBY, ANSWER = (0.25, 0.2, 0.1, 0.1, 0.1, 0.1), 0.8
NAMED_SPEAKER = 1.5  # The factor for what was said by someone whom the query names.
# Added to a turn's cosine: for a close neighbour, for a named speaker, and for length, because
# a model finds "Thanks, Ann!" close to any question about Ann.
VECTOR_CONTEXT, VECTOR_NAMED, VECTOR_LENGTH = 0.5, 0.1, 0.25


class WordMatch(NamedTuple):
    scores: Scores
    coverage: float
    has_identifier: bool
    named: NDArray[np.bool_]  # Whether the query names the speaker.
    terms: list[set[str]]  # For each word of the query, the words and labels that match it.


class Scope:
    """The selected texts, numbered from 0. Arrays with one more place have a 0 for `NOWHERE`."""

    def __init__(self, columns: NDArray[np.void], slots: Slots) -> None:
        self._slots = slots
        self._count = len(slots)
        self._places = np.full(len(columns) + 1, NOWHERE)
        self._places[slots] = np.arange(self._count)
        self._embedded = columns["embedded"][slots]
        self._lengths = columns["length"][slots]
        self._before = np.append(self._places[columns["before"][slots]], NOWHERE)
        self._after = np.append(self._places[columns["after"][slots]], NOWHERE)
        self._dates = columns["dated_at"][slots]
        self._asks = columns["asks"][slots]
        speakers = columns["speaker"][slots]
        before = self._before[:-1]
        replies = (before != NOWHERE) & ((speakers[before] != speakers) | self._asks[before])
        # Facts that were merely stored together say nothing about each other.
        self.dialogue = min(4 * float(replies.mean()), 1.0)

    def match_words(self, question: Question, words: WordPostings, labels: Postings) -> WordMatch:
        """BM25, in which the words of nearby turns count as fractions of an occurrence."""
        scores, covered = np.zeros(self._count), np.zeros(self._count)
        named = np.zeros(self._count, bool)
        relative_lengths = self._lengths / max(self._lengths.mean(), 1)
        damping = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * relative_lengths)
        asked, has_identifier, found = 0.0, False, []
        terms = []
        for word in question.words:
            forms = words.forms(word, question.languages)
            terms.append({*forms, f"@{word}"})
            if len(speaking := self._within(labels.slots([f"@{word}"]))):
                named[speaking] = True
                continue
            said = self._within(words.slots(forms))
            if len(dated := self._within(labels.slots([word]))) or len(said):
                found.append((word, said, dated))
            else:
                asked += self._rarity(1)
        found.sort(key=lambda hit: len(hit[1]) + len(hit[2]))
        for word, said, dated in found[:MOST_WORDS]:
            own = np.bincount(said, minlength=self._count)
            own[dated] += 1
            rarity = self._rarity(int(np.count_nonzero(own)))
            exact = is_identifier(word) and not len(dated)
            counts = own if exact or not self.dialogue else own + self._borrowed(said)
            places = np.flatnonzero(counts)
            counts = counts[places]
            scores[places] += rarity * counts * (SATURATION + 1) / (counts + damping[places])
            covered[places] += rarity * np.minimum(counts, 1)
            asked += rarity
            has_identifier |= exact
        scores[named] = scores[named] * NAMED_SPEAKER + 1e-6
        scores[scores == 0] = UNRANKED
        coverage = float(covered.max()) / asked if asked else 0
        return WordMatch(scores, coverage, has_identifier, named, terms)

    def match_vector(
        self, vector: bytes, vectors: NDArray[np.int8], named: NDArray[np.bool_]
    ) -> Scores:
        """Cosine similarity, by exact search. In a dialogue the nearest are then reordered."""
        scores = np.full(self._count + 1, UNRANKED)
        if not len(places := np.flatnonzero(self._embedded)):
            return scores[:-1]
        slots = self._slots[places]
        is_one_run = slots[-1] - slots[0] + 1 == len(slots)  # Which needs no copy.
        nearest = search(
            vectors[slots[0] : slots[-1] + 1] if is_one_run else vectors[slots],
            np.frombuffer(vector, np.int8),
            min(2 * DEPTH, len(slots)),
            MetricKind.Cos,
            exact=True,
            threads=1,
        )
        places = places[nearest.keys.astype(np.intp)]
        similarity = 1 - nearest.distances.astype(float)
        lead = np.zeros(self._count + 1)
        lead[places] = similarity - similarity.min()
        context = np.maximum(lead[self._before[places]], lead[self._after[places]])
        substance = np.log1p(self._lengths[places] / max(self._lengths.mean(), 1))
        scores[places] = similarity + self.dialogue * (
            VECTOR_CONTEXT * context + VECTOR_NAMED * named[places] + VECTOR_LENGTH * substance
        )
        return scores[:-1]

    def best_first(self, scores: Scores, ids: Sequence[str]) -> list[Scored]:
        places = np.flatnonzero(scores > UNRANKED)
        if len(places) > DEPTH:
            last = np.partition(scores[places], -DEPTH)[-DEPTH]
            above, tied = np.flatnonzero(scores > last), np.flatnonzero(scores == last)
            latest = np.argsort(self._dates[tied], kind="stable")[len(above) - DEPTH :]
            places = np.concatenate([above, tied[latest]])
        named = (ids[slot] for slot in self._slots[places].tolist())
        hits = map(Scored, scores[places].tolist(), self._dates[places].tolist(), named)
        return sorted(hits, reverse=True)

    def _within(self, slots: Slots) -> Slots:
        places: Slots = self._places[slots]
        return places.compress(places != NOWHERE)

    def _rarity(self, holders: int) -> float:
        return float(np.log1p((self._count - holders + 0.5) / (holders + 0.5)))

    def _borrowed(self, said: Slots) -> Scores:
        counts = np.zeros(self._count + 1)
        for links in (self._after, self._before):
            near = said
            for share in NEARBY:
                near = links[near]
                counts[near] += share
        counts[self._after[said[self._asks[said]]]] += ANSWER - NEARBY[0]
        return counts[:-1] * self.dialogue
