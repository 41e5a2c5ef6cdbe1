"""Taking waves of jobs from a mailbox to their commits.

1. A wave is played without locks, on what the last one left and on what it loads.
2. One round trip locks its datastores, checks what it read, and writes all or nothing. Only then
   does any job get its answer.
3. Meanwhile the next wave is played, on this one's writes. It is sent only if this one's verdict
   is clean. Any other verdict, and any error, drops it and all that is remembered.
4. The jobs of a wave that lost stay in the mailbox, and are played again. Only those whose input
   has changed run their modules again. After a lost race they lock first, and so cannot lose.
5. Modules get one second under locks. A job that needs more tries once more without them. If it
   loses again, it gets the locks to itself for longer, so that busy data cannot starve it.

So every job takes effect at one instant between its arrival and its answer.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import trio

from greenroom.actors.engine.loader import Player
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.mailbox import Batch, Envelope
from greenroom.runtime.engine.cache import SNAPSHOT_BYTES, Snapshot
from greenroom.runtime.engine.contention import Strategy
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.keys import Verdict, datastore_of
from greenroom.runtime.engine.wave import Again, Terms, Wave
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.engine.database import IDLE_SECONDS, PATIENCE_SECONDS, Collision
from greenroom.storage.transactions.commit import commit_wave, locks_for, write_wave

# How long modules may run, in all, while their wave holds locks.
LOCKED_SECONDS = 1.0
# The same for the last try of a job that has overrun that. It is half of the time for which other
# writers wait for a lock, so they are delayed and not refused.
LAST_TRY_SECONDS = PATIENCE_SECONDS / 2


class Played(NamedTuple):
    wave: Wave
    envelopes: list[Envelope]  # Of the jobs that have an outcome in it.

    @staticmethod
    def of(wave: Wave, offered: Sequence[Envelope]) -> "Played":
        return Played(wave, [envelope for envelope in offered if envelope.message in wave.outcomes])


class Committer:
    """As an actor, it is the owner of some datastores, or serves jobs too slow for their owner."""

    def __init__(self, resources: WaveResources, workspace_id: str, *, is_owner: bool) -> None:
        self.strategy = Strategy()
        self._resources = resources
        self._workspace_id = workspace_id
        self._terms = Terms(resources.limits, resources.clock, is_shared=is_owner)
        self._player = Player(resources, workspace_id, self.strategy)
        self._snapshot = Snapshot()

    async def serve(self, envelopes: Batch) -> None:
        await self.commit(envelopes[: self.strategy.wave_size(envelopes.waiting)], envelopes)

    async def commit(self, first: Sequence[Envelope], batch: Batch | None) -> None:
        """Commits a wave of `first`, and then more from the batch for as long as all goes well."""
        snapshot, self._snapshot = self._snapshot, Snapshot()
        with _failing(first):
            if self.strategy.locks_first:
                await self._commit_locked(first)
                return
            played: Played | None = await self._play(first, snapshot)
            while played:
                played = await self._commit_and_play_next(played, batch)

    async def rehearse(self, job: Job[Any]) -> None:
        """Plays a job alone and commits nothing. It remembers its run for when its wave comes."""
        with suppress(GreenroomError):  # The wave will meet it again, and answer with it.
            await self._player.play(Wave([job], Snapshot(), self._terms), self._resources.database)

    async def _play(self, envelopes: Sequence[Envelope], snapshot: Snapshot) -> Played:
        wave = Wave([envelope.message for envelope in envelopes], snapshot, self._terms)
        return Played.of(await self._player.play(wave, self._resources.database), envelopes)

    async def _commit_and_play_next(self, played: Played, batch: Batch | None) -> Played | None:
        snapshot = played.wave.snapshot_after()
        waiting_for_jobs = trio.CancelScope()
        successor = None

        async def play_next(batch: Batch) -> None:
            nonlocal successor
            with waiting_for_jobs:
                most = self.strategy.wave_size(batch.waiting)
                more = await batch.more(most, besides=played.envelopes)
            if not waiting_for_jobs.cancelled_caught and more:
                with suppress(GreenroomError):  # They get another try when nothing is under way.
                    successor = await self._play(more, snapshot)

        async with trio.open_nursery() as nursery:
            # Beside slow runs a commit is nothing, and a wave that lost would wait for them.
            if batch is not None and not self.strategy.has_slow_jobs:
                nursery.start_soon(play_next, batch, name=trio.lowlevel.current_task().name)
            is_clean = await self._send(played) is Verdict.CLEAN
            waiting_for_jobs.cancel()
        if not is_clean:
            return None
        if successor is None:
            self._remember(snapshot)
        return successor

    async def _send(self, played: Played) -> Verdict | None:
        wave = played.wave
        with _failing(played.envelopes):
            async with self._turns_at(wave.written):
                verdict = await commit_wave(self._resources.database, self._workspace_id, wave)
            if verdict >= 0:
                self._answer(played)
            else:
                self._resources.metrics.lost_checks.inc(verdict is Verdict.OVERTAKEN)
                self.strategy.lost(wave, verdict)
            return verdict
        return None

    async def _commit_locked(self, envelopes: Sequence[Envelope]) -> None:
        seconds, idle_seconds = LOCKED_SECONDS, IDLE_SECONDS
        jobs: list[Job[Any]] = [envelope.message for envelope in envelopes]
        if jobs[0].has_overrun:
            jobs, seconds = jobs[:1], LAST_TRY_SECONDS
            idle_seconds += int(seconds)
        else:
            jobs = list(takewhile(lambda job: not job.has_overrun, jobs))
        plans = {job.plan for job in jobs}
        written = {name for plan in plans for name in plan.written}
        wanted = locks_for(
            self._workspace_id,
            {key for plan in plans for key in plan.stamps},
            written,
            has_persons=any(job.context.erasure_key for job in jobs),
            has_approvals=any(job.uses_approvals for job in jobs),
        )
        player, database = self._player, self._resources.database
        with suppress(Collision):  # The rival's answer is there now, for the next wave to find.
            async with (
                self._turns_at(written),
                database.transaction(wanted, idle_seconds=idle_seconds) as transaction,
                self._time_under_locks(seconds) as terms,
            ):
                wave = await player.play(Wave(jobs, Snapshot(), terms), transaction)
                # Under the locks only a guess can be wrong, or what no datastore's lock covers.
                while await write_wave(transaction, self._workspace_id, wave) < 0:
                    unsure = wave.guessed | {key for key in wave.read_set if not datastore_of(key)}
                    refused, wave = wave, await player.correct(wave, transaction, unsure)
                    if wave is refused:  # Such an answer came and went.
                        raise Collision
            self._answer(Played.of(wave, envelopes))
            self._remember(wave.snapshot_after())

    @asynccontextmanager
    async def _time_under_locks(self, seconds: float) -> AsyncIterator[Terms]:
        clock = self._resources.clock
        began = clock.monotonic()
        try:
            yield replace(self._terms, deadline=began + seconds)
        finally:  # Also if PostgreSQL has ended it for idling, or each retry would end so too.
            if clock.monotonic() > began + LOCKED_SECONDS / 2:
                self.strategy.ran_long_under_locks()

    @asynccontextmanager
    async def _turns_at(self, datastores: set[str]) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for name in sorted(datastores):
                await held.enter_async_context(self._resources.turns[self._workspace_id, name])
            yield

    def _answer(self, played: Played) -> None:
        self.strategy.won(played.wave)
        self._resources.event_watch.committed(self._workspace_id, played.wave)
        self._resources.metrics.wave_size.observe(len(played.envelopes))
        for envelope in played.envelopes:
            outcome = played.wave.outcomes[envelope.message]
            if isinstance(outcome, Again):
                envelope.message.prepare_retry(outcome)
            else:
                envelope.answer(outcome)

    def _remember(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot if snapshot.size_bytes <= SNAPSHOT_BYTES else Snapshot()


@contextmanager
def _failing(envelopes: Sequence[Envelope]) -> Iterator[None]:
    """An error is the answer of these, and not of the others that the actor has in hand."""
    try:
        yield
    except GreenroomError as error:
        for envelope in envelopes:
            envelope.answer(error)
