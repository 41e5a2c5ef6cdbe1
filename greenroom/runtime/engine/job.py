"""What the engine needs of a job."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Generic, NamedTuple, TypeVar

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Programs, Transaction
from greenroom.runtime.keys import Key, RevisionKey
from greenroom.runtime.transactions.plans import Plan

A = TypeVar("A")


class Footprint(NamedTuple):
    """The keys that a commit, or a job at most, reads and writes. Locks follow from this alone."""

    reads: Collection[Key]
    writes: Collection[Key]

    @staticmethod
    def of_all(parts: Iterable["Footprint"]) -> "Footprint":
        reads: set[Key] = set()
        writes: set[Key] = set()
        for part in parts:
            reads.update(part.reads)
            writes.update(part.writes)
        return Footprint(reads, writes)


class Job(ABC, Generic[A]):
    is_small = True  # Whether what it brings along is little enough to handle on the event loop.

    def __init__(self, context: CallContext, plan: Plan) -> None:
        self.context = context
        self.plan = plan
        self.programs: Programs = {}  # Loaded before it joins a wave, which then waits for none.
        self.setbacks: tuple[NotYet, ...] = ()  # Why earlier waves have left it in the mailbox.

    @property
    def has_overrun(self) -> bool:
        """Whether it has needed more time than a wave has under locks."""
        return NotYet.OVERTIME in self.setbacks

    @abstractmethod
    def execute(self, tx: Transaction) -> A | NotYet:
        """It may be executed any number of times, and must have no effect outside `tx`.

        A `GreenroomError` that it raises is its answer, and its writes are dropped.
        """

    def footprint(self) -> Footprint:
        """What it expects to read and write, for a wave that takes its locks before it executes.
        A datastore's revision stands for all of its rows."""
        erasure, habits = self.context.erasure_key, self.plan.habits
        reads = [
            *self.plan.versions,
            *map(RevisionKey, habits.used),
            *([erasure] if erasure else ()),
        ]
        return Footprint(reads, [RevisionKey(name) for name in habits.written])
