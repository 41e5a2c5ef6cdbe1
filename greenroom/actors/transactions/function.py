"""A function's actor: it serves the calls that write nothing, or are too slow for a shared wave."""

import os

import trio

from greenroom.actors.mailbox import Batch
from greenroom.actors.transactions.committer import Committer

PARALLEL_RUNS = min(os.cpu_count() or 1, 4)


class FunctionActor:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._is_slow = False

    async def serve(self, envelopes: Batch) -> None:
        strategy, few = self._committer.strategy, envelopes[:PARALLEL_RUNS]
        # A second thread speeds up a module's run, but not Python's work around it.
        if self._is_slow and not any(each.message.function.uses_datastores for each in few):
            async with trio.open_nursery() as nursery:  # These need no order.
                for envelope in few:
                    nursery.start_soon(self._committer.rehearse, envelope.message)
            self._is_slow = strategy.has_slow_jobs
            await self._committer.commit(few, None)
        else:
            await self._committer.serve(envelopes)
            self._is_slow = strategy.has_slow_jobs
