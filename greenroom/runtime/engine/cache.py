"""What one wave leaves for the next, so that a hot record is not loaded again and again.

A snapshot says of each value: it is true while its datastore has this revision. A revision is a
random token and never comes back, so that statement cannot go stale. It can only cease to apply,
which the next load or commit finds out.
"""

from collections.abc import Collection, Mapping

from greenroom.runtime.effects.events import EventKey
from greenroom.runtime.effects.schedules import StoredSchedule
from greenroom.runtime.engine.keys import ReadKey, ReadSet, WriteSet, datastore_of
from greenroom.runtime.keys import DefinitionKey
from greenroom.runtime.limits import KIB
from greenroom.runtime.records import StoredRecord

# Past this it starts afresh from what the last wave used, which is where the hot records are.
SNAPSHOT_BYTES = 256 * KIB
_ENTRY_BYTES = 200

Revisions = Mapping[str, str | None]  # By datastore. None if it does not exist.


class Snapshot:
    def __init__(self, values: ReadSet | None = None) -> None:
        self.values = values or {}
        self.revisions: dict[str, str | None] = {}
        self.latest: WriteSet = {}  # The last wave's changes, which a load may not see yet.
        self.size_bytes = 0
        self._replaced: Revisions = {}  # What a load sees until the last wave has committed.

    def meet(self, loaded: Revisions) -> set[str]:
        """Takes note of the revisions that a load saw. Forgets and names those that are news."""
        moved = {
            name
            for name, revision in loaded.items()
            if (name, revision) not in self.revisions.items()
            and (name, revision) not in self._replaced.items()
        }
        if moved:
            self.values = {k: value for k, value in self.values.items() if _home(k) not in moved}
            self.latest = {k: value for k, value in self.latest.items() if _home(k) not in moved}
            self.revisions |= {name: loaded[name] for name in moved}
            self._replaced = {name: r for name, r in self._replaced.items() if name not in moved}
        return moved

    def after(
        self, read: ReadSet, changes: WriteSet, written: Collection[str], revision: str
    ) -> "Snapshot":
        """As things will stand if the wave that read and changed these values commits cleanly."""
        later, used = Snapshot(), read | changes
        later.latest = changes
        later.revisions = self.revisions | dict.fromkeys(written, revision)
        later._replaced = {name: old for name, old in self.revisions.items() if name in written}
        later.values = {key: value for key, value in used.items() if _home(key) in later.revisions}
        later.size_bytes = _ENTRY_BYTES * len(later.values) + record_bytes(later.values)
        later.size_bytes += _schedule_bytes(later.values)
        if later.size_bytes + self.size_bytes <= SNAPSHOT_BYTES:
            later.values = self.values | later.values
            later.size_bytes += self.size_bytes
        return later


def record_bytes(values: ReadSet) -> int:
    return sum(len(value.data) for value in values.values() if type(value) is StoredRecord)


def _schedule_bytes(values: ReadSet) -> int:
    written = (value for value in values.values() if type(value) is StoredSchedule)
    return sum(len(each.arguments) + len(each.last_error or "") for each in written)


def _home(key: ReadKey) -> str | None:
    """A datastore's stamp is kept with its records. An import can bring back the same etags with
    other data, and then only the stamp shows that these are another datastore's."""
    if type(key) is DefinitionKey and key.kind == "datastore":
        return key.name
    return None if type(key) is EventKey else datastore_of(key)  # No job reads an event.
