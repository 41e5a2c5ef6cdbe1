"""What calls and batches have in common: their plan, their caller, and idempotency."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import forbidden, overloaded
from greenroom.runtime.ids import current_request_id, new_id, now_us
from greenroom.runtime.transactions.waves.plans import Plan
from greenroom.runtime.transactions.waves.read_set import (
    SHARED,
    ErasureKey,
    Receipt,
    ReceiptKey,
    answer_in,
)
from greenroom.runtime.transactions.waves.wave import Again, Draft, Overtime

A = TypeVar("A")

RECEIPT_LIFETIME_MS = 24 * 60 * 60 * 1000


class Ticket:
    """Who asked and when. It stays the same however often the request is planned or played."""

    __slots__ = ("accepted_at_us", "caller", "erasure_key", "receipt_key", "request_id")

    def __init__(self, caller: Caller, idempotency_key: str | None = None) -> None:
        self.caller = caller
        self.request_id = current_request_id()
        self.accepted_at_us = now_us()
        self.erasure_key = None
        if caller.person is not None:
            self.erasure_key = ErasureKey(caller.fingerprint(caller.person.encode()))
        self.receipt_key = None
        if idempotency_key is not None:
            scope = (caller.key_id or "", caller.person or SHARED)
            self.receipt_key = ReceiptKey(*scope, idempotency_key)

    @property
    def accepted_at(self) -> int:
        return self.accepted_at_us // 1000

    @property
    def context(self) -> JsonObject:
        return {"now": self.accepted_at, "subject": self.caller.person}

    def refuse_if_erased(self, erased_at_us: int | None) -> None:
        if erased_at_us and erased_at_us >= (self.caller.issued_at_us or self.accepted_at_us):
            raise forbidden("This person's data was erased after the request was authorised.")


class Job(ABC, Generic[A]):
    def __init__(self, ticket: Ticket, plan: Plan) -> None:
        self.ticket = ticket
        self.plan = plan
        self._record_ids: dict[int, str] = {}
        self._was_too_slow = False

    @abstractmethod
    def _play(self, draft: Draft) -> A: ...

    def play(self, draft: Draft) -> A:
        draft.rests_on(self.plan)
        if erasure := self.ticket.erasure_key:
            self.ticket.refuse_if_erased(draft.get(erasure))
        try:
            return self._play(draft)
        except Overtime:
            if self._was_too_slow:
                raise overloaded(
                    "The records keep changing faster than this function can run on them."
                ) from None
            raise Again(Overtime) from None

    def prepare_retry(self, reason: Again) -> None:
        """Called once a committed wave has confirmed the reason."""
        self._was_too_slow |= Overtime in reason.args

    def record_id(self, operation: int) -> str:
        """The same on every play, so that the jobs that read the new record see the same etag."""
        if operation not in self._record_ids:
            self._record_ids[operation] = new_id("dsr")
        return self._record_ids[operation]

    def _audit(self, draft: Draft, event: str | None, detail: JsonObject) -> None:
        """The last step of a play, since the trail is the wave's and is not discarded."""
        if event or draft.audited:
            ticket = self.ticket
            draft.trail.record(ticket.caller, ticket.request_id, event, detail, draft.audited)

    def _earlier_answer(self, draft: Draft, request: bytes) -> str | None:
        assert self.ticket.receipt_key
        fingerprint = self.ticket.caller.fingerprint(request)
        return answer_in(draft.get(self.ticket.receipt_key), fingerprint, draft.now)

    def _keep_answer(self, draft: Draft, request: bytes, answer: str) -> None:
        assert self.ticket.receipt_key
        draft.changes[self.ticket.receipt_key] = Receipt(
            self.ticket.caller.fingerprint(request), answer, draft.now + RECEIPT_LIFETIME_MS
        )
