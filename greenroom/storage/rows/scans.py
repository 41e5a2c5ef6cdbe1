"""Loading what queries ask for, in one statement with the other keys of a load."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from greenroom.runtime.keys import Key, Values
from greenroom.runtime.limits import MIB
from greenroom.runtime.queries.scans import (
    Fetch,
    Loaded,
    Scan,
    Scanned,
    ScannedRow,
    SearchKey,
    Tally,
)
from greenroom.runtime.records import RecordKey, StoredRecord
from greenroom.storage.engine.database import Reader, Row
from greenroom.storage.engine.statements import Query, Statements, union_of
from greenroom.storage.rows.index_entries import holder_of
from greenroom.storage.rows.loading import load_query, load_rows, value_in

SQL = Statements("rows/scans")

# Shared out among the scans of one load. Whoever gets too little goes on in the next.
LOAD_ROWS, LOAD_BYTES = 4096, 16 * MIB


async def load_with_searches(
    reader: Reader, workspace_id: str, keys: Iterable[Key], searched: Iterable[SearchKey]
) -> tuple[Values, Loaded]:
    """All of one instant."""
    keyed: Values = dict.fromkeys(keys)
    loaded: Loaded = dict.fromkeys(searched)
    if not loaded:
        return await load_rows(reader, workspace_id, keyed), loaded
    fetched = {RecordKey(k.datastore, k.owner, k.key): k for k in loaded if type(k) is Fetch}
    plain: list[Key] = [*dict.fromkeys([*keyed, *fetched])]
    scans = dict(enumerate((key for key in loaded if type(key) is Scan), len(plain)))
    tallies = dict(enumerate((k for k in loaded if type(k) is Tally), len(plain) + len(scans)))
    most = max(2, min(max((s.rows for s in scans.values()), default=0), _share(LOAD_ROWS, scans)))
    parts = [
        load_query(workspace_id, plain),
        *_scan_queries(workspace_id, scans, most),
        *_tally_queries(workspace_id, tallies),
    ]
    rows: dict[int, list[Row]] = defaultdict(list)
    for row in await reader.rows(union_of(parts)):
        rows[row[0]].append(row)

    values = {key: value_in(key, row) for at, key in enumerate(plain) for row in rows[at]}
    loaded |= {fetch: values.get(place) for place, fetch in fetched.items()}
    loaded |= {tally: rows[at][0][2] for at, tally in tallies.items()}
    loaded |= {scan: _scanned(scan, rows[at], most) for at, scan in scans.items()}
    return {key: values.get(key) for key in keyed}, loaded


def _share(whole: int, scans: dict[int, Scan]) -> int:
    return whole // max(len(scans), 1)


def _scan_queries(workspace_id: str, scans: dict[int, Scan], most: int) -> list[Query]:
    of_keys: list[tuple[Any, ...]] = []
    of_entries: list[tuple[Any, ...]] = []
    for at, scan in scans.items():
        most_chars = min(scan.most_bytes, _share(LOAD_BYTES, scans)) // most
        where = (at, workspace_id, scan.datastore, scan.owner)
        span = (scan.low, scan.high, scan.is_backwards, most_chars)
        if scan.index:
            of_entries.append((*where, scan.index, holder_of(workspace_id, scan.owner), *span))
        else:
            of_keys.append(where + span)
    size = {"rows": most, "rows_but_one": most - 1}
    return [
        *([SQL.scan_keys(key_scans=of_keys, **size)] if of_keys else []),
        *([SQL.scan_entries(entry_scans=of_entries, **size)] if of_entries else []),
    ]


def _tally_queries(workspace_id: str, tallies: dict[int, Tally]) -> list[Query]:
    rows = [
        (at, workspace_id, t.datastore, t.owner, t.index, holder, t.low, t.high)
        for at, t in tallies.items()
        for holder in [holder_of(workspace_id, t.owner)]
    ]
    return [SQL.tally(tallies=rows, enough=max(t.enough for t in tallies.values()))] if rows else []


def _scanned(scan: Scan, rows: Sequence[Row], most: int) -> Scanned:
    found = [_scanned_row(row) for row in rows]
    found.sort(key=attrgetter("entry"), reverse=scan.is_backwards)
    return Scanned(found, is_all=len(found) < most)


def _scanned_row(row: Row) -> ScannedRow:
    _, entry, key_at, packed, is_shadowed, _ = row
    record, size = None, 0
    if packed is not None:  # An erasure removes a person's records before their entries.
        id, revision, created_at, updated_at, data = packed.split(" ", 4)
        if data.isdigit():
            size = int(data)
        else:
            record = StoredRecord(id, int(revision), data, int(created_at), int(updated_at))
            size = len(data)
    return ScannedRow(entry, entry[key_at:], record, size, bool(is_shadowed))
