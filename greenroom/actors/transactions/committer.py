"""Taking a wave of jobs from the mailbox to a commit.

1. The wave is played without locks, loading what its jobs read.
2. One transaction locks the datastores and loads every value that the wave used or guessed.
3. If any differs, the wave is played again on the true values. It holds the locks now, so it
   cannot lose twice, and only the jobs whose input changed run their modules again.
4. The changes are written and committed. Only then does any job get its answer.

So every job takes effect at one instant, under the locks, between its arrival and its answer.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import astuple

from greenroom.actors.mailbox import Envelope
from greenroom.actors.metrics import Metrics
from greenroom.actors.transactions.programs import ProgramCache
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import overloaded
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.waves.job import Job
from greenroom.runtime.transactions.waves.read_set import (
    CounterKey,
    DefinitionKey,
    ReadKey,
    ReadSet,
)
from greenroom.runtime.transactions.waves.wave import Again, Programs, Wave
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Collision, Database, Transaction
from greenroom.storage.engine.waiting import SlotsByKey, Threads
from greenroom.storage.transactions.read_set import load_read_set, write_changes

# How long modules may run, in all, while their wave holds locks.
LOCKED_SECONDS = 1.0
# After a lost check, this many waves lock before they read, and so waste no runs.
CAUTIOUS_WAVES = 8
# Each collision settles at least one idempotency key, so more than a few mean a storm of them.
COLLISION_RETRIES = 16

Load = Callable[[Collection[ReadKey]], Awaitable[ReadSet]]


@dataclass(frozen=True)
class WaveResources:
    """What all the waves of a runtime share."""

    database: Database
    limits: Limits
    clock: Clock
    programs: ProgramCache
    metrics: Metrics
    threads: Threads
    locked_threads: Threads  # Apart, so that no wave waits for a thread while it holds locks.
    # A quarter of the threads, so that one workspace's slow modules leave the others theirs.
    thread_shares: SlotsByKey = field(default_factory=lambda: SlotsByKey(8, "a thread"))
    # Waves wait here for their turn at a datastore, and not on a connection in the database.
    turns: SlotsByKey = field(default_factory=lambda: SlotsByKey(1, "a datastore"))


class Committer:
    """Commits one actor's waves, one at a time."""

    def __init__(self, resources: WaveResources, workspace_id: str, load: Load) -> None:
        self._resources = resources
        self._workspace_id = workspace_id
        self._clock = resources.clock
        self._load = load
        self._cautious_waves = 0
        self._counters: ReadSet = {}  # As the last wave left them: nearly always a right guess.

    async def commit(self, envelopes: Sequence[Envelope]) -> Wave:
        """Answers at least the first envelope, unless its job must run again."""
        jobs = [envelope.message for envelope in envelopes]
        for _ in range(COLLISION_RETRIES):
            try:
                wave = await self._attempt(jobs)
                break
            except Collision:
                continue
        else:
            raise overloaded("Other servers keep using the same idempotency keys.")
        self._counters = {key: n for key, n in wave.changes.items() if type(key) is CounterKey}
        self._resources.metrics.wave_size.observe(len(wave.outcomes))
        for envelope in envelopes:
            if envelope.message in wave.outcomes:
                outcome = wave.outcomes[envelope.message]
                if isinstance(outcome, Again):
                    envelope.message.prepare_retry(outcome)
                else:
                    envelope.answer(outcome)
        return wave

    async def play_unlocked(self, jobs: Sequence[Job[Any]], read_set: ReadSet) -> Wave:
        wave = Wave(jobs, read_set, await self._programs(jobs), self._resources.limits, self._clock)
        while True:
            async with self._resources.thread_shares[self._workspace_id]:
                missing = await self._resources.threads.run(wave.advance)
            if not missing:
                return wave
            wave.learn(await self._load(missing))

    async def _attempt(self, jobs: Sequence[Job[Any]]) -> Wave:
        wave = None
        if self._cautious_waves:
            self._cautious_waves -= 1
        else:
            wave = await self.play_unlocked(jobs, dict(self._counters))
            jobs = list(wave.outcomes)
        programs = wave.programs if wave else await self._programs(jobs)
        wanted = self._locks(jobs)
        async with AsyncExitStack() as held:
            for name in sorted(name for name, exclusive in wanted.items() if exclusive):
                await held.enter_async_context(self._resources.turns[name])
            transaction = await held.enter_async_context(
                self._resources.database.transaction(wanted)
            )
            wave = await self._validate_or_replay(transaction, wave, jobs, programs)
            await write_changes(
                transaction, self._workspace_id, wave.read_set, wave.changes, wave.audit
            )
        return wave

    async def _validate_or_replay(
        self,
        transaction: Transaction,
        wave: Wave | None,
        jobs: Sequence[Job[Any]],
        programs: Programs,
    ) -> Wave:
        """A wave of these jobs whose whole read set holds under the transaction's locks."""
        load = partial(load_read_set, transaction, self._workspace_id)
        believed = wave.read_set if wave else self._counters
        read_set = await load(believed)
        if wave and read_set == believed:
            return wave
        guesses = wave.assumed if wave else ()
        if any(read_set[key] != value and key not in guesses for key, value in believed.items()):
            self._resources.metrics.lost_checks.inc()
            self._cautious_waves = CAUTIOUS_WAVES
        deadline = self._clock.monotonic() + LOCKED_SECONDS
        while True:
            wave = Wave(jobs, read_set, programs, self._resources.limits, self._clock, deadline)
            while missing := await self._resources.locked_threads.run(wave.advance):
                wave.learn(await load(missing))
            if self._clock.monotonic() > deadline - LOCKED_SECONDS / 2:
                self._cautious_waves = 0  # Too slow to be run under locks by choice.
            read_set = wave.read_set | await load(wave.assumed)
            if read_set == wave.read_set:
                return wave
            jobs = list(wave.outcomes)

    async def _programs(self, jobs: Sequence[Job[Any]]) -> Programs:
        modules = {module for plan in {job.plan for job in jobs} for module in plan.modules}
        return await self._resources.programs.load(self._workspace_id, modules)

    def _locks(self, jobs: Sequence[Job[Any]]) -> dict[str, bool]:
        plans = {job.plan for job in jobs}
        written = {DefinitionKey("datastore", name) for plan in plans for name in plan.written}
        wanted = {
            locks.definition(self._workspace_id, *astuple(definition)): definition in written
            for plan in plans
            for definition in plan.stamps
        }
        if any(job.context.caller.person for job in jobs):
            wanted[locks.persons(self._workspace_id)] = False
        return wanted
