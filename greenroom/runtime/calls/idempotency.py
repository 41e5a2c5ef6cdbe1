"""Answers that are stored under an idempotency key, in the commit of the work that they report."""

from greenroom.runtime.access.context import ANSWER_LIFETIME_MS, StoredAnswer, answer_in
from greenroom.runtime.engine.transaction import Transaction


def earlier_answer(tx: Transaction, request: bytes) -> str | None:
    """`request` is what must be the same for a repeat. The key is guessed to be unused."""
    context = tx.job.context
    assert context.answer_key
    return answer_in(tx.get(context.answer_key), context.caller.fingerprint(request), tx.now)


def keep_answer(tx: Transaction, request: bytes, answer: str, *, since: int | None = None) -> None:
    context = tx.job.context
    assert context.answer_key
    until = (since or tx.now) + ANSWER_LIFETIME_MS
    tx.put(context.answer_key, StoredAnswer(context.caller.fingerprint(request), answer, until))
