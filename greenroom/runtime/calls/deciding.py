"""The jobs that end a request for approval.

Each reads the request, at the revision that its sender found. So of two decisions, or of a decision
and a cancellation, the later one loses its check, is executed again, and is refused.
"""

from typing import NamedTuple

from msgspec.structs import replace

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests, with_approvals
from greenroom.runtime.calls.asking import question_of
from greenroom.runtime.calls.call import Applied, Call
from greenroom.runtime.calls.timers import is_being_erased
from greenroom.runtime.documents import canonical
from greenroom.runtime.effects.approvals import StoredApproval, no_such_approval, require_as_shown
from greenroom.runtime.engine.job import A, Footprint, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.operations.workflows import put_workflow
from greenroom.runtime.operations.writer import Cause
from greenroom.runtime.queries.query import query_of_app
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.runtime.workflows.matching import still_matches
from greenroom.runtime.workflows.state import StoredWorkflow, WorkflowKey
from greenroom.runtime.workflows.steps import Each

_PASSED_OVER = "Its record no longer matches the workflow's query, and has been passed over."


class _EndingJob(Job[A]):
    is_small = False  # A request can hold a megabyte of arguments.

    def footprint(self) -> Footprint:
        return with_approvals(super().footprint())


class Approved(NamedTuple):
    answer: ToolCall | None  # None if the request has been cancelled, and no call was made.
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
        requests.require_decider()
        request = require_as_shown(requests.get(self._agreed.id), self._agreed.revision, tx.now)
        if request.timer and request.timer.place:
            if (timer := requests.remove_timer(request)) is None:
                raise no_such_approval()  # Both are being cleared with their datastore.
            person = None if is_being_erased(tx, timer.person) else timer.person
            is_unlinked = request.is_unlinked or (request.timer.had_person and not person)
            call.cause = Cause(call.function, call.id, person, is_unlinked)
        if request.timer:
            call.cause = replace(call.cause, schedule_id=request.timer.id)
        if request.workflow_id:
            if not tx.fetch([key := WorkflowKey(request.workflow_id)]):
                return NotYet.NEEDS_ROWS
            if not ((workflow := tx.get(key)) and workflow.waits_for(request.id)):
                raise no_such_approval()  # A deploy has cancelled the workflow.
            call.cause = Cause(
                call.function,
                call.id,
                workflow.whose,
                workflow.is_unlinked,
                workflow_id=workflow.id,
            )
            if isinstance(is_wanted := _is_still_wanted(tx, workflow), NotYet):
                return is_wanted
            if not is_wanted:
                put_workflow(tx, workflow.past(workflow.step.current_key, tx.now))
                return Approved(None, requests.end(request, "cancelled", _PASSED_OVER))
        if isinstance(result := call.attempt(tx), NotYet):
            return result
        changes: dict[str, str | None] = {"seed": call.invocation.seed}
        if isinstance(result, Applied):
            # A run that writes nothing needs no approval, whatever a rule would show of it.
            has_writes = bool(result.output.operations)
            question = question_of(call, result.output, tx.limits, ignores_when=has_writes)
            if isinstance(question, CallFailed):
                result = question
            elif question is None:
                if has_writes:
                    result = _not_as_agreed("it no longer asks, and would write what was not shown")
                else:
                    request = replace(request, did_nothing=True)
            elif question.by != request.by or not is_as_agreed(question.shown, request):
                changes |= {
                    "shown": question.shown,
                    "shown_before": request.shown,
                    "by": question.by,
                    "operations": question.operations,
                }
                result = _not_as_agreed("it no longer gives what was shown")
        occasion = {"schedule_id": request.timer.id} if request.timer else {}
        occasion |= {"workflow_id": request.workflow_id} if request.workflow_id else {}
        answer = replace(call.record(tx, result, occasion), approval_id=request.id)
        if answer.error_code is None:
            return Approved(answer, requests.end(request, "approved", self._reason, answer))
        failure = None if "shown" in changes else f"{answer.error_code}: {answer.text}"
        return Approved(answer, requests.revise(request, reason=failure, **changes))


def _is_still_wanted(tx: Transaction, workflow: StoredWorkflow) -> bool | NotYet:
    """The record of an `each` may have changed while its call waited."""
    asked, key = workflow.step.asked, workflow.step.current_key
    if not isinstance(asked, Each):
        return True
    if not (key and (plan := tx.job.plan.datastores.get(asked.datastore))):
        return False
    query = query_of_app(asked.datastore, asked.where).under(plan.datastore.schema)
    return still_matches(tx, query, key)


def _not_as_agreed(why: str) -> CallFailed:
    return CallFailed("approval_required", f"The call was approved, but {why}.", why)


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
        requests.require_decider()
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
