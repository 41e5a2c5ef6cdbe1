"""One job's reads and writes.

If the wave does not have a row that a job reads, there are two ways on. `get` guesses, and the
commit checks the guess. `fetch` notes the key as missing, and the wave then drops all that the job
did, loads the row, and executes the job again. So a job may carry on after a miss, for example to
name more rows for the same load, and need not undo anything.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct, field

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.clock import Clock
from greenroom.runtime.documents import decode
from greenroom.runtime.engine.cache import RecordCache
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.searches import Searches
from greenroom.runtime.engine.work import Work
from greenroom.runtime.errors import CallFailed, Problem
from greenroom.runtime.keys import Key, Note, Values
from greenroom.runtime.limits import KIB, Limits
from greenroom.runtime.queries.changes import EntryChanges
from greenroom.runtime.queries.query import Query
from greenroom.runtime.queries.scans import SearchKey
from greenroom.runtime.queries.search import Found
from greenroom.runtime.queries.values import person_in
from greenroom.runtime.records import SHARED, RecordKey, StoredRecord
from greenroom.runtime.runs import Budget, Program, Run, World
from greenroom.runtime.schemas import Schema
from greenroom.runtime.schemas.walker import Deadline
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.programs import ModuleRef

# What one run may take in a wave that other functions share: some tens of milliseconds of fuel.
SHARED_FUEL, SHARED_SECONDS = 50_000_000, 1.0
# What it may take on the event loop: a millisecond or two. Past it, the run is repeated on a
# thread.
LOOP_FUEL, LOOP_BYTES = 3_000_000, 32 * KIB


Programs = Mapping[ModuleRef, Program | CallFailed]


class Transacting(Protocol):
    """What a transaction knows of its `Job`."""

    context: CallContext
    plan: Plan
    programs: Programs
    setbacks: tuple[NotYet, ...]


@dataclass(frozen=True)
class Terms:
    """What a wave is executed under."""

    limits: Limits
    clock: Clock
    is_shared: bool = False  # By different functions, so that none may run for long.
    deadline: float | None = None  # When modules must stop if locks are held; monotonic.
    loop_seconds: float = 0.0  # The most that a run may take on the event loop. 0 keeps all off it.
    # Called for a job that has ended, if it has met records that name persons.
    add_links: Callable[["Transaction"], None] = lambda _: None


class View:
    """The data as a wave's next job finds it."""

    def __init__(self, cache: RecordCache, terms: Terms) -> None:
        self.cache = cache
        self.terms = terms
        self.stored: Values = {}  # Loaded, taken from the cache, or guessed.
        self.unverified: set[Key] = set()  # Those not known to hold at the cache's revisions.
        # Loads these and returns True, if the wave is where it can wait for that.
        self.load_now: Callable[[Sequence[Key | SearchKey]], bool] = lambda _: False

    def begin(self) -> None:
        """Forgets what jobs have done, and keeps what is stored."""
        self.writes: Values = {}  # Of the jobs that have finished.
        self.searches = Searches(self.cache, self.terms.limits)

    def add_writes(self, writes: Values) -> None:
        self.writes |= writes
        self.searches.note_writes(writes)


