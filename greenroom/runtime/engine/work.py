"""How much work one job causes, so that it cannot keep the database from everybody else.

Each limit bounds one thing: the operations of a batch, the words of a record, the records that a
query examines, the fuel of a run. But they multiply, since every operation can have a write
function with queries, and thousands of index entries. So their cost is also added up, in units
that each take some tens of microseconds, and compared with the limit `job_work`.

The comparison is made between operations. A job of one operation is therefore never refused, and a
record that is stored can always be deleted.
"""

from collections.abc import Hashable

from msgspec import Struct

from greenroom.runtime.limits import KIB

UNITS_PER_ENTRY = 2  # These are written under the lock, which on SQLite is every workspace's.
FUEL_PER_UNIT = 50_000
UNITS_PER_MS = 10  # For a run that takes long on little fuel.
HANDLED_BYTES_PER_UNIT = 256  # Split into words, or passed to or from a write function.
EXAMINED_BYTES_PER_UNIT = 16 * KIB


class Work(Struct, eq=False):
    """That of one execution of one job."""

    units: int = 0
    _searched: dict[Hashable, int] = {}

    def add_indexing(self, entries: int, split_bytes: int) -> None:
        self.units += entries * UNITS_PER_ENTRY + split_bytes // HANDLED_BYTES_PER_UNIT

    def add_run(self, fuel: int, ms: int, size_bytes: int) -> None:
        self.units += max(fuel // FUEL_PER_UNIT, ms * UNITS_PER_MS)
        self.units += size_bytes // HANDLED_BYTES_PER_UNIT

    def add_search(self, search: Hashable, records: int, size_bytes: int, own_bytes: int) -> None:
        """A search's stored records count once, however often the job asks it.

        The job's own changes, of `own_bytes`, are examined again each time.
        """
        units = records + size_bytes // EXAMINED_BYTES_PER_UNIT
        self.units += units - self._searched.get(search, 0) + own_bytes // EXAMINED_BYTES_PER_UNIT
        self._searched[search] = units
