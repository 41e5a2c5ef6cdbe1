"""Reading and changing requests for approval in a job's transaction.

After a miss these methods go on as if the row were absent, which is harmless: the wave drops all
that the job then does.
"""

from typing import Any

from msgspec.structs import replace

from greenroom.runtime.access.audit import new_entry
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import ERASED_DATA, CallContext
from greenroom.runtime.access.members import seat_changed
from greenroom.runtime.documents import as_text
from greenroom.runtime.effects.approvals import (
    ApprovalKey,
    Binding,
    NewRequestKey,
    Status,
    StoredApproval,
    timer_fingerprint,
)
from greenroom.runtime.effects.events import DECIDED, REQUESTED, StoredEvent
from greenroom.runtime.effects.schedules import ScheduleState, StoredSchedule
from greenroom.runtime.engine.job import Footprint
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed, Refusal
from greenroom.runtime.ids import new_id
from greenroom.runtime.operations.events import put_event
from greenroom.runtime.operations.workflows import put_workflow
from greenroom.runtime.transactions.approval_answers import answer_of
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.runtime.workflows.state import WorkflowKey

_TIMER_CANCELLED = (
    "approval_cancelled: Its request for approval was cancelled, because its function was "
    "disabled or changed."
)


def with_approvals(footprint: Footprint) -> Footprint:
    """For a job that may make or end a request, which changes how many are pending."""
    return Footprint(footprint.reads, [*footprint.writes, *_counts(None)])


