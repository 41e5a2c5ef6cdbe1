"""Which record a key means for a given caller."""

from msgspec import Struct

from greenroom.runtime.access.policy import Policy
from greenroom.runtime.records import SHARED, RecordKey


class Visibility(Struct, frozen=True):
    policy: Policy
    person: str | None
    # Datastores that do not exist. They read as empty, though a deleted one may still have rows.
    missing: frozenset[str] = frozenset()
    guards_write: bool = False  # The reader is a write function.

    @property
    def owners(self) -> tuple[str, ...]:
        return (SHARED, self.person) if self.person else (SHARED,)

    def places(self, datastore: str, key: str) -> tuple[RecordKey, ...]:
        """Where to look, in order. The shared record comes first, so nobody can shadow a price."""
        if not self.policy.allows_record("read", datastore, key):
            return ()
        shared = RecordKey(datastore, SHARED, key)
        return (shared, RecordKey(datastore, self.person, key)) if self.person else (shared,)
