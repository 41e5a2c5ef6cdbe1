"""Jobs played one after another, each on the changes of those before it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol

from greenroom.runtime.access.audit import AuditBuffer, RecordChange
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import CallFailed, GreenroomError
from greenroom.runtime.limits import MIB, Limits
from greenroom.runtime.sandbox import Budget, Program, Run
from greenroom.runtime.transactions.programs import ModuleRef
from greenroom.runtime.transactions.waves.plans import Plan
from greenroom.runtime.transactions.waves.read_set import (
    CounterKey,
    ReadKey,
    ReadSet,
    RecordKey,
    StoredRecord,
    WriteSet,
)

# Past either of these the wave takes on no more jobs; the rest go first in the next one.
RUNNING_SECONDS = 0.02  # So that slow modules do not hold back their neighbours' answers.
LOADED_BYTES = 16 * MIB
# Jobs that want keys beyond this many wait for the wave's next read.
KEYS_PER_LOAD = 1024

Programs = Mapping[ModuleRef, Program | CallFailed]


class Missing(Exception):
    """The job cannot go on until these keys are loaded."""

    def __init__(self, keys: Iterable[ReadKey]) -> None:
        self.keys = keys


class Overtime(Exception):
    """A module ran past the time that it may take while the wave holds locks."""


class Outdated(Exception):
    """The job was planned on a definition that has changed since."""


class Again(Exception):
    """The job goes into the next wave."""


class Playable(Protocol):
    def play(self, overlay: "Overlay") -> object: ...


class Wave:
    def __init__(
        self,
        jobs: Sequence[Playable],
        read_set: ReadSet,
        programs: Programs,
        limits: Limits,
        clock: Clock,
        deadline: float | None = None,
    ) -> None:
        """`deadline`, on the monotonic clock, is when modules must stop if locks are held."""
        self.read_set = read_set
        self.assumed: set[ReadKey] = set()  # Those whose values are guesses, not yet loaded.
        self.plans: set[Plan] = set()  # Those whose stamps agree with the read set.
        self.changes: WriteSet = {}
        self.audit = AuditBuffer()
        self.outcomes: dict[Any, object] = {}  # By job, in the order in which they took effect.
        self.seconds = 0.0
        self.programs = programs
        self.limits = limits
        self.clock = clock
        self.deadline = deadline
        self._waiting = list(jobs)
        self._oldest = jobs[0]
        self._loaded_bytes = 0

    def learn(self, read_set: ReadSet) -> None:
        self._loaded_bytes += sum(len(f.data) for f in read_set.values() if type(f) is StoredRecord)
        # A guess that a job has used stands until it is checked.
        self.read_set = read_set | self.read_set

    def advance(self) -> set[ReadKey]:
        """Plays what it can, and returns the keys to `learn` next: none once the wave is whole."""
        missing: set[ReadKey] = set()
        jobs, self._waiting = self._waiting, []
        now, used = self.clock.now_ms(), self.clock.thread_time()
        for job in jobs:
            is_full = self.seconds > RUNNING_SECONDS or self._loaded_bytes > LOADED_BYTES
            if is_full and job is not self._oldest:
                break
            if len(missing) >= KEYS_PER_LOAD:
                self._waiting.append(job)
                continue
            overlay = Overlay(self, now)
            try:
                self.outcomes[job] = job.play(overlay)
            except Missing as wanted:
                missing.update(wanted.keys)
                self._waiting.append(job)
            except (GreenroomError, Outdated, Again) as refusal:
                refusal.__context__ = None  # Its frames would hold this wave in a cycle.
                self.outcomes[job] = refusal.with_traceback(None)
            else:
                self.changes |= overlay.changes
            earlier, used = used, self.clock.thread_time()
            self.seconds += used - earlier
        return missing


class Overlay:
    """One job's view of the wave, and what it has changed so far."""

    __slots__ = ("_wave", "audit", "audited", "changes", "limits", "now")

    def __init__(self, wave: Wave, now: int) -> None:
        self._wave = wave
        self.limits = wave.limits
        self.audit = wave.audit
        self.now = now
        self.changes: WriteSet = {}
        self.audited: list[RecordChange] = []

    def elapsed_ms(self, since: int) -> int:
        """Up to this moment. `now` is from before any module of the wave ran."""
        return max(0, self._wave.clock.now_ms() - since)

    def discard(self) -> None:
        self.changes = {}
        self.audited = []

    def require(self, keys: Iterable[ReadKey]) -> None:
        """For values that are not worth guessing, because a wrong guess would waste a run."""
        known = self._wave.read_set
        if missing := [key for key in keys if key not in known]:
            raise Missing(missing)

    def get(self, key: ReadKey, guess: Any = None) -> Any:
        """The key's current value. If it is not loaded, `guess` stands in until the commit."""
        wave = self._wave
        if key in self.changes:
            return self.changes[key]
        if key in wave.changes:
            return wave.changes[key]
        if key not in wave.read_set:
            wave.read_set[key] = guess
            wave.assumed.add(key)
        return wave.read_set[key]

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

    def rests_on(self, plan: Plan) -> None:
        if plan not in self._wave.plans:
            if any(self.get(name, guess=stamp) != stamp for name, stamp in plan.stamps.items()):
                raise Outdated
            self._wave.plans.add(plan)

    def run(self, module: ModuleRef, stdin: bytes, budget: Budget) -> Run:
        program = self._wave.programs[module]
        if isinstance(program, CallFailed):
            raise CallFailed(program.code, program.text)
        if self._wave.deadline is None:
            return program.run(stdin, budget)
        allowance = self._wave.deadline - self._wave.clock.monotonic()
        if allowance <= 0:
            raise Overtime
        run = program.run(stdin, replace(budget, seconds=min(allowance, budget.seconds)))
        if run.failure and run.failure.code == "timeout" and allowance < budget.seconds:
            raise Overtime
        return run
