"""An idempotency key for a write that has a transaction of its own, outside any wave."""

from greenroom.runtime.access.audit import Trail
from greenroom.runtime.errors import idempotency_conflict
from greenroom.runtime.ids import now_ms
from greenroom.runtime.transactions.waves.job import RECEIPT_LIFETIME_MS, Ticket
from greenroom.runtime.transactions.waves.read_set import Facts, Receipt, answer_in
from greenroom.storage.engine.database import Collision, Transaction
from greenroom.storage.transactions.read_set import load_facts, write_changes


class Once:
    """Its user's transactions must take turns, or a racing repeat is refused and not replayed."""

    def __init__(self, ticket: Ticket, request: bytes) -> None:
        assert ticket.receipt_key
        self.is_repeat = False
        self._key = ticket.receipt_key
        self._workspace_id = ticket.caller.workspace_id
        self._fingerprint = ticket.caller.fingerprint(request)
        self._before: Facts = {}

    async def earlier_answer(self, transaction: Transaction) -> str | None:
        self._before = await load_facts(transaction, self._workspace_id, [self._key])
        answer = answer_in(self._before[self._key], self._fingerprint, now_ms())
        self.is_repeat = answer is not None
        return answer

    async def keep(self, transaction: Transaction, answer: str) -> None:
        changes: Facts = {
            self._key: Receipt(self._fingerprint, answer, now_ms() + RECEIPT_LIFETIME_MS)
        }
        try:
            await write_changes(transaction, self._workspace_id, self._before, changes, Trail())
        except Collision:
            raise idempotency_conflict() from None
