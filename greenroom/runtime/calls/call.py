"""One call of a function, whoever made it: its run, its operations, and what is recorded of it."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import UNSET, Struct
from msgspec.structs import replace

from greenroom.runtime.access.audit import (
    LateEntry,
    RecordChange,
    half_minute_of,
    new_entry,
    new_usage,
)
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.apps.refused_writes import refused_write
from greenroom.runtime.calls.app_invocation import AppInvocation
from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.calls.invocation import Invocation, Output
from greenroom.runtime.calls.starting import Starting
from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.effects.approvals import Binding, StoredApproval
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed, FailureCode
from greenroom.runtime.ids import new_id, secret_id
from greenroom.runtime.operations.table import apply
from greenroom.runtime.operations.writer import Cause, Reason, Refused, Writer
from greenroom.runtime.transactions.approval_answers import answer_of
from greenroom.runtime.transactions.journal import DOCUMENT_BYTES, JournalRow, as_storable
from greenroom.runtime.transactions.plans import DatastorePlan, Plan
from greenroom.runtime.transactions.tools import ToolCall, TransactionCall

CONDITION_RETRIES = 3

_FAILURES: dict[Reason, FailureCode] = {
    "denied": "denied_by_policy",
    "condition": "conflict",
    "invalid": "executor_failed",
}


class Applied(Struct, frozen=True):
    """A run that succeeded, and whose operations are in the transaction."""

    output: Output
    text: str  # For the answer.
    changes: Sequence[RecordChange] = ()


# How a call has ended: with its operations, with a failure, or with a request for approval.
Result = Applied | CallFailed | StoredApproval


class Call:
    """It lasts as long as its job, and remembers its last run from one execution to the next."""

    def __init__(
        self,
        context: CallContext,
        plan: Plan,
        arguments: bytes,
        *,
        id: str | None = None,
        dry_run: bool = False,
        shows_details: bool = False,
    ) -> None:
        """`arguments` is canonical JSON. For `shows_details`, see `CallFailed`."""
        (version,) = plan.functions.values()
        assert version
        self.id = id or new_id("call")
        self.context = context
        self.version = version
        self.function = function = version.function
        self.dry_run = dry_run
        kind = Starting if function.is_workflow else AppInvocation if function.app else Invocation
        self.invocation = kind(version, arguments, context, self.id)
        caller = context.caller
        self.cause = Cause(function, self.id, caller.whose)
        self._plan = plan
        self._shows_details = shows_details
        self._record_ids: dict[int, str] = {}
        self._writable: dict[str, DatastorePlan] | None = None
        if function.app:  # Policy is asked about each datastore when it is used.
            self._writable = plan.existing if function.writes else {}
        person = caller.person if function.runs_as == "caller" else None
        self._visibility = Visibility(caller.policy, person, plan.missing)

    @cached_property
    def approval_id(self) -> str:
        """Of the request that it makes if it needs approval."""
        return secret_id("apr") if self.context.caller.is_anonymous else new_id("apr")

    def attempt(self, tx: Transaction) -> Applied | CallFailed | NotYet:
        """Reads, runs, and applies the operations."""
        try:
            if self._writable is None:
                self._writable = {name: self._datastore(name) for name in self.function.writes}
            output = self.invocation.output(tx, self._visibility)
        except CallFailed as failure:
            return failure.fresh()
        if not isinstance(output, Output):
            return output
        if not self.function.nests_result:
            return Applied(output, output.text)
        if self.function.app and not self._uses_all_written(tx, output):
            return NotYet.OUTDATED
        writer = Writer(
            tx,
            self._visibility,
            self._writable,
            self._record_ids,
            cause=self.cause,
            hidden=self.invocation.hidden,
        )
        try:
            results = apply(writer, output.operations)
        except Refused as refusal:
            if isinstance(self.invocation, AppInvocation):
                if isinstance(trace := self.invocation.trace(tx, refusal.operation), NotYet):
                    return trace
                code, operation = _FAILURES[refusal.reason], output.operations[refusal.operation]
                return refused_write(code, refusal, operation, trace, self._writable)
            if self.function.is_workflow:
                text = f"The workflow was not started: {refusal.problem.public}"
                return CallFailed("quota_exceeded", text, refusal.problem.rule)
            retries = tx.job.setbacks.count(NotYet.UNMET_CONDITION)
            if refusal.reason == "condition" and retries < CONDITION_RETRIES:
                return NotYet.UNMET_CONDITION
            return _refused(refusal)
        if isinstance(results, NotYet):
            return results
        for schedule_id in writer.removed_waiting:
            Requests(tx).cancel_for_timer(schedule_id)
        answer: JsonObject = {"result": output.result}
        if self.function.show_operations:
            answer["operations"] = results
        return Applied(output, as_text(answer), writer.audited)

    def record(
        self, tx: Transaction, result: Result, occasion: JsonObject | None = None
    ) -> ToolCall:
        """Makes the answer, with its audit, usage and journal rows. Unless the call is to take
        effect, all that the transaction has written so far is dropped first.

        `occasion` adds to the audit entry.
        """
        if isinstance(result, StoredApproval):
            waits = CallFailed("approval_required", answer_of(Binding.to(result), result).text)
            answer = self.record(tx, waits, occasion)
            Requests(tx).add(result, self.cause.person)
            return replace(answer, approval_id=result.id)
        function, invocation = self.function, self.invocation
        failure = result if isinstance(result, CallFailed) else None
        if failure or self.dry_run:
            tx.discard()
        text = failure.details if failure and self._shows_details else result.text
        answer = (TransactionCall if function.nests_result else ToolCall)(
            id=self.id,
            name=function.tool_name,
            version=function.version,
            status="failed" if failure else "succeeded",
            text=text,
            error_code=failure.code if failure else None,
            fuel_used=invocation.last.fuel_used if invocation.last else 0,
            runs=invocation.runs,
            cached=invocation.runs == 0 and not (failure or function.is_workflow),
            refusal=failure.refusal or UNSET if failure else UNSET,
            duration_ms=tx.elapsed_ms(self.context.accepted_at),
        )
        detail: JsonObject = {"duration_ms": answer.duration_ms, **(occasion or {})}
        changes: Sequence[RecordChange] = ()
        if isinstance(result, CallFailed):
            detail["reason"] = result.reason
        else:
            detail["operations"] = len(result.output.operations)
            changes = () if self.dry_run else result.changes
        if self.dry_run or answer.cached:
            detail["dry_run" if self.dry_run else "cached"] = True
        self.audit(tx, answer, detail, changes)
        if function.journal_days and not (self.dry_run or self.cause.is_unlinked):
            row = self._journal_row(answer, failure)
            tx.append(row, row.size_bytes)
        return answer

    def audit(
        self,
        tx: Transaction,
        answer: ToolCall,
        more: JsonObject,
        changes: Sequence[RecordChange] = (),
    ) -> None:
        """Every answer is audited, and counted in usage and metrics, also if it needed no run."""
        caller = self.context.caller
        detail = {
            "name": self.function.name,
            "version": answer.version,
            "call_id": answer.id,
            "input_fingerprint": caller.fingerprint(self.invocation.arguments),
            "output_fingerprint": caller.fingerprint(answer.text.encode()),
            "outcome": answer.error_code or "succeeded",
            "fuel_used": answer.fuel_used,
            "runs": answer.runs,
            "operations": 0,
            **more,
        }
        if answer.error_code:  # A repeat of a call that waits for approval has only its code.
            detail.setdefault("reason", answer.error_code.replace("_", " "))
        entry = new_entry(caller, self.context.request_id, "function.called", detail, changes)
        tx.append(entry)
        if not entry.id.startswith(half_minute_of(answer.id)):
            tx.append(LateEntry(caller.workspace_id, answer.id, entry.id))
        tx.append(new_usage(caller, "tool_invocation", answer.name))
        tx.announced.append((self, answer))

    def _uses_all_written(self, tx: Transaction, output: Output) -> bool:
        plan = self._plan
        named = {each.get("datastore") for each in output.operations}
        names = {name for name in plan.written if name in named}
        if not names <= plan.habits.written:
            plan.habits.written |= names
        return all(map(tx.uses, sorted(names)))

    def _datastore(self, name: str) -> DatastorePlan:
        datastore = self._plan.datastores[name]
        if datastore is None or not self._visibility.policy.allows("read", "datastore", name):
            raise CallFailed(
                "executor_failed",
                f"The function writes to the datastore {name!r}, which does not exist.",
                f"it writes to {name!r}, which does not exist or is hidden from the key",
            )
        return datastore

    def _journal_row(self, answer: ToolCall, failure: CallFailed | None) -> JournalRow:
        context, invocation, run = self.context, self.invocation, self.invocation.used
        input = output = None
        if run and max(len(run.stdin), len(run.output_text.encode())) <= DOCUMENT_BYTES:
            input, output = run.stdin.decode(), run.output_text
        text = as_storable(failure.details.encode()) if failure else answer.text
        return JournalRow(
            workspace_id=context.caller.workspace_id,
            id=answer.id,
            function_id=self.function.id,
            version=answer.version,
            at=context.accepted_at,
            status=answer.outcome,
            error_code=answer.refusal.code if answer.refusal else answer.error_code,
            run_error=run.outcome.code if run and isinstance(run.outcome, CallFailed) else None,
            subject=context.caller.person,
            person=self.cause.person,
            key_id=context.caller.key_id,
            request_id=context.request_id,
            duration_ms=answer.duration_ms,
            fuel_used=answer.fuel_used,
            arguments=None if input else invocation.arguments.decode(),
            input=input,
            output=output,
            logs=as_storable(run.logs) if run else "",
            text=None if text == output else text,
            seed=invocation.seed,
        )


def _refused(refusal: Refused) -> CallFailed:
    text = f"{refusal.explained(in_detail=False)} Nothing was written."
    details = f"{refusal.explained(in_detail=True)} Nothing was written."
    reason = f"operations[{refusal.operation}]: {refusal.problem.rule}"
    return CallFailed(_FAILURES[refusal.reason], text, reason, details=details)
