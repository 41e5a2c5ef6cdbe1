"""A function's actor: it runs whatever calls are waiting as one wave."""

import os
from collections.abc import Sequence
from contextlib import suppress

import trio

from greenroom.actors.mailbox import Envelope
from greenroom.actors.transactions.committer import Committer
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.transactions.waves.call import Call

# Below this, a run is mostly Python's work, which a second thread does not speed up.
SLOW_RUN_SECONDS = 0.005
PARALLEL_RUNS = min(os.cpu_count() or 1, 4)


class FunctionActor:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._seconds_per_run = 0.0

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        few = envelopes[:PARALLEL_RUNS]
        is_slow = self._seconds_per_run > SLOW_RUN_SECONDS
        if is_slow and not any(envelope.message.function.uses_datastores for envelope in few):
            # These need no order. Each remembers its run, so that their wave only commits.
            async with trio.open_nursery() as nursery:
                for envelope in few:
                    nursery.start_soon(self._run_ahead, envelope.message)
            await self._committer.commit(few)
        else:
            wave = await self._committer.commit(envelopes)
            self._seconds_per_run = wave.seconds / len(wave.outcomes)

    async def _run_ahead(self, call: Call) -> None:
        with suppress(GreenroomError):  # The wave will meet it again, and answer with it.
            self._seconds_per_run = (await self._committer.play_unlocked([call], {})).seconds


class BatchActor:
    """Runs the writes that are beyond one datastore's actor: across datastores, or guarded."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        await self._committer.commit(envelopes)
