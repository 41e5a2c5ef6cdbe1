"""Keys for everything stored that a job's outcome can depend on. What is absent reads as None."""

from enum import IntEnum
from typing import Any

from greenroom.runtime.access.context import AnswerKey, ErasureKey
from greenroom.runtime.effects.approvals import ApprovalKey
from greenroom.runtime.effects.events import EventKey
from greenroom.runtime.effects.schedules import AddedKey, BacklogKey, ScheduleKey
from greenroom.runtime.keys import DefinitionKey, RevisionKey
from greenroom.runtime.records import CounterKey, RecordKey

ReadKey = (
    RecordKey
    | CounterKey
    | AnswerKey
    | DefinitionKey
    | ErasureKey
    | RevisionKey
    | EventKey
    | ScheduleKey
    | BacklogKey
    | AddedKey
    | ApprovalKey
)
ReadSet = dict[ReadKey, Any]  # What was read, to be checked at the commit.
WriteSet = dict[ReadKey, Any]  # What is to be stored. None deletes.


def datastore_of(key: ReadKey) -> str | None:
    """The datastore whose revision covers this key. Other keys are checked at every commit."""
    return getattr(key, "datastore", None)


class Verdict(IntEnum):
    """What a commit's check found. With a negative one, nothing was written."""

    CLEAN = 0
    MOVED = 1  # Someone else has written to its datastores, but nothing that it read.
    WRONG_GUESS = -1
    OVERTAKEN = -2  # Someone else has written to its datastores, and a value differs.
