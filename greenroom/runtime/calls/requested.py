"""A call that a caller has asked for."""

from msgspec import convert
from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests, with_approvals
from greenroom.runtime.calls.call import Applied, Call
from greenroom.runtime.calls.idempotency import earlier_answer, keep_answer
from greenroom.runtime.documents import as_text, decode
from greenroom.runtime.effects.approvals import Asker, Binding, StoredApproval, call_fingerprint
from greenroom.runtime.engine.job import Footprint, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.approval_answers import answer_of, binding_in
from greenroom.runtime.transactions.approval_rule import ApprovalRule
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import CallRequest, ToolCall, TransactionCall


def request_identity(request: CallRequest, arguments: bytes) -> bytes:
    """What must be the same for a call to count as a repeat."""
    return f"{request['name']} {request.get('version')} ".encode() + arguments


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
        self._identity = request_identity(request, arguments) if is_keyed else None
        self._approval_id = new_id("apr") if self.call.version.approval else ""

    def footprint(self) -> Footprint:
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

        # So does a call that equals one which waits for approval.
        if rule and (request := self._equal_request(tx)):
            answer = answer_of(Binding.to(request), request)
            call.audit(tx, answer, {"already_pending": True})
            return self._waiting_for(tx, request, answer)
        if tx.missing:
            return NotYet.NEEDS_ROWS

        # Run the function, and apply its operations.
        if isinstance(result := call.attempt(tx), NotYet):
            return result

        # If it needs approval, its writes are dropped, and a request is written in their place.
        if rule and isinstance(result, Applied):
            decision = self._request_if_needed(tx, rule, result)
            if isinstance(decision, StoredApproval):
                text = answer_of(Binding.to(decision), decision).text
                answer = call.record(tx, CallFailed("approval_required", text))
                Requests(tx).add(decision)
                return self._waiting_for(tx, decision, answer)
            result = decision or result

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
        """A caller who chose a new idempotency key means a new call, even if it looks the same."""
        if self.call.dry_run or self.context.has_chosen_key:
            return None
        return Requests(tx).waiting(self._fingerprint())

    def _waiting_for(self, tx: Transaction, request: StoredApproval, answer: ToolCall) -> ToolCall:
        """The idempotency key stands for the request, until the request's answer replaces that."""
        if self._identity:
            keep_answer(tx, self._identity, as_text(Binding.to(request)), since=request.expires_at)
        return replace(answer, approval_id=request.id)

    def _request_if_needed(
        self, tx: Transaction, rule: ApprovalRule, applied: Applied
    ) -> StoredApproval | CallFailed | None:
        """A failure if the call needs approval and cannot ask for it."""
        call, function, output = self.call, self.call.function, applied.output
        if not rule.applies(call.invocation.document, output.result, output.operations):
            return None
        try:
            shown = rule.shown(call.invocation.document, output.result, tx.limits)
        except CallFailed as failure:
            return failure.fresh()
        if call.dry_run:
            text = "This call would need a person's approval. A dry run asks for none."
            return CallFailed("approval_required", text)
        if function.version != function.live_version:
            text = "This call needs a person's approval, and only the live version can ask for one."
            return CallFailed("approval_cancelled", f"{text} Nothing was written.")
        caller = self.context.caller
        return Requests(tx).lack_of_room(caller.person) or StoredApproval(
            id=self._approval_id,
            function=function.name,
            function_id=function.id,
            version=function.version,
            datastore=function.writes[0],
            call_id=call.id,
            asker=Asker.of(caller),
            person=caller.person,
            fingerprint=self._fingerprint(),
            arguments=call.invocation.arguments.decode(),
            shown=shown,
            operations=as_text(output.operations),
            created_at=tx.now,
            expires_at=tx.now + rule.lifetime_ms,
            seed=call.invocation.seed,
        )

    def _fingerprint(self) -> str:
        function, arguments = self.call.function, self.call.invocation.arguments
        return call_fingerprint(self.context.caller, function.id, function.version, arguments)
