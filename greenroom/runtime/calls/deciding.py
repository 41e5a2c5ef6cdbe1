"""The jobs that end a request for approval.

Each has the request in its read set, at the revision that it found. So of two decisions, or of a
decision and a cancellation, the later one loses its check, is played again, and is refused.
"""

from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.calls.asking import GuardedCall
from greenroom.runtime.calls.invocation import Output
from greenroom.runtime.documents import as_text, canonical
from greenroom.runtime.effects.approvals import StoredApproval, require_as_shown
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.wave import Overlay
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall


class ApprovedCall(GuardedCall):
    """The first caller's call again. It commits with the approval, or revises the request."""

    def __init__(
        self, owner: CallContext, plan: Plan, request: StoredApproval, reason: str | None
    ) -> None:
        """`request` is at the revision that the owner saw."""
        context = CallContext(request.asker.beside(owner.caller), None, owner.accepted_at_us)
        tool = TOOL_PREFIX + request.function
        super().__init__(context, plan, request.arguments.encode(), {"name": tool}, request.call_id)
        self.decided = self._agreed = request  # The first is as its latest play left it.
        # A request has none if the version that made it used none.
        self.invocation.seed = request.seed or self.invocation.seed
        self._owner = owner
        self._reason = reason
        self._differences: dict[str, str] = {}

    def _attempt(self, overlay: Overlay) -> ToolCall:
        requests, self._differences = Requests(self, overlay, self._owner), {}
        found = requests.get(self._agreed.id)
        request = require_as_shown(found, self._agreed.revision, overlay.now)
        answer = replace(super()._attempt(overlay), approval_id=request.id)
        if answer.error_code is None:
            self.decided = requests.end(request, "approved", self._reason, answer)
        else:
            failure = None if self._differences else f"{answer.error_code}: {answer.text}"
            self.decided = requests.revise(
                request, reason=failure, seed=self.invocation.seed, **self._differences
            )
        return answer

    def _admit(self, overlay: Overlay, output: Output) -> None:
        shown = self._shown(overlay, output)
        if canonical(shown) != canonical(self._agreed.shown):  # As values, true would equal 1.
            self._differences = {"shown": shown, "operations": as_text(output.operations)}
            reason = "it no longer gives what was shown"
            raise CallFailed("approval_required", f"The call was approved, but {reason}.", reason)


class Rejection(Job[StoredApproval]):
    uses_approvals = True

    def __init__(
        self, owner: CallContext, plan: Plan, request: StoredApproval, reason: str | None
    ) -> None:
        """`request` is at the revision that the owner saw."""
        super().__init__(owner, plan)
        self._refused = request
        self._reason = reason

    def _play(self, overlay: Overlay) -> StoredApproval:
        requests = Requests(self, overlay)
        found = requests.get(self._refused.id)
        request = require_as_shown(found, self._refused.revision, overlay.now)
        return requests.end(request, "rejected", self._reason)


class Lapse(Job[StoredApproval | None]):
    """Ends a request that has expired or been cancelled, unless another server has done so."""

    uses_approvals = True

    def __init__(self, context: CallContext, plan: Plan, id: str) -> None:
        super().__init__(context, plan)
        self._id = id

    def _play(self, overlay: Overlay) -> StoredApproval | None:
        requests = Requests(self, overlay)
        request = requests.get(self._id)
        if request and request.is_overdue(overlay.now):
            return requests.end_overdue(request)
        return request
