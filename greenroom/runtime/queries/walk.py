"""Walking an index for a query: choosing a plan, and bringing its records a few at a time.

A walk is a generator that never waits. Where it lacks something it yields the keys to load, and
goes on once their values are in `loaded`.
"""

from collections.abc import Container, Generator, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from operator import itemgetter
from typing import Any, NamedTuple

from greenroom.runtime.limits import MIB
from greenroom.runtime.queries.entries import END
from greenroom.runtime.queries.planner import PAST_ALL, IndexPlan
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import (
    Fetch,
    Loaded,
    Scan,
    Scanned,
    ScannedRow,
    Tally,
    Wanted,
)
from greenroom.runtime.records import RecordKey, StoredRecord

FEW = 256  # So many records are loaded without first asking how many there are.
MOST_ROWS = 4096  # In one round, over all ranges.
ROUND_BYTES = 4 * MIB
WORDS_PER_RECORD = 8  # How many words with one beginning a record may have on average.


class Candidate(NamedTuple):
    place: RecordKey
    record: StoredRecord
    is_shadowed: bool


class Signal(Enum):
    SETTLED = "every candidate so far comes before every later one, in the query's order"
    AFRESH = "the plan was given up, and its candidates with it"
    TOO_BROAD = "so was the last plan"


Step = Candidate | Signal | Wanted


@dataclass(slots=True)
class _Span:
    """What is left of one range, among one owner's records."""

    owner: str
    low: str
    high: str
    skip: int | None
    reached: str | None = None  # The ordered part of its last loaded entry, while more follow.
    waiting: int = 0  # Rows that are loaded, and held back until the other spans have caught up.


_Row = tuple[str, _Span, ScannedRow]  # Behind the part of its entry that orders it.


