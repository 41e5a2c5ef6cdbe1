"""Adding an event to a job's changes, so that it commits or vanishes with them."""

from typing import NamedTuple

from greenroom.runtime.effects.events import SEQUENCE_COUNTER, EventKey, StoredEvent
from greenroom.runtime.engine.wave import Overlay
from greenroom.runtime.ids import new_id
from greenroom.runtime.records import CounterKey


class Emitter(NamedTuple):
    """The call that its events name as their cause."""

    function: str
    call_id: str

    def emit(self, overlay: Overlay, datastore: str, type: str, data: str) -> int:
        """Returns the event's sequence. `data` is JSON, and the job's plan writes `datastore`."""
        counter = CounterKey(datastore, SEQUENCE_COUNTER)
        sequence = overlay.changes[counter] = (overlay.get(counter) or 0) + 1
        overlay.changes[EventKey(datastore, sequence)] = StoredEvent(
            new_id("evt"), type, overlay.now, self.function, self.call_id, data
        )
        return sequence
