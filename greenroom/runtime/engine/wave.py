"""Jobs executed one after another, each on the writes of those before it.

`advance` executes the jobs that it can. A job that lacks a row is put aside, and what all such jobs
lack is returned as `Needs`, so that one load serves them all. After `learn` they are executed
again. Jobs take effect in the order in which they finish, which need not be the order of their
arrival. When none is left, `advance` returns the `Commit`.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from greenroom.runtime.access.context import AnswerKey
from greenroom.runtime.engine.cache import RecordCache, datastore_of
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Terms, Transaction, View
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import new_token
from greenroom.runtime.keys import DatastoreKey, Key, Note, RevisionKey, Values, size_of
from greenroom.runtime.limits import KIB, MIB
from greenroom.runtime.queries.changes import EntryChanges
from greenroom.runtime.queries.scans import Loaded, SearchKey, loaded_bytes
from greenroom.runtime.transactions.plans import Plan

# A wave is sized to stay well below these. Past them, the jobs that are left go first in the next.
RUNNING_SECONDS = 0.1  # So that slow modules do not hold back their neighbours' answers.
LOADED_BYTES = 16 * MIB
APPENDED_BYTES = 4 * MIB
CHANGED_ENTRIES = 32_768  # Of indexes. Their commit holds the lock for some tenths of a second.
# Jobs that want keys beyond this many wait for the wave's next load.
KEYS_PER_LOAD = 1024
# On the event loop, a wave lets other tasks run this often, and handles no more data than this.
SLICE_SECONDS = 0.002
LOOP_LOADED_BYTES = 256 * KIB


class Needs(NamedTuple):
    """What to load, in one statement. With nothing in it, this is only a pause."""

    keys: Sequence[Key]
    scans: Sequence[SearchKey] = ()


# For a wave on a thread. It gives None if it could not load.
BlockingLoad = Callable[[Needs], tuple[Values, Loaded] | None]


@dataclass(slots=True)
class Timing:
    """The most that any execution of one plan's jobs has taken."""

    seconds: float = 0.0
    seconds_on_loop: float = 0.0
    fuel: float | None = None  # None if no module ran.
    has_searched: bool = False


class Usage:
    """What a wave has taken, by which the next is sized and placed."""

    def __init__(self) -> None:
        self.seconds = 0.0  # Of processor time.
        self.waited_seconds = 0.0  # For loads in the middle of a run.
        self.loads = self.loaded_bytes = self.appended_bytes = self.entries = 0
        self.timings: dict[Plan, Timing] = defaultdict(Timing)

    def add(self, tx: Transaction, seconds: float) -> None:
        self.seconds += seconds
        timing = self.timings[tx.job.plan]
        if seconds > timing.seconds:
            timing.seconds = seconds
        if tx.is_on_loop and seconds > timing.seconds_on_loop:
            timing.seconds_on_loop = seconds
        timing.has_searched |= bool(tx.queries)
        if tx.fuel_used is not None:
            timing.fuel = max(timing.fuel or 0, tx.fuel_used)

    @property
    def is_full(self) -> bool:
        return (
            self.seconds + self.waited_seconds > RUNNING_SECONDS
            or self.appended_bytes > APPENDED_BYTES
            or self.entries > CHANGED_ENTRIES
        )


