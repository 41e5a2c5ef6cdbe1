"""Inverted lists: for each word, the slots of the texts that have it."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from sys import intern

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from greenroom.storage.knowledge.search.words import inflects, stems

Slots = NDArray[np.intp]


class Postings:
    """Slots are added in rising order, once for each occurrence. Removal leaves no trace."""

    def __init__(self) -> None:
        self._slots: dict[str, array[int]] = {}
        self._terms: dict[int, tuple[str, ...]] = {}
        self._occurrences = 0

    @property
    def size_bytes(self) -> int:
        return 300 * len(self._slots) + 130 * len(self._terms) + 13 * self._occurrences

    def add(self, slot: int, terms: Iterable[str]) -> None:
        self._terms[slot] = kept = tuple(map(intern, terms))
        self._occurrences += len(kept)
        for term in kept:
            if (slots := self._slots.get(term)) is None:
                slots = self._slots[term] = array("i")
                self._appeared(term)
            slots.append(slot)

    def remove(self, slot: int) -> None:
        terms = self._terms.pop(slot)
        self._occurrences -= len(terms)
        for term in set(terms):
            slots = self._slots[term]
            del slots[bisect_left(slots, slot) : bisect_right(slots, slot)]
            if not slots:
                del self._slots[term]
                self._vanished(term)

    def terms(self, slot: int) -> tuple[str, ...]:
        return self._terms[slot]

    def slots(self, terms: Iterable[str]) -> Slots:
        packed = b"".join([self._slots.get(term, b"") for term in terms])
        return np.frombuffer(packed, np.intc).astype(np.intp)

    def having_all(self, terms: Iterable[str]) -> NDArray[np.intc]:
        """Starts from the shortest list, so that a small selection is quick in a large index."""
        shortest, *others = sorted((self._slots.get(term, array("i")) for term in terms), key=len)
        kept = np.array(shortest, np.intc)
        for other in others:
            slots = np.frombuffer(other, np.intc)
            if len(kept) * 16 < len(slots):
                kept = kept.compress(slots.take(slots.searchsorted(kept), mode="clip") == kept)
            else:
                kept = kept[np.isin(kept, slots)]
        return kept

    def _appeared(self, term: str) -> None:
        pass

    def _vanished(self, term: str) -> None:
        pass


class WordPostings(Postings):
    """Also knows the forms of a word. They begin alike, so one prefix's terms are stemmed."""

    def __init__(self) -> None:
        super().__init__()
        self._terms_by_prefix: dict[str, dict[str, None]] = {}
        # By prefix, then language, then stem.
        self._stemmed: LRUCache[str, dict[str, dict[str, list[str]]]] = LRUCache(256)

    def forms(self, word: str, languages: Sequence[str]) -> set[str]:
        found = {word}
        if not inflects(word) or (terms := self._terms_by_prefix.get(word[:2])) is None:
            return found
        stemmed = self._stemmed.setdefault(word[:2], {})
        for language in languages:
            if language not in stemmed:
                stemmed[language] = _by_stem(list(terms), language)
            found.update(stemmed[language].get(stems([word], language)[0], ()))
        return found

    def _appeared(self, term: str) -> None:
        if inflects(term):
            self._terms_by_prefix.setdefault(term[:2], {})[term] = None
            for language, by_stem in self._stemmed.get(term[:2], {}).items():
                by_stem.setdefault(stems([term], language)[0], []).append(term)

    def _vanished(self, term: str) -> None:
        if inflects(term):
            del self._terms_by_prefix[term[:2]][term]
            self._stemmed.pop(term[:2], None)


def _by_stem(words: list[str], language: str) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for word, stem in zip(words, stems(words, language), strict=True):
        grouped.setdefault(stem, []).append(word)
    return grouped