class Requests:
    def __init__(self, tx: Transaction, by: CallContext | None = None) -> None:
        """The audit names `by`, or else the job's own caller."""
        self._tx = tx
        self._plan = tx.job.plan
        self._by = by or tx.job.context

    def get(self, id: str) -> StoredApproval | None:
        request: StoredApproval | None = self._read(ApprovalKey("request", id))
        return request

    def require_decider(self) -> None:
        """Reads the deciding member's seat, so the decision commits only while that stands."""
        seat, email = self._by.caller.seat, self._by.caller.member
        if seat and self._read(ApprovalKey("member", email or "")) != seat.stamp:
            raise seat_changed()

    def waiting(self, fingerprint: str) -> StoredApproval | None:
        """The oldest pending request that a call with this fingerprint has made."""
        id = ""
        while id := self._read(ApprovalKey("pending", fingerprint, after=id)):
            request = self.get(id)  # An earlier job of this wave may have ended it.
            if request and request.status == "pending" and not self._is_overdue(request):
                return request
        return self._added(fingerprint)

    def answer_under(self, binding: Binding) -> ToolCall:
        """A request is ended before it is called expired. Or an approval that another server has
        under way could still commit, after this caller has asked anew."""
        request = self.get(binding.approval_id)
        is_overdue = request and request.status == "pending" and self._is_overdue(request)
        # A job that does not write the request's datastore cannot emit its event. It leaves the
        # ending to the background task, and answers that the request waits.
        can_end = request and is_overdue and request.datastore in self._plan.written
        if request and can_end and self._tx.uses(request.datastore):
            request = self.end_overdue(request)
        return answer_of(binding, request)

    def lack_of_room(self, person: str | None) -> CallFailed | None:
        limits = self._tx.limits
        pending = [self._read(count) or 0 for count in _counts(person)]
        if pending[0] >= (most := limits.pending_approvals):
            full = f"{most} calls wait for one already (the limit pending_approvals)"
        elif person and pending[1] >= (most := limits.pending_approvals_per_person):
            full = f"{most} of this user's wait already (the limit pending_approvals_per_person)"
        else:
            return None
        return CallFailed(
            "quota_exceeded",
            f"This call needs a person's approval, and {full}. Nothing was written or asked for.",
            f"it needs approval, and {full}",
        )

    def add(self, request: StoredApproval, person: str | None) -> None:
        """`person` has made the call, or caused its timer."""
        if self._added(request.fingerprint) is None:
            self._tx.put(NewRequestKey(request.fingerprint), request)
        for count in _counts(person):
            self._tx.put(count, (self._read(count) or 0) + 1)
        self._store(request, "approval.requested")
        self._emit(request, REQUESTED)

    def revise(self, request: StoredApproval, **changes: Any) -> StoredApproval:
        revised = replace(request, revision=request.revision + 1, **changes)
        self._store(revised, "approval.revised")
        return revised

    def end(
        self,
        request: StoredApproval,
        status: Status,
        reason: str | None = None,
        answer: ToolCall | None = None,
    ) -> StoredApproval:
        ended = replace(
            request,
            revision=request.revision + 1,
            status=status,
            reason=reason,
            decided_by=self._by.caller.member if status in ("approved", "rejected") else None,
            answer=answer and as_text(answer),
            ended_at=min(self._tx.now, request.expires_at),
            arguments="{}",  # It will not run again, so nobody's data is kept for that.
            operations="[]",
            shown_before=None,
            seed=None,
        )
        kept = ended
        if request.is_unlinked:  # Such a timer or workflow leaves nothing.
            emptied = answer and as_text(replace(answer, text=f'{{"result":{ERASED_DATA}}}'))
            kept = replace(ended, shown=ERASED_DATA, answer=emptied)
        self._store(kept, "approval.decided")
        self._emit(ended, DECIDED)
        if (timer := self.remove_timer(request)) and status == "cancelled":
            self._keep_as_failed(request, timer)
        self._tell_workflow(ended, answer)
        return ended

    def end_overdue(self, request: StoredApproval) -> StoredApproval:
        return self.end(request, "expired" if request.status == "pending" else request.status)

    def remove_timer(self, request: StoredApproval) -> ScheduleState | None:
        """Returns the timer that waited for this request, if it was still there."""
        timer, tx = request.timer, self._tx
        if not (timer and timer.place and self._plan.datastores.get(request.datastore)):
            return None
        state: ScheduleState | None = tx.get(timer.place) if tx.fetch([timer.place]) else None
        if state is None or state.id != timer.id:
            return None
        tx.put(timer.place, None)  # One that waits is in no backlog, so no count changes.
        return state

    def cancel_for_timer(self, schedule_id: str) -> None:
        """For a waiting timer that the job has removed or replaced."""
        if request := self.waiting(timer_fingerprint(schedule_id)):
            self.end(request, "cancelled")

    def _keep_as_failed(self, request: StoredApproval, timer: ScheduleState) -> None:
        """Nobody has decided the request or removed its timer, so an admin can retry that."""
        assert request.timer and request.timer.place
        failed = StoredSchedule(
            id=timer.id,
            revision=timer.revision + 1,
            status="failed",
            person=timer.person,
            function_id=timer.function_id,
            is_unlinked=request.is_unlinked or (request.timer.had_person and not timer.person),
            arguments=request.arguments,
            at=self._tx.now,
            attempts=1,
            last_error=_TIMER_CANCELLED,
            last_call_id=request.call_id,
        )
        self._tx.put(request.timer.place, failed)

    def _tell_workflow(self, ended: StoredApproval, answer: ToolCall | None) -> None:
        """So an approved step's writes commit with the workflow's progress, like any step's."""
        tx, key = self._tx, WorkflowKey(ended.workflow_id or "")
        workflow = tx.get(key) if ended.workflow_id and tx.fetch([key]) else None
        if workflow and workflow.waits_for(ended.id):
            given = answer.text if answer else refusal_of(ended.id, ended)
            put_workflow(tx, workflow.after_call(given, tx.now))

    def _added(self, fingerprint: str) -> StoredApproval | None:
        added: StoredApproval | None = self._tx.note(NewRequestKey(fingerprint))
        return added

    def _is_overdue(self, request: StoredApproval) -> bool:
        return request.is_overdue(self._tx.now)

    def _read(self, key: ApprovalKey) -> Any:
        return self._tx.get(key) if self._tx.fetch([key]) else None

    def _store(self, request: StoredApproval, event: str) -> None:
        self._tx.put(ApprovalKey("request", request.id), request)
        detail = {
            "approval_id": request.id,
            "name": request.function,
            "version": request.version,
            "status": request.status,
        }
        caller = self._by.caller
        if request.status in ("expired", "cancelled"):  # Not the doing of whoever noticed.
            caller = Caller("", "admin", caller.workspace_id)
        self._tx.append(new_entry(caller, self._by.request_id, event, detail))

    def _emit(self, request: StoredApproval, type: str) -> None:
        if self._plan.datastores.get(request.datastore):  # It can go once a request is cancelled.
            data = {"approval_id": request.id, "function": request.function}
            text, origin = (
                as_text(data | {"status": request.status}),
                (request.function, request.call_id),
            )
            event = StoredEvent(new_id("evt"), type, self._tx.now, *origin, text)
            put_event(self._tx, request.datastore, event)


def refusal_of(id: str, request: StoredApproval | None) -> Refusal:
    """What a workflow is told of any end but yes."""
    status, reason = (request.status, request.reason) if request else ("cancelled", None)
    why = f" The reason: {reason}" if reason and status == "rejected" else ""
    happened = "has expired" if status == "expired" else f"was {status}"
    return Refusal(f"approval_{status}", f"The request for approval {id} {happened}.{why}")


def _counts(person: str | None) -> list[ApprovalKey]:
    return [ApprovalKey("count", name) for name in ("", person) if name is not None]
