"""Taking a wave of jobs from the mailbox to a commit.

1. The wave is played without locks, loading what its jobs read.
2. One transaction locks the datastores and loads every fact that the wave used or guessed.
3. If any differs, the wave is played again on the true facts. It holds the locks now, so it
   cannot lose twice, and only the jobs whose input changed run their modules again.
4. The changes are written and committed. Only then does any job get its answer.

So every job takes effect at one instant, under the locks, between its arrival and its answer.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from greenroom.actors.mailbox import Letter
from greenroom.actors.metrics import Metrics
from greenroom.actors.transactions.programs import ProgramCache
from greenroom.runtime.errors import overloaded
from greenroom.runtime.ids import now_ms
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.waves.job import Job
from greenroom.runtime.transactions.waves.read_set import CounterKey, DefinitionKey, Fact, Facts
from greenroom.runtime.transactions.waves.wave import Again, Programs, Wave
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Collision, Database, Transaction
from greenroom.storage.engine.waiting import SlotsByKey, Threads
from greenroom.storage.transactions.read_set import load_facts, write_changes

# How long modules may run, in all, while their wave holds locks.
LOCKED_SECONDS = 1.0
# After a lost check, this many waves lock before they read, and so waste no runs.
CAUTIOUS_WAVES = 8
# Each collision settles at least one idempotency key, so more than a few mean a storm of them.
COLLISION_RETRIES = 16

Load = Callable[[Collection[Fact]], Awaitable[Facts]]


@dataclass(frozen=True)
class Stage:
    """What all the waves of a runtime share."""

    database: Database
    limits: Limits
    programs: ProgramCache
    metrics: Metrics
    threads: Threads
    locked_threads: Threads  # Apart, so that no wave waits for a thread while it holds locks.
    # A quarter of the threads, so that one workspace's slow modules leave the others theirs.
    thread_shares: SlotsByKey = field(default_factory=lambda: SlotsByKey(8, "a thread"))
    # Waves wait here for their turn at a datastore, and not on a connection in the database.
    turns: SlotsByKey = field(default_factory=lambda: SlotsByKey(1, "a datastore"))


class Settler:
    """Settles one actor's waves, one at a time."""

    def __init__(self, stage: Stage, workspace_id: str, load: Load) -> None:
        self._stage = stage
        self._workspace_id = workspace_id
        self._load = load
        self._cautious_waves = 0
        self._counters: Facts = {}  # As the last wave left them: nearly always a right guess.

    async def settle(self, letters: Sequence[Letter]) -> Wave:
        """Answers at least the first letter, unless its job must run again."""
        jobs = [letter.message for letter in letters]
        for _ in range(COLLISION_RETRIES):
            try:
                wave = await self._commit(jobs)
                break
            except Collision:
                continue
        else:
            raise overloaded("Other servers keep using the same idempotency keys.")
        self._counters = {key: n for key, n in wave.changes.items() if type(key) is CounterKey}
        self._stage.metrics.wave_size.observe(len(wave.outcomes))
        for letter in letters:
            if letter.message in wave.outcomes:
                outcome = wave.outcomes[letter.message]
                if isinstance(outcome, Again):
                    letter.message.prepare_retry(outcome)
                else:
                    letter.answer(outcome)
        return wave

    async def play_unlocked(self, jobs: Sequence[Job[Any]], facts: Facts) -> Wave:
        wave = Wave(jobs, facts, await self._programs(jobs), self._stage.limits)
        while True:
            async with self._stage.thread_shares[self._workspace_id]:
                missing = await self._stage.threads.run(wave.advance, now_ms())
            if not missing:
                return wave
            wave.learn(await self._load(missing))

    async def _commit(self, jobs: Sequence[Job[Any]]) -> Wave:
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
                await held.enter_async_context(self._stage.turns[name])
            transaction = await held.enter_async_context(self._stage.database.transaction(wanted))
            wave = await self._make_true(transaction, wave, jobs, programs)
            await write_changes(
                transaction, self._workspace_id, wave.facts, wave.changes, wave.trail
            )
        return wave

    async def _make_true(
        self,
        transaction: Transaction,
        wave: Wave | None,
        jobs: Sequence[Job[Any]],
        programs: Programs,
    ) -> Wave:
        """A wave of these jobs all of whose facts hold under the transaction's locks."""
        load = partial(load_facts, transaction, self._workspace_id)
        believed = wave.facts if wave else self._counters
        facts = await load(believed)
        if wave and facts == believed:
            return wave
        guesses = wave.assumed if wave else ()
        if any(facts[fact] != value and fact not in guesses for fact, value in believed.items()):
            self._stage.metrics.lost_checks.inc()
            self._cautious_waves = CAUTIOUS_WAVES
        deadline = time.monotonic() + LOCKED_SECONDS
        while True:
            wave = Wave(jobs, facts, programs, self._stage.limits, deadline)
            while missing := await self._stage.locked_threads.run(wave.advance, now_ms()):
                wave.learn(await load(missing))
            if time.monotonic() > deadline - LOCKED_SECONDS / 2:
                self._cautious_waves = 0  # Too slow to be run under locks by choice.
            facts = wave.facts | await load(wave.assumed)
            if facts == wave.facts:
                return wave
            jobs = list(wave.outcomes)

    async def _programs(self, jobs: Sequence[Job[Any]]) -> Programs:
        modules = {module for plan in {job.plan for job in jobs} for module in plan.modules}
        return await self._stage.programs.load(self._workspace_id, modules)

    def _locks(self, jobs: Sequence[Job[Any]]) -> dict[str, bool]:
        plans = {job.plan for job in jobs}
        written = {DefinitionKey("datastore", name) for plan in plans for name in plan.written}
        wanted = {
            locks.definition(self._workspace_id, definition): definition in written
            for plan in plans
            for definition in plan.stamps
        }
        if any(job.ticket.caller.person for job in jobs):
            wanted[locks.persons(self._workspace_id)] = False
        return wanted
