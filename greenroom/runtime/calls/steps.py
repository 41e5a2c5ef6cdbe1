"""The job that moves a workflow on, and the steps that it can take.

A job reads the workflow, takes its pending step, runs its code to learn the next one, and writes
the workflow anew. All of that is one transaction with whatever the step wrote, which is why a step
happens exactly once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Raw

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.approvals import Requests, refusal_of
from greenroom.runtime.calls.asking import attempt_or_ask
from greenroom.runtime.calls.call import Call, Result
from greenroom.runtime.calls.resuming import Resumer
from greenroom.runtime.documents import canonical, encode
from greenroom.runtime.effects.approvals import StoredApproval, timer_fingerprint
from greenroom.runtime.effects.requests import Attempt
from greenroom.runtime.effects.services import Service
from greenroom.runtime.engine.job import Footprint, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.keys import Key
from greenroom.runtime.operations.backlogs import grow, is_over
from greenroom.runtime.operations.workflows import audit, put_workflow
from greenroom.runtime.operations.writer import Cause
from greenroom.runtime.queries.query import Query
from greenroom.runtime.records import SHARED, RecordKey
from greenroom.runtime.transactions.functions import may_use_tool
from greenroom.runtime.transactions.plans import FunctionPlan, Plan
from greenroom.runtime.workflows.attempts import (
    INTERRUPTED,
    after_attempt,
    before_attempt,
    request_of,
)
from greenroom.runtime.workflows.matching import still_matches
from greenroom.runtime.workflows.state import (
    NextSignalKey,
    Signal,
    SignalKey,
    StoredWorkflow,
    TakenKey,
    WorkflowKey,
)
from greenroom.runtime.workflows.steps import Each, Run, Sleep, Step, Wait

# A workflow that waits for approval is looked at when its request should end, and then this often,
# in case that has gone without a word, as it does with its datastore.
APPROVAL_MARGIN_MS = 60_000

TakeStep = Callable[[Transaction, StoredWorkflow], StoredWorkflow | NotYet]


class Moved(NamedTuple):
    before: StoredWorkflow
    after: StoredWorkflow


class StepJob(Job[Moved]):
    """Its outcome is `OUT_OF_TURN` if the workflow is not at the position of `expected`."""

    def __init__(
        self,
        context: CallContext,
        plan: Plan,
        version: FunctionPlan | None,
        expected: StoredWorkflow,
        take_step: TakeStep,
        follows: "StepJob | None" = None,
    ) -> None:
        """`version` has the workflow's own code. It is None if that has been deleted. The jobs of
        an `each` are sent together, and each `follows` the one for the record before."""
        super().__init__(context, plan)
        self.take_step = take_step
        self.is_small = expected.size_bytes < LOOP_BYTES // 2
        self.expected = expected
        self._resumer = Resumer(version) if version else None
        self._follows = follows
        # A follower's `expected` is made up, under a real revision. As a guess it would pass the
        # commit's check although the jobs before it had not run.
        self._stored: StoredWorkflow = follows._stored if follows else expected
        self._written: StoredWorkflow | None = None  # By its latest execution.

    def footprint(self) -> Footprint:
        usual = super().footprint()
        return Footprint(usual.reads, [*usual.writes, WorkflowKey(self.expected.id)])

    def execute(self, tx: Transaction) -> Moved | NotYet:
        guess = (self._follows and self._follows._written) or self._stored
        before: StoredWorkflow | None = tx.get(WorkflowKey(guess.id), guess)
        if isinstance(self.take_step, CallStep):
            self.take_step.prefetch(tx)  # Also out of turn, so that one load serves all the jobs.
            if before and before.is_unlinked != self.expected.is_unlinked:
                return NotYet.OUT_OF_TURN
        if before is None or before.position != self.expected.position:
            return NotYet.OUT_OF_TURN
        after = NotYet.NEEDS_ROWS if tx.missing else self.take_step(tx, before)
        if isinstance(after, NotYet) or tx.missing or tx.needs_thread:
            return after if isinstance(after, NotYet) else NotYet.NEEDS_ROWS
        if after.pending is None and after.status == "running":
            after = self._resume(tx, after)
        if isinstance(after, NotYet):
            return after
        self._written = put_workflow(tx, after)
        return Moved(before, self._written)

    def _resume(self, tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow | NotYet:
        if self._resumer is None:
            return workflow.failed("executor_failed: Its function has been deleted.")
        moved = self._resumer.moved_on(tx, workflow)
        # The step is stored all the same. The code then runs in a job that holds no locks.
        return workflow if moved is NotYet.OVERTIME and not self._only_resumes else moved

    @property
    def _only_resumes(self) -> bool:
        return self.expected.pending is None


def look_again(tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow | NotYet:
    """For a due workflow with nothing to call or send. What it has waited for may be over."""
    now = tx.job.context.accepted_at
    match workflow.pending:
        case None:
            return workflow
        case Step(approval_id=str(id)):
            request = Requests(tx).get(id)
            if request is None and workflow.is_unlinked:  # An erasure decides nothing: ask anew.
                return workflow.with_step(now, approval_id=None)
            if request is None:
                return workflow.after_call(refusal_of(id, None), now)
            return workflow.with_step(max(now, request.expires_at) + APPROVAL_MARGIN_MS)
        case Step(Sleep()):
            return workflow.answered(None, now)
        case Step(Wait(signal=name, ms=ms), began_at):
            signal = _next_signal(tx, workflow.id, name)
            if signal and signal.at <= began_at + ms:
                tx.put(SignalKey(signal.id), None)
                tx.put(TakenKey(signal.id), True)
                grow(tx, "schedules", "", -1)
                return workflow.answered(Raw(signal.data), now)
            if now < began_at + ms:  # It was woken for a signal that another has taken.
                return workflow.with_step(began_at + ms)
            return workflow.answered(None, now)
    assert workflow.step.is_sending  # Its lease has run out.
    return store_attempt(INTERRUPTED, tx, workflow)


def _next_signal(tx: Transaction, workflow_id: str, name: str) -> Signal | None:
    key = NextSignalKey(workflow_id, name)
    while tx.fetch([key]):
        signal: Signal | None = tx.get(key)
        if signal is None or not tx.note(TakenKey(signal.id)):
            return signal
        key = NextSignalKey(workflow_id, name, signal.number)
    return None


def fail_step(error: str, tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow:
    """For a step that cannot even be tried, such as one whose function has gone."""
    return workflow.after_failure(error, tx.now)


def take_lease(
    service: Service, tx: Transaction, workflow: StoredWorkflow
) -> StoredWorkflow | NotYet:
    leased = before_attempt(workflow, service, tx.job.context.accepted_at)
    grow(tx, "requests", service.name, bool(leased.pending))
    return (
        NotYet.OUT_OF_TURN if is_over(tx, "requests", service.name, service.concurrency) else leased
    )


def store_attempt(attempt: Attempt, tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow:
    request = request_of(workflow)
    detail = {"workflow_id": workflow.id, "service": request.service, "method": request.method}
    audit(tx, "service.requested", detail | {"status": attempt.reply and attempt.reply.status})
    return after_attempt(workflow, attempt, tx.job.context.accepted_at)


def end_page(
    last_key: str | None, is_last: bool, reads_all: bool, tx: Transaction, workflow: StoredWorkflow
) -> StoredWorkflow:
    """Follows the jobs for one page of an `each`, which has looked at all keys up to `last_key`."""
    now, step = tx.job.context.accepted_at, workflow.step
    moved = workflow.past(last_key or step.last_key, now, reads_all=reads_all)
    return moved.answered({"done": step.done, "refused": step.refused}, now) if is_last else moved


class CallStep:
    """The call of a `run`, or that of an `each` for one record, which must still match `query`."""

    def __init__(
        self,
        context: CallContext,
        plan: Plan,
        workflow: StoredWorkflow,
        record: tuple[Query, str] | None = None,
    ) -> None:
        asked = workflow.step.asked
        assert isinstance(asked, Run | Each)
        self._query = record[0] if record else None
        self._key = record[1] if record else ""
        arguments = asked.arguments if isinstance(asked, Run) else asked.arguments_for(self._key)
        self.call = call = Call(context, plan, canonical(encode(arguments)), shows_details=True)
        call.cause = Cause(
            call.function,
            call.id,
            workflow.whose,
            workflow.is_unlinked,
            workflow.chain + 1,
            workflow_id=workflow.id,
        )
        self._places: Sequence[Key] = (
            [RecordKey(self._query.datastore, SHARED, self._key)] if self._query else []
        )

    def prefetch(self, tx: Transaction) -> None:
        tx.fetch(self._places)
        self.call.invocation.prefetch(tx)

    def __call__(self, tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow | NotYet:
        call, now, step = self.call, tx.job.context.accepted_at, workflow.step
        if self._query and (matches := still_matches(tx, self._query, self._key)) is not True:
            return matches if isinstance(matches, NotYet) else workflow.past(self._key, now)
        if isinstance(result := self._attempt(tx, workflow.id), NotYet):
            return result
        tried = {
            "attempts": step.attempts + 1,
            "call_id": call.id,
            "current_key": self._key or None,
        }
        workflow = workflow.with_step(now, **tried)
        answer = call.record(tx, result, {"workflow_id": workflow.id})
        if isinstance(result, StoredApproval):
            return workflow.with_step(result.expires_at, approval_id=result.id)
        if answer.outcome == "failed":
            record = f"At the record {self._key!r}. " if self._query else ""
            return workflow.after_failure(f"{answer.error_code}: {record}{answer.text}", now)
        return workflow.after_call(answer.refusal or answer.text, now)

    def _attempt(self, tx: Transaction, id: str) -> Result | NotYet:
        function, caller = self.call.function, self.call.context.caller
        if not (
            function.internal or may_use_tool(caller, function.tool_name, writes=function.may_write)
        ):
            text = f"The key that started the workflow may not call {function.tool_name}."
            return CallFailed("denied_by_policy", text, "the key may not call it")
        return attempt_or_ask(tx, self.call, timer_fingerprint(id), workflow_id=id)
