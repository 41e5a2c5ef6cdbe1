"""Writes that come straight from a caller, and the write functions that stand in their way."""

from collections.abc import Sequence
from functools import partial

from msgspec import convert

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.policy import UNRESTRICTED
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.invocation import Invocation
from greenroom.runtime.documents import JsonObject, as_text, canonical, decode, encode
from greenroom.runtime.engine.job import A, Job
from greenroom.runtime.engine.keys import ReadKey
from greenroom.runtime.engine.wave import Overlay
from greenroom.runtime.errors import (
    CallFailed,
    ErrorCode,
    GreenroomError,
    Problem,
    invalid,
    not_found,
)
from greenroom.runtime.ids import new_id
from greenroom.runtime.operations.table import Reason, Refused, TooMuchWork, Writer
from greenroom.runtime.records import SHARED, CounterKey, Record, RecordKey, StoredRecord
from greenroom.runtime.transactions.datastores import BatchResult, Operation, OperationResult
from greenroom.runtime.transactions.plans import DatastorePlan, Plan
from greenroom.runtime.transactions.worlds import new_seed

_BATCH_ERRORS: dict[Reason, ErrorCode] = {
    "denied": "denied_by_policy",
    "condition": "conflict",
    "invalid": "validation_error",
}
_RECORD_ERRORS: dict[Reason, ErrorCode] = _BATCH_ERRORS | {"condition": "precondition_failed"}


class _DirectWrite(Job[A]):
    def __init__(self, context: CallContext, plan: Plan, operations: Sequence[Operation]) -> None:
        super().__init__(context, plan)
        self._operations = operations
        self._guard_runs: dict[int, Invocation] = {}
        self._guard_ms: dict[int, int] = {}  # How long the last run for each operation took.
        self._datastores: dict[str, DatastorePlan] = {
            name: found
            for name in plan.written
            if (found := plan.datastores[name]) and found.datastore.visible_to(context.caller)
        }

    def _write(self, overlay: Overlay) -> list[OperationResult]:
        caller = self.context.caller
        targets: list[ReadKey] = []
        for index, operation in enumerate(self._operations):
            datastore = operation["datastore"]
            if operation["op"] == "counter":
                if caller.person:
                    raise Refused("denied", index, Problem("a person may not advance a counter."))
                targets.append(CounterKey(datastore, operation["counter"]))
            elif operation["op"] in ("put", "delete") and (key := operation.get("key")):
                targets += (RecordKey(datastore, o, key) for o in {SHARED, caller.person or SHARED})
        overlay.require(targets)
        visibility = Visibility(caller.policy, caller.person)
        writer = Writer(
            self, overlay, visibility, self._datastores, guard=partial(self._guard, overlay)
        )
        results = writer.apply(self._operations)
        self._audit(overlay, None, {})
        return results

    def _may_see_details(self, refusal: Refused) -> bool:
        """Without a write function, the data that was refused is the caller's own."""
        datastore = self._datastores[self._operations[refusal.operation]["datastore"]].datastore
        return datastore.write_function is None or self.context.caller.is_full_admin

    def _guard(
        self,
        overlay: Overlay,
        index: int,
        place: RecordKey,
        data: JsonObject | None,
        previous: StoredRecord | None,
    ) -> JsonObject | None:
        name = self._datastores[place.datastore].datastore.write_function
        if name is None:
            return data

        def refusal(problem: str, public: str | None = None) -> Refused:
            guard = f"the write function {name!r}"
            text, public = f"{guard} {problem}", f"{guard} {public or problem}"
            return Refused("invalid", index, Problem(text, f"{guard} refused it", public=public))

        guard = self.plan.functions[name]
        if guard is None or not guard.function.enabled:
            raise refusal("is disabled.")
        before = previous and decode(previous.data)
        arguments = canonical(encode({"key": place.key, "data": data, "previous": before}))
        invocation = self._guard_runs.get(index)
        if invocation is None or invocation.arguments != arguments:
            invocation = self._guard_runs[index] = Invocation(
                guard, arguments, self.context, new_id("call")
            )
            invocation.seed = new_seed(guard.function, is_write_function=True)
        # Without the caller's policy: a guard that could be blinded would fail open.
        person = self.context.caller.person if guard.function.runs_as == "caller" else None
        visibility = Visibility(UNRESTRICTED, person, self.plan.missing, guards_write=True)
        runs, began = invocation.runs, overlay.elapsed_ms(overlay.now)
        try:
            output = invocation.output(overlay, visibility)
        except CallFailed as failure:
            # Its arguments hold the stored record, which the caller may not be allowed to read.
            quotes_record = previous and failure.code == "invalid_arguments"
            public = f"{failure.reason}." if quotes_record else failure.text
            failed = f"failed ({failure.code}):"
            raise refusal(f"{failed} {failure.details}", f"{failed} {public}") from None
        if invocation.runs > runs:
            self._guard_ms[index] = overlay.elapsed_ms(overlay.now) - began
        run = invocation.last
        assert run
        size = len(run.stdin) + len(output.text)
        overlay.work.add_run(run.fuel_used, self._guard_ms[index], size)
        # `"data": null` lets a delete pass. For a put it is a failed lookup, and must not.
        empty = ("refuse", "data") if data is None else ("refuse",)
        match {key: v for key, v in output.result.items() if v is not None or key not in empty}:
            case {"refuse": str(reason)}:
                raise refusal(f"said: {reason}")
            case _ if output.operations:
                raise refusal("returned operations, which a write function may not.")
            case {"data": dict(replacement), **rest} if data is not None and not rest:
                return replacement
            case {**rest} if not rest:
                return data
        raise refusal('must answer {}, {"refuse": "reason"} or, for a put, {"data": {...}}.')


