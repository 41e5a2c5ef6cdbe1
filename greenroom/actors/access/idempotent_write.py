"""An idempotency key for a write that has a transaction of its own, outside any wave."""

from greenroom.runtime.access.context import (
    ANSWER_LIFETIME_MS,
    CallContext,
    StoredAnswer,
    answer_in,
)
from greenroom.runtime.errors import idempotency_conflict
from greenroom.runtime.ids import now_ms
from greenroom.storage.access.answers import Answers, load_answers, save_answers
from greenroom.storage.engine.database import Collision, Transaction


class IdempotentWrite:
    """Its user's transactions must take turns, or a racing repeat is refused and not replayed."""

    def __init__(self, context: CallContext, request: bytes) -> None:
        assert context.answer_key
        self.is_repeat = False
        self._key = context.answer_key
        self._workspace_id = context.caller.workspace_id
        self._fingerprint = context.caller.fingerprint(request)
        self._before: Answers = {}

    async def earlier_answer(self, transaction: Transaction) -> str | None:
        self._before = await load_answers(transaction, self._workspace_id, [self._key])
        answer = answer_in(self._before.get(self._key), self._fingerprint, now_ms())
        self.is_repeat = answer is not None
        return answer

    async def keep(self, transaction: Transaction, answer: str) -> None:
        stored = StoredAnswer(self._fingerprint, answer, now_ms() + ANSWER_LIFETIME_MS)
        try:
            await save_answers(transaction, self._workspace_id, {self._key: stored}, self._before)
        except Collision:
            raise idempotency_conflict() from None
