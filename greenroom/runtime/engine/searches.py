"""The queries of one wave, and the revisions on which their answers rest."""

from collections.abc import Sequence

from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.engine.cache import RecordCache
from greenroom.runtime.engine.work import Work
from greenroom.runtime.keys import Values, size_of
from greenroom.runtime.limits import Limits
from greenroom.runtime.queries.changes import ChangedRecords, Records
from greenroom.runtime.queries.entries import Index
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import Loaded, Wanted, datastores_shown
from greenroom.runtime.queries.search import Found, Search
from greenroom.runtime.records import RecordKey


class Searches:
    def __init__(self, cache: RecordCache, limits: Limits) -> None:
        # Of each datastore when it was first searched. A record that appears later would have no
        # key by which a commit could check it, so the wave holds only while these stand.
        self.revisions: dict[str, str | None] = {}
        self._cache = cache
        self._limits = limits
        self._loaded: Loaded = {}
        self._changed = ChangedRecords()
        self._unseen: list[Values] = []  # A wave without queries never looks at these.
        self._searches: dict[tuple[Query, Visibility], Search] = {}

    def note_writes(self, writes: Values) -> None:
        self._unseen.append(writes)

    def learn(self, loaded: Loaded) -> None:
        """The cache has met this load's revisions. The last load's values are let go."""
        self._loaded.clear()
        self._loaded.update(loaded)
        for name in datastores_shown(loaded) - self.revisions.keys():
            self.revisions[name] = self._cache.revisions.get(name)
            # The last wave may not have committed yet, and then no scan shows its writes.
            latest = _records_in(self._cache.latest).items()
            mine = self._changed.records
            self._changed.add({k: v for k, v in latest if k.datastore == name and k not in mine})

    @property
    def still_hold(self) -> bool:
        """As far as the wave's loads have shown."""
        known = self._cache.revisions
        return all(known.get(name) == revision for name, revision in self.revisions.items())

    def advance(
        self,
        query: Query,
        visibility: Visibility,
        indexes: Sequence[Index],
        own: Values,
        work: Work,
    ) -> Found | Wanted:
        if (search := self._searches.get((query, visibility))) is None:
            search = self._searches[query, visibility] = Search(
                query,
                visibility,
                indexes,
                loaded=self._loaded,
                changed=self._changed,
                most_examined=self._limits.scanned_records,
                page_bytes=self._limits.input_bytes,
            )
        while self._unseen:
            self._changed.add(_records_in(self._unseen.pop(0)))
        found = search.advance(_records_in(own))
        work.add_search(search, search.examined, search.examined_bytes, size_of(own))
        return found


def _records_in(writes: Values) -> Records:
    return {key: value for key, value in writes.items() if type(key) is RecordKey}