class Transaction(Struct, eq=False):
    _view: View
    job: Transacting
    limits: Limits
    now: int
    is_on_loop: bool

    reads: Values = {}  # The log of what it took from storage, which the commit checks.
    missing: list[Key | SearchKey] = []
    # Set when it has skipped work that is too much for the event loop. As after a miss, the job may
    # carry on, and the wave drops all that it did.
    needs_thread: bool = False
    queries: list[Query] = []
    _parsed_bytes: int = 0
    _checks_end: Deadline | None = None
    work: Work = field(default_factory=Work)
    fuel_used: float | None = None  # By its longest run. Infinite for one that timed out.

    writes: Values = {}
    appended: list[object] = []
    appended_bytes: int = 0
    announced: list[object] = []  # What this process is to be told once the job has committed.
    entries: EntryChanges | None = None
    # Whom the shared records name that it has met, and whether it has written any of theirs. None
    # if no datastore of its plan has a `person`.
    persons: dict[str, bool] | None = None

    def __post_init__(self) -> None:
        if self.job.plan.person_fields:
            self.persons = {}

    def discard(self) -> None:
        """Drops what it has written so far. Its reads stay, since its answer rests on them."""
        self.writes, self.appended, self.appended_bytes, self.entries = {}, [], 0, None
        if self.persons:
            self.persons = dict.fromkeys(self.persons, False)

    def elapsed_ms(self, since: int) -> int:
        """Up to this moment. `now` is from before any module of the wave ran."""
        return max(0, self._view.terms.clock.now_ms() - since)

    def get(self, key: Key, guess: Any = None) -> Any:
        """The key's current value. If it is not loaded, `guess` stands in until the commit."""
        if key in self.writes:
            return self.writes[key]
        view = self._view
        if key in view.writes:
            value = view.writes[key]
        elif key in view.stored:
            value = self.reads[key] = view.stored[key]
        elif key in view.cache.values:
            value = self.reads[key] = view.stored[key] = view.cache.values[key]
        else:
            value = self.reads[key] = view.stored[key] = guess
            view.unverified.add(key)
        if self.persons is not None and type(key) is RecordKey:
            self._meet(key, value)
        return value

    def person_named(self, place: RecordKey, record: StoredRecord | None) -> str | None:
        """Whom a shared record names in its datastore's `person`."""
        field = self.job.plan.person_fields.get(place.datastore)
        if not (field and record and place.owner == SHARED):
            return None
        if self.is_on_loop and record.size_bytes > LOOP_BYTES:
            self.needs_thread = True
            return None
        return person_in(field, place.key, decode(record.data))

    def _meet(self, place: RecordKey, record: StoredRecord | None, writes: bool = False) -> None:
        if self.persons is not None and (person := self.person_named(place, record)):
            self.persons[person] = writes or self.persons.get(person, False)

    def fetch(self, keys: Iterable[Key]) -> bool:
        """Whether `get` has all of these. For values where a wrong guess would waste a run."""
        stored, cached, has_all = self._view.stored, self._view.cache.values, True
        for key in keys:
            if key not in stored and key not in cached:
                self.missing.append(key)
                has_all = False
        return has_all

    def peek(self, key: Key) -> Any:
        """The loaded value, or None. No commit checks it, so nothing may depend on it."""
        return self._view.stored.get(key) or self._view.cache.values.get(key)

    def place_to_wait(self) -> NotYet | None:
        """Where the job must go before it can `wait_for_missing`. None if it is there."""
        if self._view.terms.is_shared:
            return NotYet.TOO_SLOW
        return NotYet.NEEDS_THREAD if self.is_on_loop else None

    def wait_for_missing(self) -> bool:
        """Blocks until they are loaded. If that cannot be, they stay missing."""
        if self.place_to_wait() or not self._view.load_now(self.missing):
            return False
        self.missing = []
        return True

    def uses(self, datastore: str) -> bool:
        """For a job that names its datastores as it goes. False if its plan is outdated."""
        plan = self.job.plan
        if datastore not in plan.habits.used:
            plan.habits.used |= {datastore}
        key, version = plan.datastore_versions[datastore]
        return bool(self.get(key, guess=version) == version)

    def note(self, key: Note) -> Any:
        """What this job or an earlier one of its wave has put there, or None."""
        return self.writes[key] if key in self.writes else self._view.writes.get(key)

    def earlier_note(self, key: Note) -> Any:
        """The same, as it was before this job."""
        return self._view.writes.get(key)

    def put(self, key: Key, value: Any) -> None:
        """None deletes. The job has read the key, unless no job reads rows of its kind."""
        self.writes[key] = value

    def put_record(
        self, place: RecordKey, previous: StoredRecord | None, record: StoredRecord | None
    ) -> None:
        """`put`, with the record's index entries."""
        self.writes[place] = record
        if place.datastore in self.job.plan.person_fields:
            self._meet(place, previous, writes=True)
            self._meet(place, record, writes=True)
        indexes = self.job.plan.indexes.get(place.datastore)
        if indexes and (previous is None or self.may_parse(previous)):
            self.entries = self.entries or EntryChanges()
            differing = self.entries.note(indexes, place, previous, record)
            has_words = any(index.words for index in indexes)
            split = sum(len(each.data) for each in (previous, record) if each and has_words)
            self.work.add_indexing(differing, split)

    def may_parse(self, record: StoredRecord) -> bool:
        """False once a job on the event loop has come to more stored data than it may parse."""
        self._parsed_bytes += len(record.data)
        self.needs_thread |= self.is_on_loop and self._parsed_bytes > LOOP_BYTES
        return not self.needs_thread

    def violation(self, schema: Schema, value: Any) -> Problem | None:
        """On the event loop, all of a job's checks share the time that one run may take there."""
        if not self.is_on_loop:
            return schema.violation(value)
        if schema.plainly_accepts(value):
            return None
        deadline = self._checks_end = self._checks_end or Deadline(self._view.terms.loop_seconds)
        if (problem := schema.violation(value, deadline)) and deadline.has_passed:
            self.needs_thread = True
        return problem

    def append(self, row: object, size_bytes: int = 0) -> None:
        """Adds a row that no job reads. Give the size of one that can be large."""
        self.appended.append(row)
        self.appended_bytes += size_bytes

    def query(
        self, query: Query, visibility: Visibility, own: Values | None = None
    ) -> Found | None:
        """None if rows are missing. `own` are writes of the job that it has not put yet."""
        view, plan = self._view, self.job.plan
        if datastore := plan.datastores[query.datastore]:
            query = query.under(datastore.datastore.schema)
        self.queries.append(query)
        if self.is_on_loop:
            self.needs_thread = True
            return None
        own = self.writes if own is None else own
        indexes = plan.indexes.get(query.datastore, ())
        found = view.searches.advance(query, visibility, indexes, own, self.work)
        if isinstance(found, list):
            self.missing += found
            return None
        if query.datastore in plan.person_fields:
            for match in found.matches:
                self._meet(match.place, match.record)
        if query.datastore in plan.written and view.searches.still_hold:
            for match in found.matches:  # Or a write to one would guess that it is absent.
                if match.place not in own:
                    view.stored.setdefault(match.place, match.record)
        return found

    def run(self, module: ModuleRef, stdin: bytes, budget: Budget, world: World) -> Run | NotYet:
        """Runs a module on as much of its budget as this wave can spare. If that is not enough,
        the result says where the job must go for more."""
        program, terms = self.job.programs[module], self._view.terms
        if isinstance(program, CallFailed):
            raise program.fresh()
        fuel, seconds, output_bytes = budget.fuel, budget.seconds, budget.output_bytes
        if self.is_on_loop:
            if len(stdin) > LOOP_BYTES or not program.is_warm:
                return NotYet.NEEDS_THREAD
            fuel, seconds = min(fuel, LOOP_FUEL), min(seconds, terms.loop_seconds)
            output_bytes = min(output_bytes, LOOP_BYTES)
        elif terms.is_shared:
            fuel, seconds = min(fuel, SHARED_FUEL), min(seconds, SHARED_SECONDS)
        left = seconds if terms.deadline is None else terms.deadline - terms.clock.monotonic()
        if left <= 0:
            return NotYet.OVERTIME
        spared = Budget(fuel, budget.memory_bytes, output_bytes, min(seconds, left))
        run = program.run(stdin, spared, world)
        code = run.failure and run.failure.code
        if self.is_on_loop and code in ("out_of_fuel", "timeout", "invalid_output"):
            return NotYet.NEEDS_THREAD
        if code == "timeout" and left < seconds:
            return NotYet.OVERTIME
        is_cut_short = (code == "out_of_fuel" and fuel < budget.fuel) or (
            code == "timeout" and seconds < budget.seconds
        )
        used = float("inf") if is_cut_short or code == "timeout" else run.fuel_used
        self.fuel_used = max(self.fuel_used or 0, used)
        return NotYet.TOO_SLOW if is_cut_short else run