@dataclass(frozen=True)
class Walk:
    query: Query
    owners: Sequence[str]
    most: int  # Records that one plan may examine.
    loaded: Loaded
    replaced: Container[RecordKey]  # Stored records that no longer count.
    slack: int  # How many of those the first load allows for.

    def steps(self, plans: Sequence[IndexPlan]) -> Iterator[Step]:
        narrowing = [plan for plan in plans if plan.used] or plans
        in_order = next((plan for plan in plans if plan.is_ordered), None)
        best, size = narrowing[0], None
        if len(narrowing) > 1 or best.index.words:
            best, size = yield from self._smallest(narrowing)
        attempts = [(best, self.most)]
        if in_order is not None and in_order is not best:
            # Where many records fit, a page may be full far sooner if they are taken in order.
            if size and size > self.most:
                attempts.insert(0, (in_order, self.most))
            else:
                early = [(in_order, size // 4)] if size and size > 4 * FEW else []
                attempts = [*early, *attempts, (in_order, self.most)]
        for plan, most in attempts:
            if (yield from self._examine(plan, most, size if plan is best else None)):
                return
            yield Signal.AFRESH
        yield Signal.TOO_BROAD

    def _smallest(
        self, plans: Sequence[IndexPlan]
    ) -> Generator[Wanted, None, tuple[IndexPlan, int]]:
        for enough in (min(FEW, self.most + 1), self.most + 1):
            sizes = yield from self._sizes(plans, enough)
            if min(sizes) < enough:
                break
        return plans[sizes.index(min(sizes))], min(sizes)

    def _sizes(self, plans: Sequence[IndexPlan], enough: int) -> Generator[Wanted, None, list[int]]:
        tallies = [
            [
                Tally(self.query.datastore, owner, plan.index.number, low, high, enough)
                for owner in self.owners
                for low, high, _ in plan.ranges
            ]
            for plan in plans
        ]
        counts = iter((yield from self._load([tally for each in tallies for tally in each])))
        return [min(enough, sum([next(counts) for _ in each])) for each in tallies]

    def _examine(self, plan: IndexPlan, most: int, size: int | None) -> Generator[Step, None, bool]:
        """False if that takes more than `most` records. `size` is its tally, if there is one."""
        spans = [_Span(owner, *each) for owner in self.owners for each in plan.ranges]
        # Then its tally says how many will be examined. A record may have several words in range.
        is_whole = not (plan.is_ordered or plan.index.words)
        wanted = self.query.limit + 1 + self.slack if plan.is_ordered else max(FEW, (size or 0) + 1)
        held: list[_Row] = []
        seen: set[RecordKey] = set()
        fetched: dict[RecordKey, StoredRecord | None] = {}
        tie, visits = None, 0
        while spans:
            if is_whole and size is None and visits >= FEW:
                (size,) = yield from self._sizes([plan], most + 1)
            if is_whole and size and size > most:
                return False
            rows = yield from self._next_rows(plan, spans, held, min(wanted, most + 1))
            wanted *= 4
            for at, (ordered_part, span, row) in enumerate(rows):
                earlier_tie, tie = tie, plan.tie_of(ordered_part) if plan.is_ordered else None
                if earlier_tie not in (None, tie):
                    yield Signal.SETTLED
                place, visits = RecordKey(self.query.datastore, span.owner, row.key), visits + 1
                if place in seen or place in self.replaced:
                    continue
                if len(seen) == most or visits > most * WORDS_PER_RECORD + MOST_ROWS:
                    return False
                seen.add(place)
                if row.record is None and place not in fetched:
                    fetched = yield from self._fetch_large(rows[at:])
                if record := row.record or fetched[place]:
                    yield Candidate(place, record, row.is_shadowed)
                if plan.is_ordered and tie is None:
                    yield Signal.SETTLED
        return True

    def _next_rows(
        self, plan: IndexPlan, spans: list[_Span], held: list[_Row], wanted: int
    ) -> Generator[Wanted, None, list[_Row]]:
        """Loads more, drops the spans that end, and takes the rows whose turn has come."""
        is_backwards = plan.is_ordered and self.query.is_descending
        share = max(2, min(wanted, MOST_ROWS // len(spans)))
        hungry = [span for span in spans if span.waiting <= share // 2]
        name, number, size = self.query.datastore, plan.index.number, ROUND_BYTES // len(spans)
        scans = yield from self._load(
            [
                Scan(name, span.owner, number, span.low, span.high, is_backwards, share, size)
                for span in hungry
            ]
        )
        for span, scanned in zip(hungry, scans, strict=True):
            held += _advance(span, scanned, is_backwards)
        spans[:] = [span for span in spans if span.reached is not None]
        due = len(held)
        if plan.is_ordered:
            held.sort(key=itemgetter(0), reverse=is_backwards)
            if reached := [span.reached for span in spans if span.reached is not None]:
                edge = max(reached) if is_backwards else min(reached)
                due = sum(row[0] >= edge if is_backwards else row[0] <= edge for row in held)
        rows, held[:] = held[:due], held[due:]
        for _, span, _ in rows:
            span.waiting -= 1
        return rows

    def _fetch_large(
        self, rows: Sequence[_Row]
    ) -> Generator[Wanted, None, dict[RecordKey, StoredRecord | None]]:
        places, room = [], ROUND_BYTES
        for _, span, row in rows:
            if row.record is None and room > 0:
                places.append((self.query.datastore, span.owner, row.key))
                room -= row.size
        records = yield from self._load([Fetch(*place) for place in places])
        return {RecordKey(*place): record for place, record in zip(places, records, strict=True)}

    def _load(self, keys: Wanted) -> Generator[Wanted, None, list[Any]]:
        while not all(key in self.loaded for key in keys):
            yield keys
        return [self.loaded[key] for key in keys]


def _advance(span: _Span, scanned: Scanned, is_backwards: bool) -> list[_Row]:
    if span.skip is None:  # It is not in order, so its rows go before those of every other span.
        rows = [(PAST_ALL if is_backwards else "", span, row) for row in scanned.rows]
    else:
        rows = [(row.entry[span.skip :], span, row) for row in scanned.rows]
    span.waiting += len(rows)
    span.reached = None if scanned.is_all else rows[-1][0]
    if not scanned.is_all and is_backwards:
        span.high = scanned.rows[-1].entry
    elif not scanned.is_all:
        span.low = scanned.rows[-1].entry + END
    return rows
