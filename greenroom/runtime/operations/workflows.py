"""The operations `start` and `signal`, and the one way in which a job stores a workflow."""

from typing import Annotated, Literal, NotRequired

from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.access.audit import new_entry
from greenroom.runtime.access.context import ERASED_DATA
from greenroom.runtime.documents import JsonObject, canonical
from greenroom.runtime.effects.approvals import Asker
from greenroom.runtime.effects.schedules import REST_MS, must_rest
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import Problem
from greenroom.runtime.fields import ERASED, Key, Name, strict
from greenroom.runtime.ids import new_id
from greenroom.runtime.keys import DefinitionKey
from greenroom.runtime.operations.backlogs import grow, is_over
from greenroom.runtime.operations.writer import Cause, Writer
from greenroom.runtime.transactions.datastores import OperationResult
from greenroom.runtime.transactions.plans import FunctionPlan
from greenroom.runtime.transactions.worlds import new_seed
from greenroom.runtime.workflows.state import (
    Signal,
    SignalKey,
    StartKey,
    StoredWorkflow,
    WorkflowKey,
)


@strict
class Start(TypedDict):
    op: Literal["start"]
    function: Name
    arguments: JsonObject
    id: Annotated[str, Field(pattern=r"^wf_[0-9a-f]{44}$")]
    key: NotRequired[Key | None]


@strict
class SendSignal(TypedDict):
    op: Literal["signal"]
    name: Key
    data: JsonObject


def start(writer: Writer, operation: Start) -> OperationResult | NotYet:
    tx, cause, caller = writer.tx, _cause(writer), writer.tx.job.context.caller
    target = _target(writer, name := operation["function"])
    if tx.get(DefinitionKey("function", name), target.definition_version) != (
        target.definition_version
    ):
        return NotYet.OUTDATED
    if not target.function.enabled:
        raise writer.refusal("invalid", Problem(f"the workflow {name!r} is disabled."))
    if violation := tx.violation(target.parameters, operation["arguments"]):
        problem = violation.in_value(f"the arguments do not fit the parameters of {name!r}")
        raise writer.refusal("invalid", problem)
    arguments = canonical(writer.encoded(operation["arguments"])).decode()
    start_key = StartKey.of(caller, name, key) if (key := operation.get("key")) else None
    if start_key and (kept := kept_under(tx, start_key)):
        if kept.arguments != arguments:
            problem = Problem(f"a workflow of {name!r} has this key, and other arguments.")
            raise writer.refusal("invalid", problem)
        return OperationResult("start", "", created=False)
    if tx.get(WorkflowKey(operation["id"])):
        raise writer.refusal("invalid", Problem("a workflow with its id exists."))
    is_erased = caller.person == ERASED
    starter = Asker.of(caller)
    workflow = StoredWorkflow(
        id=operation["id"],
        function=name,
        function_id=target.function.id,
        version=target.function.version,
        starter=replace(starter, subject=None) if caller.person else starter,
        person=None if is_erased else caller.person,
        is_for_person=caller.person is not None,
        is_unlinked=is_erased or writer.is_for_the_erased,
        start_key=start_key.digest if start_key else None,
        arguments=arguments,
        seed=new_seed(target.function) or "",
        chain=cause.chain,
        created_at=tx.now,
        due_at=tx.now + REST_MS * must_rest(cause.chain),
    )
    put_workflow(tx, workflow)
    if start_key:
        tx.put(start_key, workflow.id)
    _require_room(writer, workflow.whose)
    return OperationResult("start", "", created=True)


def signal(writer: Writer, operation: SendSignal) -> OperationResult:
    """It reads nothing. The commit wakes the workflow that has waited for it longest."""
    tx, cause = writer.tx, _cause(writer)
    data = ERASED_DATA if writer.is_for_the_erased else writer.encoded(operation["data"])
    sent = Signal(new_id("sig"), operation["name"], tx.now, cause.person, data)
    tx.put(SignalKey(sent.id), sent)
    grow(tx, "schedules", "", 1)
    writer.last_scheduled = writer.index
    audit(tx, "signal.sent", {"signal_id": sent.id, "call_id": cause.call_id})
    return OperationResult("signal", "")


def kept_under(tx: Transaction, key: StartKey) -> StoredWorkflow | None:
    """None after a miss too."""
    if tx.fetch([key]) and (id := tx.get(key)) and tx.fetch([WorkflowKey(id)]):
        workflow: StoredWorkflow | None = tx.get(WorkflowKey(id))
        return workflow if workflow and workflow.holds_its_key else None
    return None


def put_workflow(tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow:
    """Returns it with its new revision. An unlinked one leaves nothing at its end."""
    key, workflow = WorkflowKey(workflow.id), replace(workflow, revision=new_id("r"))
    before: StoredWorkflow | None = tx.get(key)
    if change := workflow.is_unfinished - bool(before and before.is_unfinished):
        for whose in ("", workflow.whose) if workflow.whose else ("",):
            grow(tx, "workflows", whose, change)
    if before is None or before.status != workflow.status:
        happened = workflow.status if workflow.status != "running" else before and "retried"
        detail = {"workflow_id": workflow.id, "name": workflow.function}
        audit(tx, f"workflow.{happened or 'started'}", detail | {"version": workflow.version})
    tx.put(key, None if workflow.is_unlinked and not workflow.is_unfinished else workflow)
    return workflow


def audit(tx: Transaction, event: str, detail: JsonObject) -> None:
    tx.append(new_entry(tx.job.context.caller, tx.job.context.request_id, event, detail))


def _cause(writer: Writer) -> Cause:
    if not (writer.cause and writer.cause.function.app and writer.cause.function.may_write):
        raise writer.refusal("invalid", Problem("only an app's mutation can start or signal."))
    return writer.cause


def _target(writer: Writer, name: str) -> FunctionPlan:
    plan = writer.tx.job.plan
    target = plan.targets.get(name) or plan.functions.get(name)
    if not (target and target.function.is_workflow):
        raise writer.refusal("invalid", Problem(f"the app has no workflow named {name!r}."))
    return target


def _require_room(writer: Writer, person: str | None) -> None:
    tx, limits = writer.tx, writer.tx.limits
    if is_over(tx, "workflows", "", most := limits.running_workflows):
        problem = f"there may be {most} unfinished workflows (the limit running_workflows)."
    elif person and is_over(tx, "workflows", person, most := limits.running_workflows_per_person):
        name = "running_workflows_per_person"
        problem = f"one person may have {most} unfinished workflows (the limit {name})."
    else:
        return
    raise writer.refusal("invalid", Problem(problem))
