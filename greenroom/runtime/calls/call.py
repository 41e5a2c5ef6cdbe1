"""One call of a function."""

from msgspec import convert
from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.calls.invocation import Invocation, Output
from greenroom.runtime.calls.recording import debug_of, journal_row
from greenroom.runtime.documents import JsonObject, as_text, decode
from greenroom.runtime.engine.history import Author
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.wave import Again, Overlay
from greenroom.runtime.errors import CallFailed, FailureCode
from greenroom.runtime.ids import new_id
from greenroom.runtime.operations.events import Emitter
from greenroom.runtime.operations.schedules import Scheduler
from greenroom.runtime.operations.table import Reason, Refused, Writer
from greenroom.runtime.transactions.approval_answers import binding_in
from greenroom.runtime.transactions.plans import DatastorePlan, Plan
from greenroom.runtime.transactions.tools import CallRequest, ToolCall, TransactionCall

CONDITION_RETRIES = 3

_FAILURES: dict[Reason, FailureCode] = {
    "denied": "denied_by_policy",
    "condition": "conflict",
    "invalid": "executor_failed",
}


def request_identity(request: CallRequest, arguments: bytes) -> bytes:
    """What must be the same for a call to count as a repeat."""
    return f"{request['name']} {request.get('version')} ".encode() + arguments


def replayed(stored_answer: str) -> ToolCall:
    nests_result, first = decode(stored_answer)
    kind = TransactionCall if nests_result else ToolCall
    return convert(first | {"idempotent_replay": True}, kind)


