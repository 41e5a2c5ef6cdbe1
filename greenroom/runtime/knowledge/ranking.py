"""Weighted reciprocal rank fusion of a ranking by words and a ranking by vectors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from greenroom.runtime.knowledge.searching import Match

K = 60
DEPTH = 200  # Of each ranking: twice the most hits that can be asked for.


class Scored(NamedTuple):
    """It sorts by score, and of equals the later is the greater."""

    score: float
    dated_at: int
    id: str


Ranking = Sequence[Scored]  # The best first.


class Candidates(Struct, frozen=True, kw_only=True):
    """What one workspace's index offers, and how far its words can be trusted."""

    by_words: Ranking = ()
    by_vector: Ranking = ()
    coverage: float = 0  # The most of the query that one text has, with rare words counting more.
    dialogue: float = 0  # From 0 for separate facts to 1 for turns that reply to each other.
    has_identifier: bool = False  # The query has something like an order number, and it occurs.
    lacks_vectors: bool = False  # Texts qualify, and none could be ranked by its vector.


def lexical_weight(candidates: Candidates) -> float:
    """Of the 2 that both rankings share.

    A text that is in both rankings beats one that is first in only one. So words that match by
    chance must weigh next to nothing, or they would bury every paraphrase. In a dialogue they
    earn trust sooner, because a turn alone makes a poor vector.
    """
    if candidates.has_identifier:
        return 1.99
    among_facts = _ramp(candidates.coverage, 0.5, 0.9)
    among_turns = 1.5 * candidates.dialogue * _ramp(candidates.coverage, 0, 0.5)
    return max(0.04, among_facts, among_turns)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)


def fuse(by_workspace: Mapping[str, Candidates], top_k: int) -> list[Match]:
    lexical = _ranks({workspace: found.by_words for workspace, found in by_workspace.items()})
    vector = _ranks({workspace: found.by_vector for workspace, found in by_workspace.items()})
    weight = max(map(lexical_weight, by_workspace.values())) if vector else 2
    scores = {key: weight / (K + rank) for key, rank in lexical.items()}
    for key, rank in vector.items():
        scores[key] = scores.get(key, 0) + (2 - weight) / (K + rank)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:top_k]
    return [Match(*key, scores[key], vector.get(key), lexical.get(key)) for key in best]


def _ranks(rankings: Mapping[str, Ranking]) -> dict[tuple[str, str], int]:
    hits = sorted(((hit, space) for space in rankings for hit in rankings[space]), reverse=True)
    return {(space, hit.id): rank for rank, (hit, space) in enumerate(hits, 1)}
