"""Taking waves of jobs from a mailbox to their commits.

1. A wave executes without locks, on what the last wave left in the cache and on what it loads.
2. One round trip locks its datastores, checks what it read, and writes all or nothing. Only then
   does any job get its answer.
3. Meanwhile the next wave executes, on this one's writes. It is sent only if this one's verdict is
   clean. Any other verdict, and any error, drops it and empties the cache.
4. The jobs of a wave whose check failed stay in the mailbox, and execute again. Only those whose
   input has changed run their modules again. After a lost race they lock first, and so cannot lose.
5. Modules get one second under locks. A job that needs more gets the locks to itself for longer, so
   that busy data cannot starve it.

So every job takes effect at one instant between its arrival and its answer.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import trio

from greenroom.actors.engine.loader import DatabaseSource, Source, complete
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.mailbox import Envelope, InHand
from greenroom.runtime.engine.cache import CACHE_BYTES, RecordCache
from greenroom.runtime.engine.commit import Commit, Verdict
from greenroom.runtime.engine.contention import ContentionPolicy
from greenroom.runtime.engine.job import Footprint, Job
from greenroom.runtime.engine.outcomes import STARVED, NotYet
from greenroom.runtime.engine.transaction import Terms
from greenroom.runtime.engine.wave import Wave
from greenroom.runtime.errors import GreenroomError, overloaded
from greenroom.runtime.keys import DatastoreKey, Key, RevisionKey
from greenroom.runtime.operations.links import add_links
from greenroom.storage.engine.database import (
    IDLE_SECONDS,
    PATIENCE_SECONDS,
    Collision,
    Locks,
    Reader,
)
from greenroom.storage.rows.commit import commit_alone, commit_within, locks_for

# How long modules may run, in all, while their wave holds locks.
LOCKED_SECONDS = 1.0
# The same for the last try of a job that needs more. It is half of the time for which other writers
# wait for a lock, so they are delayed and not refused.
LAST_TRY_SECONDS = PATIENCE_SECONDS / 2


class _NeedsMoreLocks(Exception):
    """Locks are taken all at once and in one order, so the transaction must begin again."""

    def __init__(self, footprint: Footprint) -> None:
        self.footprint = footprint


class Executed(NamedTuple):
    commit: Commit
    envelopes: list[Envelope]  # Of the jobs that have an outcome in it.
    cache: RecordCache  # For the next wave, if this one's verdict is clean.
    has_loaded: bool

    @staticmethod
    def of(wave: Wave, commit: Commit, offered: Iterable[Envelope]) -> "Executed":
        envelopes = [envelope for envelope in offered if envelope.message in commit.outcomes]
        return Executed(commit, envelopes, wave.cache_after(commit), wave.usage.loads > 0)


class Committer:
    """As an actor, it serves one group of datastores, or the jobs too slow for their group."""

    def __init__(self, resources: WaveResources, workspace_id: str, *, is_shared: bool) -> None:
        # SQLite commits in this process, and would compete with the other half for Python's lock.
        self.policy = ContentionPolicy(in_halves=not resources.database.has_one_writer)
        self._resources = resources
        self._database = resources.database
        self._workspace_id = workspace_id
        self._terms = Terms(
            resources.limits,
            resources.clock,
            is_shared,
            loop_seconds=resources.loop_seconds,
            add_links=add_links,
        )
        self._cache = RecordCache()

    async def serve(self, envelopes: InHand) -> None:
        await self.commit(envelopes[: self.policy.wave_size(envelopes.waiting)], envelopes)

    async def commit(self, first: Sequence[Envelope], more: InHand | None) -> None:
        """Commits a wave of `first`, and then more waves for as long as all goes well."""
        cache, self._cache = self._cache, RecordCache()
        with _failing(first):
            if self.policy.locks_first:
                await self._commit_locked(first)
                return
            executed: Executed | None = await self._execute(first, cache)
            while executed:
                executed = await self._commit_and_execute_next(executed, more)

    async def rehearse(self, job: Job[Any]) -> None:
        """Executes a job alone and commits nothing. It keeps its run for when its wave comes."""
        with suppress(GreenroomError):  # The wave will meet it again, and answer with it.
            await self._complete(Wave([job], RecordCache(), self._terms), self._database)

    async def _execute(self, envelopes: Sequence[Envelope], cache: RecordCache) -> Executed:
        jobs = [envelope.message for envelope in envelopes]
        wave = Wave(jobs, cache, self._terms, self.policy.hints)
        return Executed.of(wave, await self._complete(wave, self._database), envelopes)

    async def _complete(self, wave: Wave, reader: Reader) -> Commit:
        """The commit has an outcome for the wave's first job at least."""
        source, offered = DatabaseSource(reader, self._workspace_id), len(wave.jobs)
        commit = await self._advance(wave, source)
        self.policy.measure(wave.usage, offered, len(commit.outcomes))
        if self.policy.verifies(commit):
            commit, _ = await self._verify(wave, source, commit.unverified)
        return commit

    async def _verify(self, wave: Wave, source: Source, keys: Iterable[Key]) -> tuple[Commit, bool]:
        """Loads these keys, and executes the wave again if any was not as it thought."""
        loaded, _ = await source.load(wave.to_verify([*keys]))
        if was_wrong := wave.correct(loaded):
            return await self._advance(wave, source), was_wrong
        return wave.commit(), was_wrong

    async def _advance(self, wave: Wave, source: Source) -> Commit:
        may_wait = not wave.terms.is_shared
        return await complete(wave, source, self._on_thread(wave), may_wait=may_wait)

    def _on_thread(self, wave: Wave) -> Callable[[Callable[[], Any]], Any]:
        resources = self._resources

        async def on_shared_thread(work: Callable[[], Any]) -> Any:
            async with resources.thread_shares[self._workspace_id]:
                return await resources.threads.run(work)

        return on_shared_thread if wave.terms.deadline is None else resources.locked_threads.run

    async def _commit_and_execute_next(
        self, executed: Executed, more: InHand | None
    ) -> Executed | None:
        waiting_for_jobs = trio.CancelScope()
        successor = None

        async def execute_next(more: InHand) -> None:
            nonlocal successor
            with waiting_for_jobs:
                most = self.policy.wave_size(more.waiting)
                envelopes = await more.more(most, besides=executed.envelopes)
            if not waiting_for_jobs.cancelled_caught and envelopes:
                with suppress(GreenroomError):  # They get another try when nothing is under way.
                    successor = await self._execute(envelopes, executed.cache)

        async with trio.open_nursery() as nursery:
            # Don't start the next wave early when functions are slow. The overlap saves little,
            # and a failed commit could not be retried until that wave had finished.
            if more is not None and not self.policy.has_slow_jobs:
                nursery.start_soon(execute_next, more, name=trio.lowlevel.current_task().name)
            is_clean = await self._send(executed) is Verdict.CLEAN
            waiting_for_jobs.cancel()
        if not is_clean:
            return None
        if successor is None:
            self._keep(executed.cache)
        return successor

    async def _send(self, executed: Executed) -> Verdict | None:
        commit = executed.commit
        with _failing(executed.envelopes):
            async with self._turns_at(commit.written):
                verdict = await commit_alone(self._database, self._workspace_id, commit)
            if verdict >= 0:
                self._answer(executed)
            else:
                self._resources.metrics.lost_checks.inc(verdict is Verdict.CONFLICT)
                self.policy.lost(commit, verdict, has_loaded=executed.has_loaded)
            return verdict
        return None

    async def _commit_locked(self, envelopes: Sequence[Envelope]) -> None:
        jobs: list[Job[Any]] = [envelope.message for envelope in envelopes]
        if jobs[0].has_overrun or self.policy.seconds_per_job > LOCKED_SECONDS:
            jobs, seconds = jobs[:1], LAST_TRY_SECONDS
        else:
            jobs, seconds = list(takewhile(lambda job: not job.has_overrun, jobs)), LOCKED_SECONDS
        wanted = Footprint.of_all(job.footprint() for job in jobs)
        with suppress(Collision):  # The other server's answer is there for the next wave to find.
            while True:
                try:
                    executed = await self._commit_holding(wanted, envelopes[: len(jobs)], seconds)
                    break
                except _NeedsMoreLocks as lack:
                    wanted = Footprint.of_all([wanted, lack.footprint])
            self._answer(executed)
            self._keep(executed.cache)

    async def _commit_holding(
        self, wanted: Footprint, envelopes: Sequence[Envelope], seconds: float
    ) -> Executed:
        idle_seconds = IDLE_SECONDS + int(seconds - LOCKED_SECONDS)
        locks = locks_for(self._workspace_id, wanted)
        async with (
            self._turns_at({key.name for key in wanted.writes if type(key) is RevisionKey}),
            self._database.transaction(locks, idle_seconds=idle_seconds) as transaction,
            self._time_under_locks(seconds) as terms,
        ):
            jobs = [envelope.message for envelope in envelopes]
            wave = Wave(jobs, RecordCache(), terms, self.policy.hints)
            commit = await self._complete(wave, transaction)
            while True:
                # An app's function may have used a datastore that no call before it had.
                footprint = Footprint(commit.checks.keys(), commit.writes.keys())
                if not _covers(locks, locks_for(self._workspace_id, footprint)):
                    raise _NeedsMoreLocks(footprint)
                if await commit_within(transaction, self._workspace_id, commit) >= 0:
                    break
                # Under the locks only a guess can be wrong, or a row of no datastore.
                unsure = {key for key in commit.checks if not _is_in_a_datastore(key)}
                source = DatabaseSource(transaction, self._workspace_id)
                commit, was_wrong = await self._verify(wave, source, unsure | commit.unverified)
                if not was_wrong:
                    # The check failed, but reloading shows no change. Another server must have
                    # stored an answer for an idempotency key and then removed it.
                    raise Collision
        return Executed.of(wave, commit, envelopes)

    @asynccontextmanager
    async def _time_under_locks(self, seconds: float) -> AsyncIterator[Terms]:
        clock = self._resources.clock
        began = clock.monotonic()
        try:
            yield replace(self._terms, deadline=began + seconds)
        finally:  # Also if PostgreSQL has ended it for idling, or each retry would end so too.
            if clock.monotonic() > began + LOCKED_SECONDS / 2:
                self.policy.ran_long_under_locks()

    @asynccontextmanager
    async def _turns_at(self, datastores: Iterable[str]) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for name in sorted(datastores):
                await held.enter_async_context(self._resources.turns[self._workspace_id, name])
            yield

    def _answer(self, executed: Executed) -> None:
        commit = executed.commit
        self.policy.won(commit)
        self._resources.committed(self._workspace_id, commit)
        for envelope in executed.envelopes:
            job: Job[Any] = envelope.message
            outcome = commit.outcomes[job]
            if outcome is NotYet.OVERTIME and job.has_overrun:
                envelope.answer(overloaded(STARVED))
            elif outcome is NotYet.OVERTIME or outcome is NotYet.UNMET_CONDITION:
                job.setbacks += (outcome,)  # The commit has confirmed what the job saw.
            else:
                envelope.answer(outcome)

    def _keep(self, cache: RecordCache) -> None:
        self._cache = cache if cache.size_bytes <= CACHE_BYTES else RecordCache()


def _covers(held: Locks, needed: Locks) -> bool:
    """An exclusive lock serves for a shared one too."""
    return all(name in held and held[name] >= is_exclusive for name, is_exclusive in needed.items())


def _is_in_a_datastore(key: Key) -> bool:
    return isinstance(key, DatastoreKey | RevisionKey)


@contextmanager
def _failing(envelopes: Sequence[Envelope]) -> Iterator[None]:
    """An error is the answer of these, and not of the others that the actor has in hand."""
    try:
        yield
    except GreenroomError as error:
        for envelope in envelopes:
            envelope.answer(error)