class Call(Job[ToolCall]):
    def __init__(
        self,
        context: CallContext,
        plan: Plan,
        arguments: bytes,
        request: CallRequest,
        id: str | None = None,
    ) -> None:
        """`arguments` is the request's, as canonical JSON."""
        super().__init__(context, plan)
        (version,) = plan.functions.values()
        assert version
        self.id = id or new_id("call")
        self.function = version.function
        self.invocation = Invocation(version, arguments, context, self.id)
        self._request = request
        self.dry_run = request.get("dry_run", False)
        self.debug = request.get("debug", False)
        # The person behind it. A timer's run is for nobody, but keeps who caused its schedule.
        self.caused_by = context.caller.person
        self.is_unlinked = False  # That person has been erased, so nothing may be kept of the run.
        self.chain = 0  # For a timer's run: see `StoredSchedule.chain`.
        self._retries = 0
        self._writable: dict[str, DatastorePlan] | None = None
        person = context.caller.person if self.function.runs_as == "caller" else None
        self._visibility = Visibility(context.caller.policy, person, plan.missing)

    def author(self) -> Author:
        return Author(self.context.caller.key_id, self.id)

    def prepare_retry(self, reason: Again) -> None:
        super().prepare_retry(reason)
        if Refused in reason.args:
            self._retries += 1
            self.invocation.last = None

    def _play(self, overlay: Overlay) -> ToolCall:
        self.invocation.used = None
        answer = self._answer(overlay)
        if self.debug:  # Added last, so that nothing stores it.
            return replace(answer, debug=debug_of(self.invocation.used, overlay.limits))
        return answer

    def _answer(self, overlay: Overlay) -> ToolCall:
        if self.dry_run or self.context.answer_key is None:
            return self._attempt(overlay)
        request = request_identity(self._request, self.invocation.arguments)
        if earlier := self._earlier_answer(overlay, request):
            if binding := binding_in(earlier):
                answer = Requests(self, overlay).answer_under(binding)
                answer = replace(answer, idempotent_replay=True)
            else:
                answer = replayed(earlier)
            self._account(overlay, replace(answer, fuel_used=0, runs=0), 0, "idempotent_replay")
            return answer
        answer = self._attempt(overlay)
        if answer.error_code is None:
            self._keep_answer(overlay, request, as_text([self.function.nests_result, answer]))
        return answer

    def _attempt(self, overlay: Overlay) -> ToolCall:
        error_code = reason = details = None
        try:
            text, operations = self._transact(overlay)
        except CallFailed as failure:
            error_code, reason, details = failure.code, failure.reason, failure.details
            text, operations = details if self._may_see_details() else failure.text, 0
        if error_code or self.dry_run:
            overlay.discard()
        runs, last = self.invocation.runs, self.invocation.last
        answer = (TransactionCall if self.function.nests_result else ToolCall)(
            id=self.id,
            name=self.function.tool_name,
            version=self.function.version,
            status="failed" if error_code else "succeeded",
            text=text,
            error_code=error_code,
            fuel_used=last.fuel_used if last else 0,
            runs=runs,
            cached=runs == 0 and error_code is None,
            duration_ms=overlay.elapsed_ms(self.context.accepted_at),
        )
        remark = "dry_run" if self.dry_run else "cached" if answer.cached else None
        self._account(overlay, answer, operations, remark, reason)
        if self.function.journal_days and not (self.dry_run or self.is_unlinked):
            kept = replace(answer, text=details) if details else answer
            overlay.journal.keep(
                journal_row(self.context, self.function.id, self.caused_by, self.invocation, kept)
            )
        return answer

    def _may_see_details(self) -> bool:
        """A full admin may, unless it passes on the call of a model, which will read the answer."""
        is_for_a_model = self._request.get("listed_only")
        return self.debug or (self.context.caller.is_full_admin and not is_for_a_model)

    def _transact(self, overlay: Overlay) -> tuple[str, int]:
        """The answer's text and the number of operations applied."""
        if self._writable is None:
            self._writable = {name: self._datastore(name) for name in self.function.writes}
        output = self.invocation.output(overlay, self._visibility)
        if not self.function.nests_result:
            return output.text, 0
        is_shown = self.function.show_operations
        writer = Writer(
            self,
            overlay,
            self._visibility,
            self._writable,
            hidden=self.invocation.hidden,
            shows_keys=is_shown,
            emitter=Emitter(self.function.name, self.id),
            scheduler=Scheduler(
                self.function,
                self.plan.targets,
                self.context.accepted_at,
                self.caused_by,
                self.is_unlinked,
                self.chain,
            ),
        )
        try:
            results = writer.apply(output.operations)
        except Refused as refusal:
            if refusal.reason == "condition" and self._retries < CONDITION_RETRIES:
                raise Again(Refused) from None
            text = f"{refusal.explained(in_detail=False)} Nothing was written."
            details = f"{refusal.explained(in_detail=True)} Nothing was written."
            reason = f"operations[{refusal.operation}]: {refusal.problem.rule}"
            raise CallFailed(_FAILURES[refusal.reason], text, reason, details=details) from None
        self._admit(overlay, output)
        shown = {"operations": results} if is_shown else {}
        return as_text({"result": output.result, **shown}), len(results)

    def _admit(self, overlay: Overlay, output: Output) -> None:
        """May still fail a call whose operations have all been applied."""
        assert not self.function.approval  # `new_call` gives such a version another class.

    def _datastore(self, name: str) -> DatastorePlan:
        datastore = self.plan.datastores[name]
        if datastore is None or not self._visibility.policy.allows("read", "datastore", name):
            raise CallFailed(
                "executor_failed",
                f"The function writes to the datastore {name!r}, which does not exist.",
                f"it writes to {name!r}, which does not exist or is hidden from the key",
            )
        return datastore

    def _occasion(self) -> JsonObject:
        """What the audit entry says of a call that no request made."""
        return {}

    def _account(
        self,
        overlay: Overlay,
        answer: ToolCall,
        operations: int,
        remark: str | None,
        reason: str | None = None,
    ) -> None:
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
            "operations": operations,
            **self._occasion(),
        }
        if answer.error_code:  # A repeat of a call that waits for approval has only its code.
            detail["reason"] = reason or answer.error_code.replace("_", " ")
        if remark:
            detail[remark] = True
        self._audit(overlay, "function.called", detail)
        overlay.audit.count(caller, "tool_invocation", answer.name)
