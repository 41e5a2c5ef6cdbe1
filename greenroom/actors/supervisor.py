"""Starts actors when they are first needed, restarts them on a budget, and lets idle ones go."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import trio

from greenroom.actors.mailbox import Letter, Mailbox
from greenroom.runtime import ids
from greenroom.runtime.errors import GreenroomError, outcome_unknown, overloaded, unavailable

log = logging.getLogger("greenroom.actors")

BATCH = 256  # More than a wave can run in its time, and few enough to keep a statement small.
IDLE_SECONDS = 30
MOST_ACTORS = 10_000  # At one time. A request that needs one more is `overloaded`.
# An actor that crashes this often in the window answers `unavailable` while it rests.
RESTARTS, RESTART_WINDOW_SECONDS, REST_SECONDS = 5, 30, 5


class Address(NamedTuple):
    kind: str
    workspace_id: str
    name: str


class Actor(Protocol):
    async def serve(self, letters: Sequence[Letter]) -> None:
        """Letters left unanswered come back first. A `GreenroomError` answers them all."""


class Supervisor:
    def __init__(self, nursery: trio.Nursery, capacity: int) -> None:
        self._nursery = nursery
        self._capacity = capacity
        self._mailboxes: dict[Address, Mailbox] = {}
        self._stopped = False

    def post(self, address: Address, start: Callable[[], Actor], message: object) -> Letter:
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
        crashes: deque[float] = deque(maxlen=RESTARTS)
        resting_until = -float("inf")
        actor: Actor | None = None
        try:
            while letters := await box.take(BATCH, IDLE_SECONDS):
                try:
                    if trio.current_time() < resting_until:
                        raise unavailable(f"This {address.kind} keeps failing; see the log.")
                    actor = actor or start()
                    await actor.serve(letters)
                except GreenroomError as error:
                    _answer_all(letters, error)
                except Exception:
                    log.exception("An actor crashed", extra={"fields": address._asdict()})
                    _answer_all(letters, outcome_unknown("The server hit an internal fault."))
                    actor = None  # It holds nothing that storage does not.
                    crashes.append(now := trio.current_time())
                    if len(crashes) == RESTARTS and now - crashes[0] < RESTART_WINDOW_SECONDS:
                        resting_until = now + REST_SECONDS
        finally:
            del self._mailboxes[address]
            box.abandon()


def _answer_all(letters: Sequence[Letter], error: GreenroomError) -> None:
    for letter in letters:
        letter.answer(error)
