"""Starts actors when they are first needed, restarts them on a budget, and lets idle ones go."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import trio

from greenroom.actors.mailbox import Envelope, InHand, Mailbox
from greenroom.runtime import ids
from greenroom.runtime.errors import GreenroomError, outcome_unknown, overloaded, unavailable

log = logging.getLogger("greenroom.actors")

BATCH = 256  # Few enough to keep a statement small.
IDLE_SECONDS = 30
MOST_ACTORS = 10_000  # At one time. A request that needs one more is `overloaded`.
# An actor or task that crashes this often in the window rests. An actor then answers `unavailable`.
RESTARTS, RESTART_WINDOW_SECONDS, REST_SECONDS = 5, 30, 5


class Address(NamedTuple):
    kind: str
    workspace_id: str
    name: str


class Actor(Protocol):
    async def serve(self, envelopes: InHand) -> None:
        """Envelopes left unanswered come back first. A `GreenroomError` answers them all."""


class RestartBudget:
    def __init__(self) -> None:
        self.resting_until = -math.inf
        self._crashes: deque[float] = deque(maxlen=RESTARTS)

    def spend(self) -> None:
        self._crashes.append(now := trio.current_time())
        if len(self._crashes) == RESTARTS and now - self._crashes[0] < RESTART_WINDOW_SECONDS:
            self.resting_until = now + REST_SECONDS


class Supervisor:
    def __init__(self, nursery: trio.Nursery, capacity: int) -> None:
        self._nursery = nursery
        self._capacity = capacity
        self._mailboxes: dict[Address, Mailbox] = {}
        self._stopped = False

    def post(self, address: Address, start: Callable[[], Actor], message: object) -> Envelope:
        if self._stopped:
            raise unavailable("The runtime has stopped.")
        if (mailbox := self._mailboxes.get(address)) is None:
            if len(self._mailboxes) >= MOST_ACTORS:
                raise overloaded("Too many functions and datastores are in use at once.")
            mailbox = self._mailboxes[address] = Mailbox(self._capacity)
            self._nursery.start_soon(self._supervise, address, start, mailbox, name=str(address))
        return mailbox.post(message)

    async def ask(self, address: Address, start: Callable[[], Actor], message: object) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self.post(address, start, message).wait()

    def start_task(self, name: str, task: Callable[[], Awaitable[None]]) -> None:
        """For work that no request waits for. It ends with the runtime, and cannot end that."""
        self._nursery.start_soon(supervised, name, task, name=name)

    def depths(self) -> dict[Address, int]:
        return {address: len(mailbox) for address, mailbox in self._mailboxes.items()}

    async def drain(self) -> None:
        """Returns when all work is done. Actors still ask each other, so none closes earlier."""
        while any(self.depths().values()):  # noqa: ASYNC110
            await trio.sleep(0.005)

    def stop(self) -> None:
        self._stopped = True
        for mailbox in self._mailboxes.values():
            mailbox.close()

    async def _supervise(self, address: Address, start: Callable[[], Actor], box: Mailbox) -> None:
        ids.request_id.set(None)  # Inherited from whoever happened to write first.
        budget = RestartBudget()
        actor: Actor | None = None
        try:
            while envelopes := await box.take(BATCH, IDLE_SECONDS):
                try:
                    with _answering_refusals(envelopes):
                        if trio.current_time() < budget.resting_until:
                            raise unavailable(f"This {address.kind} keeps failing; see the log.")
                        actor = actor or start()
                        await actor.serve(envelopes)
                except* Exception:  # A crash can come in one group with a cancellation.
                    log.exception("An actor crashed", extra={"fields": address._asdict()})
                    _answer_all(envelopes, outcome_unknown("The server hit an internal fault."))
                    actor = None  # It holds nothing that storage does not.
                    budget.spend()
        finally:
            del self._mailboxes[address]
            box.abandon()


async def supervised(name: str, task: Callable[[], Awaitable[None]]) -> None:
    """Runs a background task until it returns, and starts it again whenever it raises."""
    ids.request_id.set(None)
    budget = RestartBudget()
    while True:
        try:
            return await task()
        except* Exception:
            log.exception("A background task crashed", extra={"fields": {"task": name}})
            budget.spend()
        await trio.sleep_until(budget.resting_until)


@contextmanager
def _answering_refusals(envelopes: Sequence[Envelope]) -> Iterator[None]:
    try:
        yield
    except GreenroomError as error:
        _answer_all(envelopes, error)


def _answer_all(envelopes: Sequence[Envelope], error: GreenroomError) -> None:
    for envelope in envelopes:
        envelope.answer(error)
