"""What one wave leaves for the next, so that a hot record is not loaded again and again.

The cache says of each value: it is true while its datastore has this revision. A revision is a
random token and never comes back, so that statement cannot go stale. It can only cease to apply,
which the next load or commit finds out.
"""

from collections.abc import Collection, Mapping

from greenroom.runtime.keys import DatastoreKey, DefinitionKey, Key, Values, size_of
from greenroom.runtime.limits import KIB

# Past this it starts afresh from what the last wave used, which is where the hot records are.
CACHE_BYTES = 256 * KIB
_ENTRY_BYTES = 200

Revisions = Mapping[str, str | None]  # By datastore. None if it does not exist.


class RecordCache:
    def __init__(self) -> None:
        self.values: Values = {}
        self.revisions: dict[str, str | None] = {}
        self.latest: Values = {}  # The last wave's writes, which a load may not see yet.
        self.size_bytes = 0
        self._replaced: Revisions = {}  # What a load sees until the last wave has committed.

    def meet(self, loaded: Revisions) -> set[str]:
        """Takes note of the revisions that a load saw. Forgets the datastores whose revisions are
        new to it, and returns their names."""
        moved = {
            name
            for name, revision in loaded.items()
            if (name, revision) not in self.revisions.items()
            and (name, revision) not in self._replaced.items()
        }
        if moved:
            self.values = {
                k: value for k, value in self.values.items() if datastore_of(k) not in moved
            }
            self.latest = {
                k: value for k, value in self.latest.items() if datastore_of(k) not in moved
            }
            self.revisions |= {name: loaded[name] for name in moved}
            self._replaced = {name: r for name, r in self._replaced.items() if name not in moved}
        return moved

    def after(
        self, reads: Values, writes: Values, written: Collection[str], revision: str
    ) -> "RecordCache":
        """As things will stand if the wave that made these reads and writes commits cleanly."""
        later = RecordCache()
        later.latest = writes
        later.revisions = known = self.revisions | dict.fromkeys(written, revision)
        later._replaced = {name: old for name, old in self.revisions.items() if name in written}
        # A job reads a row before it writes it, unless no job ever reads rows of that kind.
        later.values = {
            k: writes.get(k, value) for k, value in reads.items() if datastore_of(k) in known
        }
        later.size_bytes = _ENTRY_BYTES * len(later.values) + size_of(later.values)
        if later.size_bytes + self.size_bytes <= CACHE_BYTES:
            later.values = self.values | later.values
            later.size_bytes += self.size_bytes
        return later


def datastore_of(key: Key) -> str | None:
    """A datastore's definition version is cached with its records. An import can bring back the
    same etags with other data, and then only that version shows that they are other records."""
    if isinstance(key, DatastoreKey):
        return key.datastore
    return key.name if type(key) is DefinitionKey and key.kind == "datastore" else None
