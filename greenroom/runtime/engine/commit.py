"""What a wave comes to. It holds all that storage needs, so nothing looks back into the wave."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from greenroom.runtime.engine.job import Footprint, Job
from greenroom.runtime.keys import DefinitionKey, Key, RevisionKey


class Verdict(IntEnum):
    """What a commit's check found. With a negative one, nothing was written."""

    CLEAN = 0
    MOVED = 1  # Someone else has written to its datastores, but nothing that it read.
    WRONG_GUESS = -1
    CONFLICT = -2  # Someone else has written to its datastores, and a value differs.


@dataclass(frozen=True, slots=True)
class Commit:
    """If all of `checks` still hold, store `writes` and `appended`, and give out `outcomes`."""

    checks: Mapping[Key, Any]
    unverified: Set[Key]  # Among the checks, the guesses, for which no revision vouches.
    searched: Set[str]  # Datastores that were queried, whose revisions must not have moved at all.
    writes: Mapping[Key, Any]  # None deletes. Each written datastore has its new revision here.
    appended: Sequence[object]  # Rows that no job reads, such as audit entries.
    written: Set[str]  # The names of the written datastores.
    outcomes: Mapping[Job[Any], object]  # In the order in which the jobs take effect.
    announced: Sequence[Any]  # See `Transaction.announced`.

    def footprint(self) -> Footprint:
        if self.written:
            return Footprint(self.checks.keys(), self.writes.keys())
        # It takes effect at the instant of its check. So it can let the datastores' writers be.
        reads = [key for key in self.checks if not _is_about_a_datastore(key)]
        return Footprint(reads, self.writes.keys())


def _is_about_a_datastore(key: Key) -> bool:
    return type(key) is RevisionKey or (type(key) is DefinitionKey and key.kind == "datastore")
