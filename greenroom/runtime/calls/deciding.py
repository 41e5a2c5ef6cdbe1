"""The jobs that end a request for approval.

Each reads the request, at the revision that its sender found. So of two decisions, or of a decision
and a cancellation, the later one loses its check, is executed again, and is refused.
"""

from typing import NamedTuple

from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests, with_approvals
from greenroom.runtime.calls.call import Applied, Call
from greenroom.runtime.documents import as_text, canonical
from greenroom.runtime.effects.approvals import StoredApproval, require_as_shown
from greenroom.runtime.engine.job import A, Footprint, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall


class _EndingJob(Job[A]):
    is_small = False  # A request can hold a megabyte of arguments.

    def footprint(self) -> Footprint:
        return with_approvals(super().footprint())


class Approved(NamedTuple):
    answer: ToolCall
    request: StoredApproval  # Still pending, and revised, if the call could not be carried out.


class ApproveJob(_EndingJob[Approved]):
    """The first caller's call again. It commits with the approval, or revises the request."""

    def __init__(
        self, owner: CallContext, plan: Plan, request: StoredApproval, reason: str | None
    ) -> None:
        """`request` is at the revision that the owner saw."""
        asker = request.asker.beside(owner.caller)
        super().__init__(CallContext(asker, None, owner.accepted_at_us), plan)
        arguments, is_trusted = request.arguments.encode(), asker.is_full_admin
        self.call = Call(
            self.context, plan, arguments, id=request.call_id, shows_details=is_trusted
        )
        # A request has none if the version that made it used none.
        self.call.invocation.seed = request.seed or self.call.invocation.seed
        self._owner = owner
        self._agreed = request
        self._reason = reason

    def execute(self, tx: Transaction) -> Approved | NotYet:
        call, requests = self.call, Requests(tx, by=self._owner)
        call.invocation.used = None
        request = require_as_shown(requests.get(self._agreed.id), self._agreed.revision, tx.now)
        if isinstance(result := call.attempt(tx), NotYet):
            return result
        changes: dict[str, str | None] = {"seed": call.invocation.seed}
        if isinstance(result, Applied):
            shown = self._shown(tx, result)
            if isinstance(shown, CallFailed):
                result = shown
            elif not is_as_agreed(shown, request):
                changes |= {"shown": shown, "operations": as_text(result.output.operations)}
                why = "it no longer gives what was shown"
                result = CallFailed("approval_required", f"The call was approved, but {why}.", why)
        answer = replace(call.record(tx, result), approval_id=request.id)
        if answer.error_code is None:
            return Approved(answer, requests.end(request, "approved", self._reason, answer))
        failure = None if "shown" in changes else f"{answer.error_code}: {answer.text}"
        return Approved(answer, requests.revise(request, reason=failure, **changes))

    def _shown(self, tx: Transaction, applied: Applied) -> str | CallFailed:
        rule = self.call.version.approval
        assert rule
        try:
            return rule.shown(self.call.invocation.document, applied.output.result, tx.limits)
        except CallFailed as failure:
            return failure.fresh()


def is_as_agreed(shown: str, request: StoredApproval) -> bool:
    return canonical(shown) == canonical(request.shown)  # As values, true would equal 1.


class RejectJob(_EndingJob[StoredApproval]):
    def __init__(
        self, owner: CallContext, plan: Plan, request: StoredApproval, reason: str | None
    ) -> None:
        """`request` is at the revision that the owner saw."""
        super().__init__(owner, plan)
        self._refused = request
        self._reason = reason

    def execute(self, tx: Transaction) -> StoredApproval:
        requests = Requests(tx)
        request = require_as_shown(requests.get(self._refused.id), self._refused.revision, tx.now)
        return requests.end(request, "rejected", self._reason)


class LapseJob(_EndingJob[StoredApproval | None]):
    """Ends a request that has expired or been cancelled, unless another server has done so."""

    def __init__(self, context: CallContext, plan: Plan, id: str) -> None:
        super().__init__(context, plan)
        self._id = id

    def execute(self, tx: Transaction) -> StoredApproval | None:
        requests = Requests(tx)
        request = requests.get(self._id)
        if request and request.is_overdue(tx.now):
            return requests.end_overdue(request)
        return request
