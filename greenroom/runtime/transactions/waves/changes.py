"""The records that jobs have changed and that a scan may not show, and their index entries."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from greenroom.runtime.documents import decode_canonical
from greenroom.runtime.transactions.queries.entries import Entry, Index, entries_of
from greenroom.runtime.transactions.queries.planner import IndexPlan
from greenroom.runtime.transactions.waves.read_set import RecordKey, StoredRecord

Records = Mapping[RecordKey, StoredRecord | None]


class ChangedRecords:
    """They are found by the query's own index, so that each job looks only at those in range."""

    def __init__(self) -> None:
        self.records: dict[RecordKey, StoredRecord | None] = {}
        self._log: dict[tuple[str, str], list[RecordKey]] = defaultdict(list)
        # For each index: how much of the log it has taken in, and its entries with their keys.
        self._sorted: dict[tuple[str, str, Index], tuple[int, list[tuple[str, str]]]] = {}

    def add(self, records: Records) -> None:
        self.records |= records
        for place in records:
            self._log[place.datastore, place.owner].append(place)

    def within(self, datastore: str, owner: str, plan: IndexPlan) -> Iterator[RecordKey]:
        """Those that are in the plan's ranges, and some that were."""
        if not (log := self._log.get((datastore, owner))):
            return
        taken, entries = self._sorted.get((datastore, owner, plan.index), (0, []))
        for place in log[taken:]:
            if record := self.records[place]:
                for entry in plan.index.entries(place.key, decode_canonical(record.data)):
                    insort(entries, (entry, place.key))
        self._sorted[datastore, owner, plan.index] = len(log), entries
        for low, high, _ in plan.ranges:
            for _, key in entries[bisect_left(entries, (low,)) : bisect_left(entries, (high,))]:
                yield RecordKey(datastore, owner, key)


class EntryChanges:
    """What a wave's commit must do to the indexes."""

    def __init__(self) -> None:
        self._before: dict[RecordKey, set[Entry]] = {}
        self._after: dict[RecordKey, set[Entry]] = {}

    def note(
        self,
        indexes: Sequence[Index],
        place: RecordKey,
        stored: StoredRecord | None,
        changed: StoredRecord | None,
    ) -> None:
        if place not in self._before:
            self._before[place] = entries_of(indexes, place.key, stored.data) if stored else set()
        self._after[place] = entries_of(indexes, place.key, changed.data) if changed else set()

    def removed(self) -> Iterator[tuple[RecordKey, set[Entry]]]:
        return ((place, self._before[place] - after) for place, after in self._after.items())

    def added(self) -> Iterator[tuple[RecordKey, set[Entry]]]:
        return ((place, after - self._before[place]) for place, after in self._after.items())