class Batch(_DirectWrite[BatchResult]):
    def _play(self, overlay: Overlay) -> BatchResult:
        if self.context.answer_key is None:
            return BatchResult(self._results(overlay))
        request = b"batch " + canonical(encode(self._operations))
        if earlier := self._earlier_answer(overlay, request):
            return BatchResult(convert(decode(earlier), list[OperationResult]), True)
        results = self._results(overlay)
        self._keep_answer(overlay, request, as_text(results))
        return BatchResult(results, False)

    def _results(self, overlay: Overlay) -> list[OperationResult]:
        for index, operation in enumerate(self._operations):
            if (name := operation["datastore"]) not in self._datastores:
                raise invalid(f"operations[{index}]", f"There is no datastore {name!r}.")
        try:
            return self._write(overlay)
        except TooMuchWork as refusal:
            raise invalid("operations", refusal.explained(in_detail=False)) from None
        except Refused as refusal:
            field = f"operations[{refusal.operation}]"
            message = refusal.explained(in_detail=self._may_see_details(refusal))
            raise GreenroomError(_BATCH_ERRORS[refusal.reason], message, field=field) from None


class RecordWrite(_DirectWrite[Record | None]):
    """A put or a delete of one record. Its answer is the record that a put has stored."""

    def _play(self, overlay: Overlay) -> Record | None:
        if not self._datastores:
            raise not_found("datastore")
        try:
            (result,) = self._write(overlay)
        except Refused as refusal:
            is_data = refusal.reason == "invalid" and self._operations[0]["op"] == "put"
            problem = refusal.problem if self._may_see_details(refusal) else refusal.problem.public
            raise GreenroomError(
                _RECORD_ERRORS[refusal.reason],
                f"The write was refused: {problem}",
                field="data" if is_data else None,
            ) from None
        if result.deleted is False:
            raise not_found("record")
        assert result.key is not None
        place = RecordKey(result.datastore, self.context.caller.person or SHARED, result.key)
        stored: StoredRecord | None = overlay.get(place)
        return stored.as_record(result.key) if stored else None
