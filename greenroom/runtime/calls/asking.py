"""From a run that needs approval to its request, whether a rule or an app's function has asked.

A run's operations are applied first, so that a call which would fail bothers nobody. They are then
dropped, and the request is written in their place.
"""

from collections.abc import Sequence

from msgspec import Struct

from greenroom.runtime.calls.approvals import Requests
from greenroom.runtime.calls.call import Applied, Call, Result
from greenroom.runtime.calls.invocation import Output
from greenroom.runtime.documents import as_text, encode
from greenroom.runtime.effects.approvals import Asker, AskingTimer, StoredApproval
from greenroom.runtime.engine.outcomes import STARVED, NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.approval_rule import within_bound
from greenroom.runtime.transactions.functions import Definition


class Question(Struct, frozen=True):
    """What a run puts to a person. `shown` and `operations` are JSON."""

    shown: str
    by: str | None
    lifetime_ms: int
    operations: str


def can_ask(version: Definition) -> bool:
    return bool(version.approval or (version.app and version.writes))


def shown_by_app(items: Sequence[object], limits: Limits) -> str:
    """As JSON, from what each `require_approval` of a run was given. Raises `CallFailed`."""
    return within_bound(encode(items[0] if len(items) == 1 else items), "require_approval", limits)


def question_of(
    call: Call, output: Output, limits: Limits, *, ignores_when: bool = False
) -> Question | CallFailed | None:
    """None if the run needs no approval. A failure if it has nothing that can be shown."""
    rule, asked = call.version.approval, output.approval
    try:
        if asked:
            shown = shown_by_app(asked["shown"], limits)
            by, lifetime_ms = asked["by"], 1000 * asked["expires_in"]
        elif rule and (
            ignores_when or rule.applies(call.invocation.document, output.result, output.operations)
        ):
            shown = rule.shown(call.invocation.document, output.result, limits)
            by, lifetime_ms = rule.by, rule.lifetime_ms
        else:
            return None
    except CallFailed as failure:
        return failure.fresh()
    return Question(shown, by, lifetime_ms, as_text(output.operations))


def new_request(
    tx: Transaction,
    call: Call,
    question: Question,
    fingerprint: str,
    timer: AskingTimer | None = None,
    workflow_id: str | None = None,
) -> StoredApproval | CallFailed | NotYet:
    """A failure if the call cannot ask. Nothing is stored until `Call.record`."""
    function, caller = call.function, call.context.caller
    if not function.writes:
        problem = "requests for approval are kept with a datastore, and the app has none"
        text = f"The function failed: {problem}. Declare one with app.datastore."
        return CallFailed("executor_failed", text, problem)
    if call.dry_run:
        text = "This call would need a person's approval. A dry run asks for none."
        return CallFailed("approval_required", text)
    if function.version != function.live_version:
        text = "This call needs a person's approval, and only the live version can ask for one."
        return CallFailed("approval_cancelled", f"{text} Nothing was written.")
    # A request stays beside its timer, so that a job which can end one can end the other.
    datastore = timer.place.datastore if timer and timer.place else function.writes[0]
    if not tx.uses(datastore):
        return NotYet.OUTDATED
    return Requests(tx).lack_of_room(call.cause.person) or StoredApproval(
        id=call.approval_id,
        function=function.name,
        function_id=function.id,
        version=function.version,
        datastore=datastore,
        call_id=call.id,
        asker=Asker.of(caller),
        person=caller.person,
        fingerprint=fingerprint,
        arguments=call.invocation.arguments.decode(),
        shown=question.shown,
        by=question.by,
        operations=question.operations,
        created_at=tx.now,
        expires_at=tx.now + question.lifetime_ms,
        seed=call.invocation.seed,
        timer=timer,
        workflow_id=workflow_id,
        is_unlinked=call.cause.is_unlinked,
    )


def attempt_or_ask(
    tx: Transaction,
    call: Call,
    fingerprint: str,
    timer: AskingTimer | None = None,
    workflow_id: str | None = None,
) -> Result | NotYet:
    """`Call.attempt` for a timer, step or hook, whose function may call `require_approval`."""
    if not call.function.enabled:
        return CallFailed("executor_failed", "The function is disabled.", "it is disabled")
    result = call.attempt(tx)
    if result is NotYet.OVERTIME and result in tx.job.setbacks and (timer or workflow_id):
        # No caller is there to see an error, so this uses up an attempt like any failure.
        return CallFailed("timeout", STARVED, "its reads changed during every run")
    if not (isinstance(result, Applied) and result.output.approval):
        return result
    if isinstance(question := question_of(call, result.output, tx.limits), Question):
        return new_request(tx, call, question, fingerprint, timer, workflow_id)
    return question or result
