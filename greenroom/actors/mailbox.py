"""A bounded queue of messages whose senders wait for an answer."""

import copy
from typing import Any

import trio

from greenroom.runtime.errors import GreenroomError, outcome_unknown, overloaded, unavailable


class Envelope:
    """A sender who stops waiting has not withdrawn the message."""

    __slots__ = ("_answer", "_answered", "message")

    def __init__(self, message: Any) -> None:
        self.message = message
        self._answered = trio.Event()
        self._answer: Any = None

    @property
    def is_answered(self) -> bool:
        return self._answered.is_set()

    def answer(self, answer: object) -> None:
        """An exception is raised in the sender. Only the first answer counts."""
        if not self.is_answered:
            self._answer = answer
            self._answered.set()

    async def wait(self) -> Any:
        await self._answered.wait()
        if isinstance(self._answer, GreenroomError):
            raise self._answer.on(self._answer.field)  # Many senders can be given one error.
        if isinstance(self._answer, Exception):
            raise copy.copy(self._answer)
        return self._answer


class Mailbox:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._inlet, self._outlet = trio.open_memory_channel[Envelope](capacity)
        self._in_hand: list[Envelope] = []
        self._queued = 0

    def __len__(self) -> int:
        return self._queued + len(self._in_hand)

    def post(self, message: object) -> Envelope:
        if len(self) >= self._capacity:
            raise overloaded(
                f"{self._capacity} requests are waiting already (the limit waiting_calls)."
            )
        envelope = Envelope(message)
        self._inlet.send_nowait(envelope)
        self._queued += 1
        return envelope

    async def take(self, most: int, patience: float) -> list[Envelope]:
        """The envelopes left unanswered last time, then newer ones. It never waits to fill a batch.

        Empty once the mailbox is closed and drained, or nothing has come for `patience` seconds.
        """
        self._in_hand = [envelope for envelope in self._in_hand if not envelope.is_answered]
        # Those just answered often send again at once. After one turn each they are in this batch,
        # where they would otherwise form a second crowd, and every commit would serve half as many.
        for _ in range(2 if len(self) else 0):
            await trio.lowlevel.checkpoint()
        if not len(self):
            try:
                with trio.move_on_after(patience):
                    self._in_hand.append(await self._outlet.receive())
                    self._queued -= 1
            except trio.EndOfChannel:
                return []
        while self._queued and len(self._in_hand) < most:
            self._in_hand.append(self._outlet.receive_nowait())
            self._queued -= 1
        return self._in_hand

    def close(self) -> None:
        self._inlet.close()

    def abandon(self) -> None:
        """Answers everyone who would otherwise wait for ever."""
        for envelope in self._in_hand:
            envelope.answer(outcome_unknown("The runtime stopped before it had finished."))
        for _ in range(self._queued):
            self._outlet.receive_nowait().answer(unavailable("The runtime has stopped."))
        self._queued = 0
