"""Jobs played one after another, each on the changes of those before it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Protocol

from greenroom.runtime.access.audit import AuditBuffer, RecordChange
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.cache import Snapshot, record_bytes
from greenroom.runtime.engine.history import Author, Change, history_of
from greenroom.runtime.engine.keys import ReadKey, ReadSet, WriteSet, datastore_of
from greenroom.runtime.engine.searches import Searches
from greenroom.runtime.engine.work import Work
from greenroom.runtime.errors import CallFailed, GreenroomError
from greenroom.runtime.ids import new_token
from greenroom.runtime.keys import RevisionKey
from greenroom.runtime.limits import MIB, Limits
from greenroom.runtime.queries.changes import EntryChanges
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import Loaded, SearchKey, loaded_bytes
from greenroom.runtime.queries.search import Found
from greenroom.runtime.records import CounterKey, RecordKey, StoredRecord
from greenroom.runtime.runs import Budget, Program, Run, World
from greenroom.runtime.transactions.journal import JournalBuffer
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.programs import ModuleRef

# A wave is sized to stay well below these. Past them, the jobs that are left go first in the next.
RUNNING_SECONDS = 0.1  # So that slow modules do not hold back their neighbours' answers.
LOADED_BYTES = 16 * MIB
JOURNAL_BYTES = 4 * MIB
CHANGED_ENTRIES = 32_768  # Of indexes. Their commit holds the lock for some tenths of a second.
# Jobs that want keys beyond this many wait for the wave's next read.
KEYS_PER_LOAD = 1024
# What one run may take in a wave that other functions share: some tens of milliseconds of fuel.
SHARED_FUEL, SHARED_SECONDS = 50_000_000, 1.0

Programs = Mapping[ModuleRef, Program | CallFailed]


class Missing(Exception):
    """The job cannot go on until these keys are loaded."""

    def __init__(self, keys: Iterable[ReadKey | SearchKey]) -> None:
        self.keys = keys


class Overtime(Exception):
    """A module ran past the time that it may take while the wave holds locks."""


class TooSlow(Exception):
    """The job needs more than a shared wave gives one, and must go to a wave of its own kind."""


class Outdated(Exception):
    """The job was planned on a definition that has changed since."""


class Again(Exception):
    """The job goes into the next wave."""


class Playable(Protocol):
    plan: Plan
    programs: Programs

    def play(self, overlay: "Overlay") -> object: ...

    def author(self) -> Author: ...


@dataclass(frozen=True)
class Terms:
    """What a wave is played under."""

    limits: Limits
    clock: Clock
    is_shared: bool = False  # By different functions, so that none may run for long.
    deadline: float | None = None  # When modules must stop if locks are held; monotonic.


class Wave:
    def __init__(self, jobs: Sequence[Playable], snapshot: Snapshot, terms: Terms) -> None:
        self.jobs = jobs
        self.snapshot = snapshot
        self.terms = terms
        self.definitions = {key for plan in {job.plan for job in jobs} for key in plan.stamps}
        self.datastores = {key.name for key in self.definitions if key.kind == "datastore"}
        self.read_set: ReadSet = {}
        # The keys whose values are not known to hold at the snapshot's revisions.
        self.guessed: set[ReadKey] = set()
        self.plans: set[Plan] = set()  # Those whose stamps agree with the read set.
        self.changes: WriteSet = {}
        self.entries = EntryChanges()
        self.history: list[Change] = []
        self.searches = Searches(snapshot, terms.limits)
        self.revision = new_token()  # For the datastores that it writes.
        self.audit = AuditBuffer()
        self.journal = JournalBuffer()
        self.outcomes: dict[Any, object] = {}  # By job, in the order in which they took effect.
        self.seconds = 0.0
        self.loads = self.loaded_bytes = 0
        self.is_fresh = False  # Whether its latest load saw the very revisions that it rests on.
        self._waiting = list(jobs)

    def advance(self) -> set[ReadKey | SearchKey]:
        """Plays what it can, and returns the keys to `learn` next: none once the wave is whole."""
        missing: set[ReadKey | SearchKey] = set()
        jobs, self._waiting = self._waiting, []
        clock, oldest = self.terms.clock, self.jobs[0]
        now, used = clock.now_ms(), clock.thread_time()
        for job in jobs:
            if self._is_full() and job is not oldest:
                break
            if len(missing) >= KEYS_PER_LOAD:
                self._waiting.append(job)
                continue
            overlay = Overlay(self, job, now)
            try:
                self.outcomes[job] = job.play(overlay)
            except Missing as wanted:
                if self.loaded_bytes <= LOADED_BYTES or job is oldest:
                    missing.update(wanted.keys)
                    self._waiting.append(job)
            except (GreenroomError, Outdated, Again, TooSlow) as refusal:
                refusal.__context__ = None  # Its frames would hold this wave in a cycle.
                self.outcomes[job] = refusal.with_traceback(None)
            else:
                self._apply(overlay)
                if kept := job.plan.with_history:
                    self.history += history_of(overlay.changes, kept, job.author(), now)
            earlier, used = used, clock.thread_time()
            self.seconds += used - earlier
        return missing

    def _is_full(self) -> bool:
        return (
            self.seconds > RUNNING_SECONDS
            or self.journal.size_bytes > JOURNAL_BYTES
            or self.entries.count > CHANGED_ENTRIES
        )

    def _apply(self, overlay: "Overlay") -> None:
        self.changes |= overlay.changes
        self.searches.note_changes(overlay.changes)
        if overlay.entries:
            self.entries.extend(overlay.entries)

    def learn(self, loaded: ReadSet, searched: Loaded) -> None:
        """Both are of one instant. `loaded` has the revisions of the wave's datastores."""
        # A guess that a job has used stands until it is checked.
        self.read_set = self._without_revisions(loaded) | self.read_set
        self.searches.learn(searched)
        self.loaded_bytes += sum(map(loaded_bytes, searched.values()))

    def corrected(self, loaded: ReadSet) -> "Wave":
        """This wave if the values that it used are the `loaded` ones, and else one to play anew."""
        values = self._without_revisions(loaded)
        self.guessed -= values.keys()
        if values.items() <= self.read_set.items() and self.searches.still_hold:
            return self
        again = Wave(list(self.outcomes), self.snapshot, self.terms)
        again.read_set, again.guessed = self.read_set | values, self.guessed
        # Jobs that were left out have added to that read set, and what is checked must be locked.
        again.definitions, again.datastores = self.definitions, self.datastores
        again.is_fresh, again.loads = self.is_fresh, self.loads
        return again

    def _without_revisions(self, loaded: ReadSet) -> ReadSet:
        revisions = {key.name: value for key, value in loaded.items() if type(key) is RevisionKey}
        if moved := self.snapshot.meet(revisions):
            self.guessed.update(key for key in self.read_set if datastore_of(key) in moved)
        self.is_fresh = revisions.items() <= self.snapshot.revisions.items()
        self.loads += 1
        self.loaded_bytes += record_bytes(loaded)
        return {key: value for key, value in loaded.items() if type(key) is not RevisionKey}

    # The rest is for a wave that is whole.

    @cached_property
    def written(self) -> set[str]:
        return {name for key in self.changes if (name := datastore_of(key))}

    def to_check(self) -> ReadSet:
        """What must still hold at the commit."""
        is_sure = self.searches.still_hold and not any(map(datastore_of, self.guessed))
        if self.is_fresh and is_sure and not self.written:
            # All its records were true at its latest load, so that is when it takes effect.
            return {key: value for key, value in self.read_set.items() if not datastore_of(key)}
        known = self.snapshot.revisions | self.searches.revisions
        return self.read_set | {RevisionKey(d): known[d] for d in self.datastores if d in known}

    def snapshot_after(self) -> Snapshot:
        """For the next wave. It is true only if this one's verdict is `CLEAN`."""
        if not self.written:  # Those who only read would find it overtaken more often than not.
            return Snapshot()
        return self.snapshot.after(self.read_set, self.changes, self.written, self.revision)


