"""A bounded queue of messages whose senders wait for an answer."""

import copy
import math
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import trio

from greenroom.runtime.errors import GreenroomError, outcome_unknown, overloaded, unavailable

WAITING_SECONDS = 30  # A message that is not under way by then is answered `overloaded`.


class Envelope:
    """A sender who stops waiting has not withdrawn the message."""

    __slots__ = ("_answer", "_answered", "deadline", "is_answered", "message")

    def __init__(self, message: Any) -> None:
        self.message = message
        self.deadline = trio.current_time() + WAITING_SECONDS
        self._answered = trio.Event()
        self._answer: Any = None
        self.is_answered = False

    def answer(self, answer: object) -> None:
        """An exception is raised in the sender. Only the first answer counts."""
        if not self.is_answered:
            self._answer, self.is_answered = answer, True
            self._answered.set()

    async def wait(self) -> Any:
        await self._answered.wait()
        if isinstance(self._answer, GreenroomError):
            raise self._answer.on(self._answer.field)  # Many senders can be given one error.
        if isinstance(self._answer, Exception):
            raise copy.copy(self._answer)
        return self._answer


class InHand(list[Envelope]):
    """The envelopes that an actor has in hand, oldest first."""

    def __init__(self, mailbox: "Mailbox") -> None:
        self._mailbox = mailbox

    @property
    def waiting(self) -> int:
        """These, and those behind them."""
        return len(self._mailbox)

    async def more(self, most: int, *, besides: Collection[Envelope]) -> list[Envelope]:
        """For an actor that starts on its next work while it is still busy with `besides`."""
        return await self._mailbox.gather(most, math.inf, set(besides))


class Mailbox:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._queued: deque[Envelope] = deque()
        self._in_hand = InHand(self)
        self._waiting_for_mail = trio.lowlevel.ParkingLot()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._queued) + len(self._in_hand)

    def post(self, message: object) -> Envelope:
        if len(self) >= self._capacity and self._unanswered() >= self._capacity:
            raise overloaded(
                f"{self._capacity} requests are waiting already (the limit waiting_calls)."
            )
        self._queued.append(envelope := Envelope(message))
        if len(self._queued) == 1:
            self._waiting_for_mail.unpark_all()
        return envelope

    async def take(self, most: int, patience: float) -> InHand:
        """The envelopes left unanswered last time, then newer ones. It never waits to fill a batch.

        Empty once the mailbox is closed and drained, or nothing has come for `patience` seconds.
        """
        await self.gather(most, patience, set())
        return self._in_hand

    async def gather(self, most: int, patience: float, busy: set[Envelope]) -> list[Envelope]:
        """Takes envelopes in hand, and returns up to `most` of them that are not `busy`."""
        # Those just answered often send again at once. After one turn each they are in this batch,
        # where they would otherwise form a batch of their own, and commits would serve fewer.
        self._let_go()
        for _ in range(2 if len(self) > len(busy) else 0):
            await trio.lowlevel.checkpoint()
        if found := self._free(most, busy):
            return found
        with trio.move_on_after(0 if self._is_closed else patience):
            await self._waiting_for_mail.park()
        return self._free(most, busy)

    def _free(self, most: int, busy: set[Envelope]) -> list[Envelope]:
        now = trio.current_time()
        found: list[Envelope] = []
        for envelope in self._oldest_first():
            if envelope in busy or envelope.is_answered:
                continue
            if envelope.deadline < now:
                envelope.answer(overloaded(f"The request has waited for {WAITING_SECONDS} s."))
                continue
            found.append(envelope)
            if len(found) == most:
                break
        self._let_go()
        return found

    def _oldest_first(self) -> Iterator[Envelope]:
        yield from self._in_hand
        while self._queued:
            self._in_hand.append(envelope := self._queued.popleft())
            yield envelope

    def _unanswered(self) -> int:
        return len(self._queued) + sum(not envelope.is_answered for envelope in self._in_hand)

    def _let_go(self) -> None:
        self._in_hand[:] = [envelope for envelope in self._in_hand if not envelope.is_answered]

    def close(self) -> None:
        self._is_closed = True
        self._waiting_for_mail.unpark_all()

    def abandon(self) -> None:
        """Answers everyone who would otherwise wait for ever."""
        for envelope in self._in_hand:
            envelope.answer(outcome_unknown("The runtime stopped before it had finished."))
        while self._queued:
            self._queued.popleft().answer(unavailable("The runtime has stopped."))