class Wave:
    def __init__(
        self, jobs: Sequence[Job[Any]], cache: RecordCache, terms: Terms, hints: Sequence[Key] = ()
    ) -> None:
        """`hints` are keys that the jobs will probably ask for, and that join the first load."""
        self.jobs = jobs
        self.terms = terms
        self.usage = Usage()
        plans = {job.plan for job in jobs}
        # Whether its next `advance` is brief enough for the event loop.
        self.is_brief = terms.loop_seconds > 0 and all(
            job.is_small and job.plan.is_brief for job in jobs
        )
        self._view = View(cache, terms)
        self._datastores = {name for plan in plans for name in plan.datastores}
        self._hints = [
            key
            for key in hints
            if isinstance(key, DatastoreKey) and key.datastore in self._datastores
        ]
        self._revision = new_token()  # For the datastores that it writes.
        self._is_fresh = False  # Whether its latest load saw the very revisions that it rests on.
        self._begin(jobs)

    def _begin(self, jobs: Sequence[Job[Any]]) -> None:
        """All that an execution builds up is set here, so `correct` cannot forget to reset any."""
        self._view.begin()
        self._ready = deque(jobs)
        self._blocked: list[Job[Any]] = []
        self._missing: set[Key | SearchKey] = set()
        self._current: set[Plan] = set()  # Those whose definitions agree with what is stored.
        self._reads: Values = {}
        self._appended: list[object] = []
        self._announced: list[object] = []
        self._entries = EntryChanges()
        self._outcomes: dict[Job[Any], object] = {}
        self.usage.seconds = self.usage.waited_seconds = 0
        self.usage.appended_bytes = self.usage.entries = 0

    def advance(self, load: BlockingLoad | None = None) -> Needs | Commit:
        """With `load`, a job may wait for what it lacks."""
        if load is None:
            return self._advance()
        before, self._view.load_now = self._view.load_now, partial(self._load_now, load)
        try:
            return self._advance()
        finally:
            self._view.load_now = before

    def _load_now(self, load: BlockingLoad, missing: Sequence[Key | SearchKey]) -> bool:
        began = self.terms.clock.monotonic()
        if loaded := load(self._needs_for(dict.fromkeys(missing))):
            self.learn(*loaded)
        self.usage.waited_seconds += self.terms.clock.monotonic() - began
        return loaded is not None

    def _advance(self) -> Needs | Commit:
        clock, usage, is_on_loop = self.terms.clock, self.usage, self.is_brief
        now, used, pause_at = clock.now_ms(), clock.thread_time(), usage.seconds + SLICE_SECONDS
        while self._ready:
            if is_on_loop and (usage.seconds > pause_at or not self.is_brief):
                return Needs(())
            job = self._ready.popleft()
            if usage.is_full and job is not self.jobs[0]:
                continue  # It gets no outcome, and so stays in the mailbox.
            if len(self._missing) >= KEYS_PER_LOAD:
                self._blocked.append(job)
                continue
            tx = Transaction(self._view, job, self.terms.limits, now, is_on_loop)
            self._settle(job, tx, self._execute(job, tx))
            earlier, used = used, clock.thread_time()
            usage.add(tx, used - earlier)
        return self._needs() if self._blocked else self.commit()

    def _execute(self, job: Job[Any], tx: Transaction) -> object:
        plan, context = job.plan, job.context
        if plan not in self._current:
            is_current = all(tx.get(key, guess) == guess for key, guess in plan.versions.items())
            self._reads |= tx.reads  # Even if this job is put aside, since the others rest on them.
            if not is_current:
                return NotYet.OUTDATED
            self._current.add(plan)
        try:
            if context.erasure_key:
                context.refuse_if_erased(tx.get(context.erasure_key))
            outcome = job.execute(tx)
            if tx.persons and not isinstance(outcome, NotYet):
                self.terms.add_links(tx)
            return outcome
        except GreenroomError as refusal:
            refusal.__context__ = None  # Its frames would hold this wave in a cycle.
            return refusal.with_traceback(None)

    def _settle(self, job: Job[Any], tx: Transaction, outcome: object) -> None:
        usage = self.usage
        if outcome is NotYet.NEEDS_THREAD or tx.needs_thread:
            self.is_brief = False
            self._ready.appendleft(job)
        # After a miss, whatever it returned, it had not seen all that it asked for. And one that is
        # out of turn may be waiting for a job that has been put aside.
        elif tx.missing or (outcome is NotYet.OUT_OF_TURN and self._blocked):
            if usage.loaded_bytes <= LOADED_BYTES or job is self.jobs[0]:
                self._missing.update(tx.missing)
                self._blocked.append(job)
        else:
            assert outcome is not NotYet.NEEDS_ROWS
            self._outcomes[job] = outcome
            self._reads |= tx.reads
            if not isinstance(outcome, (NotYet, GreenroomError)):
                self._view.add_writes(tx.writes)
                self._appended += tx.appended
                self._announced += tx.announced
                usage.appended_bytes += tx.appended_bytes
                if tx.entries:
                    self._entries.extend(tx.entries)
                    usage.entries = self._entries.count

    def _needs(self) -> Needs:
        missing, self._missing = self._missing, set()
        self._ready.extend(self._blocked)
        self._blocked = []
        return self._needs_for(missing)

    def _needs_for(self, missing: Collection[Key | SearchKey]) -> Needs:
        view = self._view
        hints = [k for k in self._hints if k not in view.stored and k not in view.cache.values]
        keys = [key for key in missing if isinstance(key, Key)]
        scans = [key for key in missing if not isinstance(key, Key)]
        return Needs([*keys, *hints, *self._revision_keys()], scans)

    def _revision_keys(self) -> list[Key]:
        return [RevisionKey(name) for name in self._datastores]

    def learn(self, loaded: Values, scanned: Loaded) -> None:
        """Takes what `Needs` asked for, all of one instant."""
        view = self._view
        # A guess that a job has used stands until it is checked.
        view.stored = self._without_revisions(loaded) | view.stored
        view.searches.learn(scanned)
        self.usage.loaded_bytes += sum(map(loaded_bytes, scanned.values()))
        self.is_brief &= self.usage.loaded_bytes <= LOOP_LOADED_BYTES

    def to_verify(self, keys: Sequence[Key]) -> Needs:
        """What to load in order to `correct` these keys."""
        return Needs([*keys, *self._revision_keys()])

    def correct(self, loaded: Values) -> bool:
        """Compares what its jobs read with these values. If any differs, the wave starts again on
        the true ones, and this returns True."""
        view, values = self._view, self._without_revisions(loaded)
        view.unverified -= values.keys()
        if values.items() <= view.stored.items() and view.searches.still_hold:
            return False
        view.stored |= values
        self.jobs = list(self._outcomes)
        self._begin(self.jobs)
        self.is_brief &= self.usage.loaded_bytes <= LOOP_LOADED_BYTES
        return True

    def _without_revisions(self, loaded: Values) -> Values:
        view = self._view
        revisions = {name: loaded[RevisionKey(name)] for name in self._datastores}
        if moved := view.cache.meet(revisions):
            view.unverified.update(
                key
                for key in view.stored
                if isinstance(key, DatastoreKey) and key.datastore in moved
            )
        self._is_fresh = revisions.items() <= view.cache.revisions.items()
        self.usage.loads += 1
        self.usage.loaded_bytes += size_of(loaded)
        return {key: value for key, value in loaded.items() if type(key) is not RevisionKey}

    def commit(self) -> Commit:
        """Once no job is left to execute."""
        view, reads = self._view, self._reads
        writes = {key: value for key, value in view.writes.items() if not isinstance(key, Note)}
        written = {key.datastore for key in writes if isinstance(key, DatastoreKey)}
        writes |= {RevisionKey(name): self._revision for name in sorted(written)}
        unverified = view.unverified & reads.keys()
        only_reads = all(type(key) is AnswerKey for key in writes)
        is_sure = only_reads and not any(isinstance(key, DatastoreKey) for key in unverified)
        if is_sure and self._is_fresh and view.searches.still_hold:
            # All its records were true at its latest load, so that is when it takes effect.
            checks = {k: value for k, value in reads.items() if not isinstance(k, DatastoreKey)}
        else:
            known = view.cache.revisions | view.searches.revisions
            used = {*map(datastore_of, reads), *written, *view.searches.revisions}
            checks = reads | {RevisionKey(name): known[name] for name in known if name in used}
        appended = [*self._appended, self._entries] if self._entries.has_records else self._appended
        searched = set(view.searches.revisions)
        return Commit(
            checks, unverified, searched, writes, appended, written, self._outcomes, self._announced
        )

    def cache_after(self, commit: Commit) -> RecordCache:
        """For the next wave. It is true only if the commit's verdict is `CLEAN`."""
        if not commit.written:  # Those who only read would find it out of date more often than not.
            return RecordCache()
        view = self._view
        return view.cache.after(self._reads, view.writes, commit.written, self._revision)
