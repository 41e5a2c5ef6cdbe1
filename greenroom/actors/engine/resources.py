"""What all the waves of a runtime share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from greenroom.actors.metrics import Metrics
from greenroom.runtime.calls.call import Call
from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.storage.engine.database import PATIENCE_SECONDS, Database
from greenroom.storage.engine.waiting import SlotsByKey, Threads

OnCall = Callable[[Call, ToolCall], None]  # Told of each call once it has committed, on the loop.


@dataclass(frozen=True)
class WaveResources:
    database: Database
    limits: Limits
    clock: Clock
    metrics: Metrics
    threads: Threads
    locked_threads: Threads  # Apart, so that no wave waits for a thread while it holds locks.
    loop_seconds: float  # See `Terms`.
    on_call: OnCall | None = None
    # Told of each commit of this process, with its workspace's id.
    on_commit: list[Callable[[str, Commit], None]] = field(default_factory=list)
    # A quarter of the threads, so that one workspace's slow modules leave the others theirs.
    thread_shares: SlotsByKey = field(default_factory=lambda: SlotsByKey(8, "a thread"))
    # Waves wait here for their turn at a datastore, and not on a connection in the database.
    turns: SlotsByKey = field(
        default_factory=lambda: SlotsByKey(1, "a datastore", patience=PATIENCE_SECONDS)
    )

    def committed(self, workspace_id: str, commit: Commit) -> None:
        self.metrics.wave_size.observe(len(commit.outcomes))
        for listener in self.on_commit:
            listener(workspace_id, commit)
        now_us = self.clock.now_us()
        for call, answer in commit.announced:
            seconds = max(now_us - call.context.accepted_at_us, 0) / 1e6
            self.metrics.observe(call.function.name, answer, seconds)
            if self.on_call:
                self.on_call(call, answer)
