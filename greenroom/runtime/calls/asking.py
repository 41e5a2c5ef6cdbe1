"""A call of a version with `approval`. Where it needs one, it writes a request and nothing else."""

from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.calls.call import Call, request_identity
from greenroom.runtime.calls.invocation import Output
from greenroom.runtime.documents import as_text
from greenroom.runtime.effects.approvals import Asker, Binding, StoredApproval, call_fingerprint
from greenroom.runtime.engine.wave import Overlay
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.approval_answers import answer_of
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import CallRequest, ToolCall


def new_call(context: CallContext, plan: Plan, arguments: bytes, request: CallRequest) -> Call:
    (version,) = plan.functions.values()
    kind = AskingCall if version and version.approval else Call
    return kind(context, plan, arguments, request)


class GuardedCall(Call):
    """What asking and approving share."""

    uses_approvals = True

    def __init__(
        self,
        context: CallContext,
        plan: Plan,
        arguments: bytes,
        request: CallRequest,
        id: str | None = None,
    ) -> None:
        super().__init__(context, plan, arguments, request, id)
        (version,) = plan.functions.values()
        assert version and version.approval
        self._rule = version.approval

    def _shown(self, overlay: Overlay, output: Output) -> str:
        return self._rule.shown(self.invocation.document, output.result, overlay.limits)


class AskingCall(GuardedCall):
    def __init__(
        self, context: CallContext, plan: Plan, arguments: bytes, request: CallRequest
    ) -> None:
        super().__init__(context, plan, arguments, request)
        self._approval_id = new_id("apr")
        self._fingerprint = ""  # Worked out in its wave, off the loop.
        self._asked: StoredApproval | None = None  # In its latest play.

    def _attempt(self, overlay: Overlay) -> ToolCall:
        if self.dry_run:
            return super()._attempt(overlay)
        requests, self._asked = Requests(self, overlay), None
        self._fingerprint = self._fingerprint or self._identify()
        # A caller who chose a new idempotency key means a new call, however like an earlier one.
        request = None if self.context.has_chosen_key else requests.waiting(self._fingerprint)
        if request:
            answer = answer_of(Binding.to(request), request)
            self._account(overlay, answer, 0, "already_pending")
        else:
            answer = super()._attempt(overlay)  # A failure, if it asks: its writes are discarded.
            if (request := self._asked) is None:
                return answer
            requests.add(request)
        if self.context.answer_key:  # It can end no later, and the answer then replaces this.
            identity = request_identity(self._request, self.invocation.arguments)
            bound = as_text(Binding.to(request))
            self._keep_answer(overlay, identity, bound, since=request.expires_at)
        return replace(answer, approval_id=request.id)

    def _admit(self, overlay: Overlay, output: Output) -> None:
        if not self._rule.applies(self.invocation.document, output.result, output.operations):
            return
        shown, function = self._shown(overlay, output), self.function
        if self.dry_run:
            text = "This call would need a person's approval. A dry run asks for none."
            raise CallFailed("approval_required", text)
        if function.version != function.live_version:
            text = "This call needs a person's approval, and only the live version can ask for one."
            raise CallFailed("approval_cancelled", f"{text} Nothing was written.")
        caller = self.context.caller
        Requests(self, overlay).require_room(caller.person)
        request = self._asked = StoredApproval(
            id=self._approval_id,
            function=function.name,
            function_id=function.id,
            version=function.version,
            datastore=function.writes[0],
            call_id=self.id,
            asker=Asker.of(caller),
            person=caller.person,
            fingerprint=self._fingerprint,
            arguments=self.invocation.arguments.decode(),
            shown=shown,
            operations=as_text(output.operations),
            created_at=overlay.now,
            expires_at=overlay.now + self._rule.lifetime_ms,
            seed=self.invocation.seed,
        )
        raise CallFailed("approval_required", answer_of(Binding.to(request), request).text)

    def _identify(self) -> str:
        caller, function = self.context.caller, self.function
        return call_fingerprint(caller, function.id, function.version, self.invocation.arguments)
