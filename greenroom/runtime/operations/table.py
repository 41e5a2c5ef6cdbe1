"""Applying operations to an overlay: the one path of every write, direct or a function's."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal

from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.documents import JsonObject, encode
from greenroom.runtime.effects.events import Emit, EventKey
from greenroom.runtime.effects.schedules import SetSchedule, Unschedule
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.keys import ReadKey
from greenroom.runtime.engine.wave import Missing, Overlay
from greenroom.runtime.errors import Problem
from greenroom.runtime.fields import key_problem
from greenroom.runtime.operations.events import Emitter
from greenroom.runtime.operations.schedules import Scheduler
from greenroom.runtime.queries.scans import SearchKey
from greenroom.runtime.records import SHARED, CounterKey, Record, RecordKey, StoredRecord
from greenroom.runtime.transactions.datastores import Count, Delete, Operation, OperationResult, Put
from greenroom.runtime.transactions.plans import DatastorePlan

Reason = Literal["denied", "condition", "invalid"]

# Given an operation's index, its place, its data and the record there, returns the data to store.
Guard = Callable[[int, RecordKey, JsonObject | None, StoredRecord | None], JsonObject | None]


class Refused(Exception):
    def __init__(self, reason: Reason, operation: int, problem: Problem) -> None:
        self.reason = reason
        self.operation = operation
        self.problem = problem

    def explained(self, *, in_detail: bool) -> str:
        problem = self.problem if in_detail else self.problem.public
        return f"operations[{self.operation}] was refused: {problem}"


class TooMuchWork(Refused):
    def __init__(self, operation: int, limit: int) -> None:
        problem = (
            f"the job has done more than {limit} units of work on index entries, queries and "
            "write functions (the limit job_work). Write fewer records at once."
        )
        super().__init__("invalid", operation, Problem(problem))


class Writer:
    def __init__(
        self,
        job: Job[Any],
        overlay: Overlay,
        visibility: Visibility,
        datastores: Mapping[str, DatastorePlan],
        *,
        hidden: Container[tuple[str, str]] = (),
        guard: Guard | None = None,
        shows_keys: bool = True,
        emitter: Emitter | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        """`hidden` holds the keys that the job read as null only because policy hides them."""
        self._job = job
        self._overlay = overlay
        self._visibility = visibility
        self._datastores = datastores
        self._hidden = hidden
        self._guard = guard
        self._shows_keys = shows_keys
        self._emitter = emitter
        self._scheduler = scheduler
        self._last_scheduled: int | None = None
        self._numbers: dict[int, int] = {}
        self._touched: set[RecordKey] = set()

    def apply(self, operations: Sequence[Operation]) -> list[OperationResult]:
        """On `Refused` the overlay holds a part of the work, and must be discarded."""
        results = []
        refusals: list[tuple[Reason, int, Problem]] = []  # Exceptions would make a cycle.
        missing: list[ReadKey | SearchKey] = []
        for index, operation in enumerate(operations):
            if index and self._overlay.work.units > self._overlay.limits.job_work:
                raise TooMuchWork(index, self._overlay.limits.job_work)
            try:
                results.append(self._apply(index, operation))
            except Missing as wanted:  # Go on, so that one read serves every operation.
                missing += wanted.keys
            except Refused as refusal:
                refusals.append((refusal.reason, refusal.operation, refusal.problem))
                if refusal.reason != "condition":  # A later refusal would outrank a condition.
                    break
        if missing:
            raise Missing(missing)
        if refusals:
            last_reason = refusals[-1][0]
            raise Refused(*refusals[0 if last_reason == "condition" else -1])
        if self._last_scheduled is not None:
            assert self._scheduler
            if problem := self._scheduler.excess(self._overlay):
                raise Refused("invalid", self._last_scheduled, Problem(problem))
        return results

    def _apply(self, index: int, operation: Operation) -> OperationResult:
        datastore = operation["datastore"]
        if datastore not in self._datastores:
            rule = "is not among the function's writes"
            problem = Problem(f"the datastore {datastore!r} {rule}.", f"its datastore {rule}")
            raise Refused("invalid", index, problem)
        if operation["op"] == "counter":
            return self._count(index, operation)
        if operation["op"] == "emit":
            return self._emit(index, operation)
        if operation["op"] == "schedule" or operation["op"] == "unschedule":
            return self._schedule(index, operation)
        place = self._place(index, datastore, self._key(index, operation))
        if operation.get("if_match") is not None:
            self._overlay.require([place])
        previous: StoredRecord | None = self._overlay.get(place)
        if unmet := unmet_condition(operation, previous):
            problem = self._about(datastore, place.key, "the record {} " + unmet)
            raise Refused("condition", index, problem)
        data = operation["data"] if operation["op"] == "put" else None
        if self._guard:
            data = self._guard(index, place, data, previous)
        if data is None:
            return self._delete(place, previous)
        return self._put(index, place, data, previous)

    def _require_writable(self, index: int, datastore: str) -> None:
        if not self._visibility.policy.allows("write", "datastore", datastore):
            raise Refused("denied", index, Problem(f"this key may not write to {datastore!r}."))

    def _encoded(self, index: int, data: JsonObject) -> str:
        encoded, limit = encode(data), self._overlay.limits.record_bytes
        if len(encoded) > limit:
            problem = f"the data has {len(encoded)} bytes; the limit record_bytes is {limit}."
            raise Refused("invalid", index, Problem(problem))
        return encoded.decode()

    def _emit(self, index: int, operation: Emit) -> OperationResult:
        assert self._emitter  # A batch has no such operation.
        self._require_writable(index, datastore := operation["datastore"])
        data = self._encoded(index, operation["data"])
        sequence = self._emitter.emit(self._overlay, datastore, operation["type"], data)
        event = self._overlay.changes[EventKey(datastore, sequence)]
        self._overlay.audited.append(("event.emitted", datastore, event.id, sequence))
        is_person = self._job.context.caller.person  # Who is not to learn how busy the shop is.
        return OperationResult("emit", datastore, value=None if is_person else sequence)

    def _schedule(self, index: int, operation: SetSchedule | Unschedule) -> OperationResult:
        assert self._scheduler  # A batch has no such operation.
        datastore, key = operation["datastore"], operation["key"]
        if not self._visibility.policy.allows_record("write", datastore, key):
            raise Refused("denied", index, self._about(datastore, key, "this key may not write {}"))
        if problem := self._scheduler.problem(self._overlay, operation):
            raise Refused("invalid", index, problem)
        if operation["op"] == "unschedule":
            return self._scheduler.remove(self._overlay, operation)
        self._last_scheduled = index
        arguments = self._encoded(index, operation.get("arguments") or {})
        return self._scheduler.set(self._overlay, operation, arguments)

    def _count(self, index: int, operation: Count) -> OperationResult:
        self._require_writable(index, datastore := operation["datastore"])
        counter = CounterKey(datastore, operation["counter"])
        number = (self._overlay.get(counter) or 0) + 1
        self._overlay.changes[counter] = self._numbers[index] = number
        return OperationResult("counter", datastore, value=number)

    def _key(self, index: int, operation: Put | Delete) -> str:
        if operation["op"] == "delete" or not (source := operation.get("key_from")):
            return operation.get("key") or ""
        if source["operation"] not in self._numbers:
            rule = "key_from must name an earlier counter operation."
            raise Refused("invalid", index, Problem(rule))
        key = f"{source.get('prefix', '')}{self._numbers[source['operation']]}"
        if problem := key_problem(key, self._overlay.limits):
            raise Refused("invalid", index, Problem(f"the key made by key_from {problem}."))
        return key

    def _about(self, datastore: str, key: str, words: str) -> Problem:
        """`words` has `{}` where it names the record."""
        rule = words.format(f"{datastore}/…")
        return Problem(f"{words.format(f'{datastore}/{key}') if self._shows_keys else rule}.", rule)

    def _place(self, index: int, datastore: str, key: str) -> RecordKey:
        policy, person = self._visibility.policy, self._visibility.person
        if not policy.allows_record("write", datastore, key) or (datastore, key) in self._hidden:
            raise Refused("denied", index, self._about(datastore, key, "this key may not write {}"))
        if person and self._overlay.get(RecordKey(datastore, SHARED, key)):
            words = "{} is shared, and a call for a person may not change it"
            raise Refused("denied", index, self._about(datastore, key, words))
        place = RecordKey(datastore, person or SHARED, key)
        if place in self._touched:
            words = "an earlier operation also names {}"
            raise Refused("invalid", index, self._about(datastore, key, words))
        self._touched.add(place)
        return place

    def _put(
        self, index: int, place: RecordKey, data: JsonObject, previous: StoredRecord | None
    ) -> OperationResult:
        encoded, now = self._encoded(index, data), self._overlay.now
        schema = self._datastores[place.datastore].schema
        if schema and (violation := schema.violation(data)):
            unfit = f"the data does not fit the schema of {place.datastore!r}"
            raise Refused("invalid", index, violation.in_value(unfit))
        if previous:
            identity, created_at = (previous.id, previous.revision + 1), previous.created_at
        else:
            identity, created_at = (self._job.record_id(index), 1), now
        record = StoredRecord(*identity, encoded, created_at, now)
        self._overlay.change_record(place, previous, record)
        self._overlay.audited.append(("record.put", place.datastore, *identity))
        return OperationResult("put", place.datastore, place.key, record.etag, previous is None)

    def _delete(self, place: RecordKey, previous: StoredRecord | None) -> OperationResult:
        if previous:
            self._overlay.change_record(place, previous, None)
            identity = (previous.id, previous.revision)
            self._overlay.audited.append(("record.deleted", place.datastore, *identity))
        return OperationResult("delete", place.datastore, place.key, deleted=previous is not None)


def unmet_condition(
    conditions: Mapping[str, Any], record: Record | StoredRecord | None
) -> str | None:
    """`if_match` reads as HTTP's If-Match does: an etag, a list of them, or `*`."""
    if conditions.get("if_absent") and record:
        return "already exists"
    if (expected := conditions.get("if_match")) is None:
        return None
    if record is None:
        return "does not exist"
    if expected != "*" and record.etag not in map(str.strip, expected.split(",")):
        return "does not have the expected etag; read it again"
    return None
