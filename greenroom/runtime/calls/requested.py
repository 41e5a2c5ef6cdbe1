"""A call that a caller has asked for."""

from msgspec import convert
from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests, with_approvals
from greenroom.runtime.calls.asking import Question, new_request, question_of
from greenroom.runtime.calls.call import Applied, Call
from greenroom.runtime.calls.idempotency import earlier_answer, keep_answer
from greenroom.runtime.documents import as_text, decode
from greenroom.runtime.effects.approvals import Binding, StoredApproval, call_fingerprint
from greenroom.runtime.engine.job import Footprint, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.transactions.approval_answers import answer_of, binding_in
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import (
    CallRequest,
    ToolCall,
    TransactionCall,
    arguments_of,
)


def request_identity(request: CallRequest) -> bytes:
    """What must be the same for a call to count as a repeat."""
    return f"{request['name']} {request.get('version')} ".encode() + arguments_of(request).rounded


def replayed(stored_answer: str) -> ToolCall:
    nests_result, first = decode(stored_answer)
    kind = TransactionCall if nests_result else ToolCall
    return convert(first | {"idempotent_replay": True}, kind)


class CallJob(Job[ToolCall]):
    def __init__(
        self, context: CallContext, plan: Plan, arguments: bytes, request: CallRequest
    ) -> None:
        """`arguments` is the request's, as canonical JSON."""
        super().__init__(context, plan)
        dry_run, self.debug = request.get("dry_run", False), request.get("debug", False)
        # A full admin sees a failure's details, unless it passes on the call of a model.
        is_trusted = self.debug or (context.caller.is_full_admin and not request.get("listed_only"))
        self.call = Call(context, plan, arguments, dry_run=dry_run, shows_details=is_trusted)
        self.is_small = len(arguments) < LOOP_BYTES // 8
        is_keyed = context.answer_key is not None and not dry_run
        self._identity = request_identity(request) if is_keyed else None

    def footprint(self) -> Footprint:
        """An app's function seldom asks, so a wave locks for that only once one has."""
        usual = super().footprint()
        return with_approvals(usual) if self.call.version.approval else usual

    def execute(self, tx: Transaction) -> ToolCall | NotYet:
        invocation = self.call.invocation
        invocation.used = None
        answer = self._answer(tx)
        if self.debug and isinstance(answer, ToolCall):  # Added last, so that nothing stores it.
            return replace(answer, debug=invocation.debug(tx.limits))
        return answer

    def _answer(self, tx: Transaction) -> ToolCall | NotYet:
        call, rule = self.call, self.call.version.approval

        # A repeat gets the first answer.
        if self._identity and (earlier := earlier_answer(tx, self._identity)):
            return self._repeated(tx, earlier)

        # So does a call that equals one which waits for approval. Any of an app's mutations might,
        # so those look for one only after their run has asked.
        if rule and (request := self._equal_request(tx)):
            return self._joined(tx, request)
        if tx.missing:
            return NotYet.NEEDS_ROWS

        # Run the function, and apply its operations.
        if isinstance(result := call.attempt(tx), NotYet):
            return result

        # If it needs approval, its writes are dropped, and a request is written in their place.
        if isinstance(result, Applied) and (rule or result.output.approval):
            question = question_of(call, result.output, tx.limits)
            if isinstance(question, Question):
                return self._ask(tx, question)
            result = question or result

        answer = call.record(tx, result)
        if self._identity and answer.error_code is None:
            keep_answer(tx, self._identity, as_text([call.function.nests_result, answer]))
        return answer

    def _repeated(self, tx: Transaction, earlier: str) -> ToolCall:
        if binding := binding_in(earlier):
            answer = replace(Requests(tx).answer_under(binding), idempotent_replay=True)
        else:
            answer = replayed(earlier)
        self.call.audit(tx, replace(answer, fuel_used=0, runs=0), {"idempotent_replay": True})
        return answer

    def _equal_request(self, tx: Transaction) -> StoredApproval | None:
        """A caller who chose a new idempotency key means a new call, even if it looks the same.
        So does an anonymous one, who may be somebody else at the same address."""
        if self.call.dry_run or self.context.has_chosen_key or self.context.caller.is_anonymous:
            return None
        return Requests(tx).waiting(self._fingerprint())

    def _ask(self, tx: Transaction, question: Question) -> ToolCall | NotYet:
        call = self.call
        if call.function.app and (equal := self._equal_request(tx)):
            tx.discard()
            return self._joined(tx, equal)
        if isinstance(request := new_request(tx, call, question, self._fingerprint()), NotYet):
            return request
        answer = call.record(tx, request)
        if isinstance(request, StoredApproval):
            self._bind_key(tx, request)
        return answer

    def _joined(self, tx: Transaction, request: StoredApproval) -> ToolCall:
        answer, invocation = answer_of(Binding.to(request), request), self.call.invocation
        if run := invocation.used:
            answer = replace(answer, fuel_used=run.fuel_used, runs=invocation.runs)
        self.call.audit(tx, answer, {"already_pending": True})
        self._bind_key(tx, request)
        return answer

    def _bind_key(self, tx: Transaction, request: StoredApproval) -> None:
        """The idempotency key stands for the request, until the request's answer replaces that."""
        if self._identity:
            keep_answer(tx, self._identity, as_text(Binding.to(request)), since=request.expires_at)

    def _fingerprint(self) -> str:
        function, arguments = self.call.function, self.call.invocation.arguments
        return call_fingerprint(self.context.caller, function.id, function.version, arguments)