class Overlay:
    """One job's view of the wave, and what it has changed so far."""

    __slots__ = ("_job", "_wave", "audit", "audited", "changes", "entries", "limits", "now", "work")

    def __init__(self, wave: Wave, job: Playable, now: int) -> None:
        self._wave = wave
        self._job = job
        self.limits = wave.terms.limits
        self.audit = wave.audit
        self.now = now
        self.changes: WriteSet = {}
        self.entries: EntryChanges | None = None
        self.audited: list[RecordChange] = []
        self.work = Work()

    def elapsed_ms(self, since: int) -> int:
        """Up to this moment. `now` is from before any module of the wave ran."""
        return max(0, self._wave.terms.clock.now_ms() - since)

    @property
    def journal(self) -> JournalBuffer:
        """The wave's, like the audit, and so never discarded."""
        return self._wave.journal

    def discard(self) -> None:
        self.changes = {}
        self.entries = None
        self.audited = []

    def change_record(
        self, place: RecordKey, previous: StoredRecord | None, record: StoredRecord | None
    ) -> None:
        self.changes[place] = record
        if indexes := self._job.plan.indexes.get(place.datastore):
            self.entries = self.entries or EntryChanges()
            differing = self.entries.note(indexes, place, previous, record)
            has_words = any(index.words for index in indexes)
            split = sum(len(each.data) for each in (previous, record) if each and has_words)
            self.work.add_indexing(differing, split)

    def require(self, keys: Iterable[ReadKey]) -> None:
        """For values that are not worth guessing, because a wrong guess would waste a run."""
        known, kept = self._wave.read_set, self._wave.snapshot.values
        missing = []
        for key in keys:
            if key in known:
                continue
            if key in kept:
                known[key] = kept[key]
            else:
                missing.append(key)
        if missing:
            raise Missing(missing)

    def get(self, key: ReadKey, guess: Any = None) -> Any:
        """The key's current value. If it is not loaded, `guess` stands in until the commit."""
        wave = self._wave
        if key in self.changes:
            return self.changes[key]
        if key in wave.changes:
            return wave.changes[key]
        if key not in wave.read_set:
            if key not in wave.snapshot.values:
                wave.guessed.add(key)
            wave.read_set[key] = wave.snapshot.values.get(key, guess)
        return wave.read_set[key]

    def left_by_others(self, key: ReadKey) -> Any:
        """What the wave's earlier jobs have written there. It reads nothing stored."""
        return self._wave.changes.get(key)

    def records(self, lookups: Sequence[Sequence[RecordKey]]) -> list[StoredRecord | None]:
        """For each lookup, the record at the first of its places that has one."""
        self.require(chain.from_iterable(lookups))
        records = []
        for places in lookups:
            record = None
            for place in places:
                record = record or self.get(place)
            records.append(record)
        return records

    def counter(self, key: CounterKey) -> int:
        """The last number given out."""
        self.require([key])
        return self.get(key) or 0

    def query(self, query: Query, visibility: Visibility) -> Found:
        wave, plan = self._wave, self._job.plan
        indexes = plan.indexes.get(query.datastore, ())
        if datastore := plan.datastores[query.datastore]:
            query = query.under(datastore.datastore.schema)
        found = wave.searches.advance(query, visibility, indexes, self.changes, self.work)
        if isinstance(found, list):
            raise Missing(found)
        if query.datastore in plan.written and wave.searches.still_hold:
            for match in found.matches:  # Or a write to one would guess that it is absent.
                wave.read_set.setdefault(match.place, match.record)
        return found

    def rests_on(self, plan: Plan) -> None:
        if plan not in self._wave.plans:
            if any(self.get(name, guess=stamp) != stamp for name, stamp in plan.stamps.items()):
                raise Outdated
            self._wave.plans.add(plan)

    def run(self, module: ModuleRef, stdin: bytes, budget: Budget, world: World) -> Run:
        program, terms = self._job.programs[module], self._wave.terms
        if isinstance(program, CallFailed):
            raise program.fresh()
        fuel, seconds = budget.fuel, budget.seconds
        if terms.is_shared:
            fuel, seconds = min(fuel, SHARED_FUEL), min(seconds, SHARED_SECONDS)
        left = seconds if terms.deadline is None else terms.deadline - terms.clock.monotonic()
        if left <= 0:
            raise Overtime
        run = program.run(
            stdin, Budget(fuel, budget.memory_bytes, budget.output_bytes, min(seconds, left)), world
        )
        code = run.failure and run.failure.code
        if code == "timeout" and left < seconds:
            raise Overtime
        is_cut_short = (code == "out_of_fuel" and fuel < budget.fuel) or (
            code == "timeout" and seconds < budget.seconds
        )
        self._job.plan.is_slow = is_cut_short or code == "timeout" or run.fuel_used > SHARED_FUEL
        if is_cut_short:
            raise TooSlow
        return run
