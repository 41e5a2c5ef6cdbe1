"""Events: what a function says has happened, numbered within a datastore in commit order."""

from typing import Literal

from msgspec import Struct
from typing_extensions import TypedDict

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.fields import Identifier, Name, strict

# A datastore's newest sequence is its counter of this name, which no request can spell.
SEQUENCE_COUNTER = ""


@strict
class Emit(TypedDict):
    op: Literal["emit"]
    datastore: Name
    type: Identifier
    data: JsonObject


class EventKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Its value is a `StoredEvent`. A wave writes it, and never reads it."""

    datastore: str
    sequence: int


class StoredEvent(Struct, frozen=True, gc=False):
    id: str
    type: str
    at: int
    function: str
    call_id: str
    data: str
