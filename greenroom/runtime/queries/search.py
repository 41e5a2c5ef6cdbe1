"""One query under way: the stored records that match it, merged with what jobs have changed.

All the jobs of a wave that ask the same query share one search. It keeps the first matches in
order, and of the rest only what a count and sums need.

A query fails where its answer would depend on taking a numeral, such as "9.50", for text. That is
decided from the answer and not from what the walk happened to meet, so an index cannot change it.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.documents import decode_canonical, field_name
from greenroom.runtime.queries.advice import advice_for
from greenroom.runtime.queries.changes import ChangedRecords, Records
from greenroom.runtime.queries.entries import Index
from greenroom.runtime.queries.numerals import is_numeral
from greenroom.runtime.queries.planner import plans_for
from greenroom.runtime.queries.query import Condition, Position, Query
from greenroom.runtime.queries.scans import Loaded, Wanted
from greenroom.runtime.queries.values import NUMBER, Summand, exact_total, summand, total, value_at
from greenroom.runtime.queries.walk import Candidate, Signal, Step, Walk
from greenroom.runtime.records import SHARED, RecordKey, StoredRecord

SPARE_MATCHES = 256  # Kept beyond a page, for when earlier jobs change those on it.


class TooBroad(Exception):
    """Its text goes on from "The query"."""


class UnfitValue(Exception):
    """A stored value cannot be used as the query asks. The text goes on from "The query"."""

    def __init__(self, text: str, field: str, key: str | None = None) -> None:
        """`field` is the query's. The text quotes no data, and so leaves out the record's `key`."""
        super().__init__(text)
        self.field = field
        self.key = key


class Match(NamedTuple):
    position: Position
    place: RecordKey
    record: StoredRecord
    is_shadowed: bool
    summands: tuple[Summand | None, ...]


class _Unclear(NamedTuple):
    """A record that matches or not, depending on how a numeral is taken."""

    position: Position
    place: RecordKey
    is_shadowed: bool
    condition: Condition


class Found(NamedTuple):
    matches: list[Match]  # Fewer than the limit although more follow, if they fill the bytes.
    next_cursor: str | None
    totals: dict[str, Any]  # `count` and `sums`, where they were asked for.


class Search:
    def __init__(
        self,
        query: Query,
        visibility: Visibility,
        indexes: Sequence[Index],
        *,
        loaded: Loaded,
        changed: ChangedRecords | None,
        most_examined: int,
        page_bytes: int,
    ) -> None:
        """`changed` is None outside a wave."""
        self._query = query
        self._visibility = visibility
        self._indexes = indexes
        self._changed = changed or ChangedRecords()
        self._page_bytes = page_bytes
        readable = visibility.policy.readable_ranges("record", f"{query.datastore}/")
        self._plans = plans_for(query, [index for index in indexes if index.is_ready], readable)
        replaced, slack = self._changed.records, 2 if changed else 0
        self._walk = Walk(query, visibility.owners, most_examined, loaded, replaced, slack)
        self._room = 1  # How many times the usual number and bytes of matches it keeps.
        self._is_settled = self._has_ended = False
        self._has_met_numeral = False  # In the field of the order.
        self._numerals: Search | None = None
        self._search_for = partial(
            Search,
            visibility=visibility,
            indexes=indexes,
            loaded=loaded,
            changed=changed,
            most_examined=most_examined,
            page_bytes=page_bytes,
        )
        # Numerals sort after all numbers, where a walk in ascending order may not get to.
        self._may_miss_numerals = not (query.is_descending or query.order in query.text_fields)
        self._early_looks = 2 if self._may_miss_numerals and self._plans[0].is_ordered else 0
        self._start()

    def advance(self, own: Records) -> Found | Wanted:
        """The answer for a job that has changed these itself, or else what to load first."""
        also_wanted = self._look_for_numerals_early()
        found = self._first_matches(own)
        if isinstance(found, list):
            return found + also_wanted
        may_remain = self._may_miss_numerals and (self._has_met_numeral or not self._has_ended)
        if may_remain and any(match.position[0][0] == NUMBER for match in found.matches):
            # That search fails if it finds one, which might have belonged on this page.
            wanted = self._search_for_numerals()._first_matches(own)
            return wanted if isinstance(wanted, list) else found
        return found

    def _look_for_numerals_early(self) -> Wanted:
        """One look asks and the next takes what was loaded, which mostly saves a round trip."""
        if self._early_looks:
            self._early_looks -= 1
            with suppress(TooBroad, UnfitValue):  # Raised again if the answer depends on it.
                wanted = self._search_for_numerals()._examine_more()
                return wanted if wanted and self._early_looks else []
        return []

    def _search_for_numerals(self) -> "Search":
        self._numerals = self._numerals or self._search_for(self._query.of_numerals())
        return self._numerals

    def _first_matches(self, own: Records) -> Found | Wanted:
        query = self._query
        changed = ChainMap(dict(own), self._changed.records) if own else self._changed.records
        while True:
            if not self._is_settled and (wanted := self._examine_more()):
                return wanted
            self._kept.sort(key=_position, reverse=query.is_descending)
            stored = [m for m in self._kept if _stands(m.place, m.is_shadowed, changed)]
            lacking = query.limit + 1 - len(stored) if query.limit else 0
            is_all = self._has_ended and not self._last
            if lacking <= 0 or is_all or (stored[1:] and _bytes(stored) > self._page_bytes):
                self._has_answered = True
                return self._merged(stored, own, changed)
            if self._last:
                self._room *= 4
                self._start()
            else:
                self._goal, self._is_settled = len(self._kept) + lacking, False

    def _start(self) -> None:
        is_needless = not (self._query.limit or self._query.has_totals)
        self._steps: Iterator[Step] = iter(()) if is_needless else self._walk.steps(self._plans)
        self._is_settled = self._has_ended = self._has_answered = self._is_too_broad = False
        self.examined = self.examined_bytes = 0
        self._unclear: dict[RecordKey, _Unclear] = {}
        self._forget()

    def _forget(self) -> None:
        self._kept: list[Match] = []
        self._kept_bytes = 0
        self._last: Position | None = None  # Set once matches after this one have been dropped.
        self._goal = self._query.limit + 1
        self._counted: dict[RecordKey, tuple[bool, tuple[Summand | None, ...]]] = {}

    def _examine_more(self) -> Wanted | None:
        """Goes on until enough matches are certain to be the first ones."""
        before = len(self._kept)
        for step in self._steps:
            if type(step) is Candidate:
                self.examined += 1
                self.examined_bytes += len(step.record.data)
                if isinstance(match := self._match(*step), _Unclear):
                    self._unclear[match.place] = match
                elif match:
                    self._take(match)
            elif type(step) is list:
                return step
            elif step is Signal.SETTLED:
                is_full = len(self._kept) > before and self._kept_bytes > self._page_bytes
                if is_full or self._last or len(self._kept) >= self._goal:
                    self._is_settled = True
                    return None
            elif step is Signal.AFRESH:
                self._forget()
            elif self._has_answered:  # What it examined for earlier jobs is not this one's due.
                self._start()
                return self._examine_more()
            else:
                self._is_too_broad = True
        if self._is_too_broad and self._unclear:
            raise _cannot_compare(next(iter(self._unclear.values())))
        if self._is_too_broad:
            raise TooBroad(
                f"would examine more than {self._walk.most} records (the limit scanned_records). "
                + advice_for(self._query, self._indexes)
            )
        self._is_settled = self._has_ended = True
        return None

    def _take(self, match: Match) -> None:
        query = self._query
        if query.has_totals:
            self._counted[match.place] = match.is_shadowed, match.summands
        if query.limit and query.is_past_cursor(match.position):
            self._keep(match)

    def _keep(self, match: Match) -> None:
        query = self._query
        if self._last and (match.position > self._last) != query.is_descending:
            return
        self._kept.append(match)
        self._kept_bytes += len(match.record.data)
        most, most_bytes = (query.limit + SPARE_MATCHES) * self._room, self._page_bytes * self._room
        if len(self._kept) > 2 * most or (self._kept_bytes > 2 * most_bytes and self._kept[2:]):
            self._kept.sort(key=_position, reverse=query.is_descending)
            del self._kept[min(most, _fitting(self._kept, most_bytes) + 1) :]
            self._kept_bytes, self._last = _bytes(self._kept), self._kept[-1].position

    def _match(
        self, place: RecordKey, record: StoredRecord, is_shadowed: bool
    ) -> Match | _Unclear | None:
        query, key, data = self._query, place.key, decode_canonical(record.data)
        if (verdict := query.matches(key, data)) is False:
            return None
        if not self._visibility.policy.allows_record("read", place.datastore, key):
            return None
        position = query.position_of(key, data)
        self._has_met_numeral |= self._may_miss_numerals and is_numeral(position[0][1])
        if verdict is not True:
            return _Unclear(position, place, is_shadowed, verdict)
        summands = tuple([summand(value_at(field, key, data)) for field in query.summed])
        return Match(position, place, record, is_shadowed, summands)

    def _merged(self, stored: list[Match], own: Records, changed: Records) -> Found:
        query, met = self._query, list(self._changed_matches(own, changed))
        fresh = [each for each in met if isinstance(each, Match)]
        matches = stored + [match for match in fresh if query.is_past_cursor(match.position)]
        matches.sort(key=_position, reverse=query.is_descending)
        page = matches[: query.limit]
        del page[_fitting(page, self._page_bytes) :]
        cursor = query.cursor_after(page[-1].position) if 0 < len(page) < len(matches) else None
        unclear = [each for each in met if isinstance(each, _Unclear)]
        unclear += (u for u in self._unclear.values() if _stands(u.place, u.is_shadowed, changed))
        _require_clear(query, unclear, matches[len(page)].position if cursor else None)
        _require_orderable(query, page)
        totals: dict[str, Any] = {}
        if query.has_totals:
            rows = [(match.place, match.summands) for match in fresh] + [
                (place, summands)
                for place, (is_shadowed, summands) in self._counted.items()
                if _stands(place, is_shadowed, changed)
            ]
            if query.count:
                totals["count"] = len(rows)
            if query.summed:
                columns = enumerate(query.summed)
                totals["sums"] = {field: _sum(query, at, rows) for at, field in columns}
        return Found(page, cursor, totals)

    def _changed_matches(self, own: Records, changed: Records) -> Iterator[Match | _Unclear]:
        datastore, owners = self._query.datastore, self._visibility.owners
        places = {p for p in own if p.datastore == datastore and p.owner in owners}
        for owner in owners:
            places.update(self._changed.within(datastore, owner, self._plans[0]))
        for place in places:
            # A person can write only where no shared record is, so only a later one shadows it.
            record = None if _is_shadowed(place, False, changed) else changed[place]
            if record and (match := self._match(place, record, False)):
                yield match


def _require_clear(query: Query, unclear: Sequence[_Unclear], following: Position | None) -> None:
    """`following` is the position of the first match after the page, if there is one."""
    for each in unclear:
        is_later = following is not None and (each.position > following) != query.is_descending
        is_in_reach = query.limit and query.is_past_cursor(each.position) and not is_later
        if query.has_totals or is_in_reach:
            raise _cannot_compare(each)


def _cannot_compare(unclear: _Unclear) -> UnfitValue:
    field = unclear.condition.field
    return UnfitValue(
        f"cannot compare {field!r}, because the stored value or the operand is a number written "
        "as text. Use numbers on both sides, such as whole cents. To compare texts, give a text "
        "and call the field a string in the datastore's schema.",
        field_name(["where", field]),
        unclear.place.key,
    )


def _require_orderable(query: Query, page: Sequence[Match]) -> None:
    for match in () if query.order in query.text_fields else page:
        if is_numeral(match.position[0][1]):
            raise UnfitValue(
                f"cannot order by {query.order!r}, which holds a number written as text. Store "
                "numbers, such as whole cents. To order it as text, call the field a string in "
                "the datastore's schema.",
                "order",
                match.place.key,
            )


def _sum(
    query: Query, column: int, rows: Sequence[tuple[RecordKey, tuple[Summand | None, ...]]]
) -> int | float | str:
    field, summands = query.summed[column], []
    for place, row in rows:
        if (value := row[column]) is None:
            problem = "which holds a value that is no number. Mend it, or leave it out with where."
            raise UnfitValue(f"cannot sum {field!r}, {problem}", "sum", place.key)
        summands.append(value)
    if query.is_of_app:
        return str(exact_total(summands))
    if (exact := total(summands)) is None:
        problem = "has more digits than a JSON number holds. Store the values with fewer."
        raise UnfitValue(f"cannot sum {field!r} exactly: the total {problem}", "sum")
    return exact


def _stands(place: RecordKey, is_shadowed: bool, changed: Records) -> bool:
    """Whether a stored record is still what a read of its key would give."""
    return place not in changed and not _is_shadowed(place, is_shadowed, changed)


def _is_shadowed(place: RecordKey, as_stored: bool, changed: Records) -> bool:
    if place.owner == SHARED:
        return False
    return bool(changed.get(RecordKey(place.datastore, SHARED, place.key), as_stored))


def _position(match: Match) -> Position:
    return match.position


def _bytes(matches: Sequence[Match]) -> int:
    return sum(len(match.record.data) for match in matches)


def _fitting(matches: Sequence[Match], most_bytes: int) -> int:
    """How many of the first ones fit. One does, whatever its size."""
    sizes = accumulate(len(match.record.data) for match in matches)
    return max(1, sum(size <= most_bytes for size in sizes))
