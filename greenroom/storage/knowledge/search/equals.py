"""Of memories that answer a query equally, the later comes first.

"I live in Ghent" and "I live in Odense" never score quite the same for "Where do I live?", but
their order says nothing about which is true. Such texts are equals: they are worded much alike,
they have the same words of the query, and its vector leans to neither. In each ranking, equals
share out their places by date, so no other text moves.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greenroom.runtime.knowledge.ranking import Scored

CONTENDERS = 10  # From the top of each ranking.
SHARED_WORDS = 0.5  # Of both texts' words together, at least.
NEAR_SCORE = 0.6  # The lower score by words, as a share of the higher.
# How much nearer the query may be to one, as a share of the distance between the two. A share
# suits any model, whereas some models' cosines all lie close together. It is less if the
# query has a word that they lack, since only the vectors know that "food" means pasta, not jazz.
LEANING, LEANING_IF_WORDS_LACK = 0.25, 0.1

Direction = NDArray[np.float64]  # A vector of length 1.


class Contender(NamedTuple):
    id: str
    words: set[str]
    matches: list[bool]  # For each word of the query, whether the text has it.
    asks: bool
    score: float  # By words, of which some may be borrowed from the turns around it.
    vector: Direction | None


def equals_among(contenders: Sequence[Contender], query: bytes | None) -> list[set[str]]:
    """Groups of ids. Each is a contender, the best first, with its equals."""
    asked = None if query is None else unit(np.frombuffer(query, np.int8))
    groups: list[list[Contender]] = []
    for contender in contenders:
        for group in groups:
            if _are_equals(group[0], contender, asked):
                group.append(contender)
                break
        else:
            groups.append([contender])
    return [{each.id for each in group} for group in groups if len(group) > 1]


def later_first(ranking: list[Scored], equals: Sequence[set[str]]) -> list[Scored]:
    ranking = ranking.copy()
    for ids in equals:
        places = [place for place, hit in enumerate(ranking) if hit.id in ids]
        hits = [ranking[place] for place in places]
        by_date = sorted(hits, key=lambda hit: (hit.dated_at, hit.id), reverse=True)
        for place, hit in zip(places, by_date, strict=True):
            ranking[place] = hit._replace(score=ranking[place].score)
    return ranking


def _are_equals(one: Contender, other: Contender, asked: Direction | None) -> bool:
    if (one.matches, one.asks) != (other.matches, other.asks):
        return False
    if min(one.score, other.score) < NEAR_SCORE * max(one.score, other.score):
        return False
    if 2 * len(one.words & other.words) < SHARED_WORDS * (len(one.words) + len(other.words)):
        return False
    if asked is None or one.vector is None or other.vector is None:
        return True
    leaning = abs(_distance(asked, one.vector) - _distance(asked, other.vector))
    most = LEANING if all(one.matches) else LEANING_IF_WORDS_LACK
    return leaning <= most * _distance(one.vector, other.vector)


def _distance(one: Direction, other: Direction) -> float:
    return math.sqrt(max(2 - 2 * float(one @ other), 0))


def unit(vector: NDArray[np.int8]) -> Direction:
    wide = vector.astype(np.float64)
    return wide / max(float(np.linalg.norm(wide)), 1)
