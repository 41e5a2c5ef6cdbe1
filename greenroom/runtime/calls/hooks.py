"""A hook's run: a call whose commit also marks its event as seen.

The mark is an idempotency key that no caller can name. So if two servers are sent one event at
once, one of the two commits collides. That job is executed again, and finds the mark.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from greenroom.runtime.access.audit import new_entry
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import AnswerKey, CallContext, StoredAnswer
from greenroom.runtime.calls.asking import attempt_or_ask
from greenroom.runtime.calls.call import Call
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.ids import DAY_MS
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall


class Repeat(NamedTuple):
    call_id: str  # Of the call that the event's first post made.


class Received(Struct, frozen=True):
    """Senders keep this in their logs, so it has nothing that the function gave."""

    status: Literal["succeeded", "refused", "awaiting_approval", "repeated"]
    call_id: str


def received(answer: ToolCall | Repeat) -> Received | ToolCall:
    """A call that failed is given back as it is."""
    if isinstance(answer, Repeat):
        return Received("repeated", answer.call_id)
    if answer.approval_id:
        return Received("awaiting_approval", answer.id)
    if answer.error_code in (None, "refused"):
        return Received("refused" if answer.error_code else "succeeded", answer.id)
    return answer


def mark_of(hook: str, event_fingerprint: str) -> AnswerKey:
    return AnswerKey(f"hook {hook}", "", event_fingerprint)


def context_of_event(runner: Caller, hook: str, event_id: bytes, at_us: int) -> CallContext:
    """The id is the sender's and may be of any length, so only its fingerprint is kept."""
    context = CallContext(runner, None, at_us)
    context.answer_key = mark_of(hook, runner.fingerprint(event_id))
    return context


class HookJob(Job[ToolCall | Repeat]):
    def __init__(self, context: CallContext, plan: Plan, hook: str, arguments: bytes) -> None:
        """`context` is from `context_of_event`, and `arguments` is canonical JSON."""
        super().__init__(context, plan)
        self.call = Call(context, plan, arguments, shows_details=True)
        self.is_small = len(arguments) < LOOP_BYTES // 8
        self._hook = hook

    def execute(self, tx: Transaction) -> ToolCall | Repeat | NotYet:
        call, mark = self.call, self.context.answer_key
        assert mark
        seen: StoredAnswer | None = tx.get(mark)
        if seen and seen.expires_at > tx.now:
            return Repeat(seen.answer)
        # Two events with the same body are two requests, so the fingerprint is the call's own.
        if isinstance(result := attempt_or_ask(tx, call, f"hook {call.id}"), NotYet):
            return result
        occasion = {"hook": self._hook, "event_fingerprint": mark.key}
        answer = call.record(tx, result, occasion)
        if answer.error_code is None or answer.approval_id:
            tx.put(mark, StoredAnswer("", call.id, tx.now + tx.limits.event_days * DAY_MS))
        elif answer.error_code == "refused":  # The sender is told 200, so somebody must look.
            detail = occasion | {"name": call.function.name, "call_id": call.id}
            caller, request_id = self.context.caller, self.context.request_id
            tx.append(new_entry(caller, request_id, "hook.refused", detail))
        return answer
