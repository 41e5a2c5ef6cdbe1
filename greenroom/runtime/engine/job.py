"""What calls and batches have in common: their plan, their caller, and idempotency."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from greenroom.runtime.access.context import (
    ANSWER_LIFETIME_MS,
    CallContext,
    StoredAnswer,
    answer_in,
)
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.engine.history import Author
from greenroom.runtime.engine.wave import Again, Overlay, Overtime, Programs
from greenroom.runtime.errors import overloaded
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.plans import Plan

A = TypeVar("A")

STARVED = (
    "What this function reads changes before each run ends, and it runs too long to hold up the "
    "writers. Make it quicker, or let it read less at a time."
)


class Job(ABC, Generic[A]):
    uses_approvals = False  # Whether it may change a request for one.

    def __init__(self, context: CallContext, plan: Plan) -> None:
        self.context = context
        self.plan = plan
        self.programs: Programs = {}  # Loaded before it joins a wave, which then waits for none.
        self._record_ids: dict[int, str] = {}
        self.has_overrun = False  # Whether it has needed more time than a wave has under locks.

    @abstractmethod
    def _play(self, overlay: Overlay) -> A: ...

    def play(self, overlay: Overlay) -> A:
        overlay.rests_on(self.plan)
        if erasure := self.context.erasure_key:
            self.context.refuse_if_erased(overlay.get(erasure))
        try:
            return self._play(overlay)
        except Overtime:
            if self.has_overrun:
                raise overloaded(STARVED) from None
            raise Again(Overtime) from None

    def prepare_retry(self, reason: Again) -> None:
        """Called once a committed wave has confirmed the reason."""
        self.has_overrun |= Overtime in reason.args

    def author(self) -> Author:
        return Author(self.context.caller.key_id, None)

    def record_id(self, operation: int) -> str:
        """The same on every play, so that the jobs that read the new record see the same etag."""
        if operation not in self._record_ids:
            self._record_ids[operation] = new_id("dsr")
        return self._record_ids[operation]

    def _audit(self, overlay: Overlay, event: str | None, detail: JsonObject) -> None:
        """The last step of a play, since the audit is the wave's and is not discarded."""
        if event or overlay.audited:
            context = self.context
            overlay.audit.record(context.caller, context.request_id, event, detail, overlay.audited)

    def _earlier_answer(self, overlay: Overlay, request: bytes) -> str | None:
        assert self.context.answer_key
        fingerprint = self.context.caller.fingerprint(request)
        return answer_in(overlay.get(self.context.answer_key), fingerprint, overlay.now)

    def _keep_answer(
        self, overlay: Overlay, request: bytes, answer: str, *, since: int | None = None
    ) -> None:
        assert self.context.answer_key
        until = (since or overlay.now) + ANSWER_LIFETIME_MS
        overlay.changes[self.context.answer_key] = StoredAnswer(
            self.context.caller.fingerprint(request), answer, until
        )
