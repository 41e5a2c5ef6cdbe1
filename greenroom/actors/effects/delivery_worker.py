"""Delivering for one webhook, under its lease, for as long as there is something to do.

A *step* reads the webhook and what is due, and then stores in one round trip the outcomes so far,
the new position and the lease. Only then is anything posted, and attempts go on during later steps.
A crash loses no more than outcomes: their deliveries are still pending, for the next holder.
"""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

import trio
from msgspec.structs import replace

from greenroom.actors.effects.webhook_tuning import Sender, WebhookTuning
from greenroom.actors.metrics import Metrics
from greenroom.runtime.clock import Clock
from greenroom.runtime.documents import encode
from greenroom.runtime.effects.deliveries import Outcome, Tried, paced
from greenroom.runtime.effects.secrets import Secrets
from greenroom.runtime.effects.webhooks import StoredWebhook
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import new_token
from greenroom.storage.effects.deliveries import Parcel, Taken, advance, take
from greenroom.storage.effects.webhooks import find_webhook
from greenroom.storage.engine.database import Database

log = logging.getLogger("greenroom.webhooks")

# Attempts at a time: at first and after a failure, and while they succeed.
FEW_ATTEMPTS, MANY_ATTEMPTS = 8, 16
QUEUED = 64  # Read ahead while they succeed, so that many share a step.


@dataclass(frozen=True)
class DeliveryResources:
    database: Database
    clock: Clock
    metrics: Metrics
    tuning: WebhookTuning
    open_sender: Callable[[], Awaitable[Sender]]
    secrets: Secrets


class Assignment(NamedTuple):
    workspace_id: str
    name: str
    id: str


class DeliveryWorker:
    def __init__(self, resources: DeliveryResources, assignment: Assignment) -> None:
        self._resources = resources
        self._assignment = assignment
        self._token = new_token()
        self._webhook: StoredWebhook | None = None  # As last stored, once it has the lease.
        self._queued: deque[Parcel] = deque()
        self._under_way: set[int] = set()
        self._tried: list[Tried] = []  # Not stored yet.
        self._is_succeeding = False
        self._is_ending = False
        self._deadline = math.inf
        self._needs_step = trio.Event()

    @property
    def has_begun(self) -> bool:
        """Whether it has taken the lease, and with that begun its first attempts."""
        return self._webhook is not None

    def end(self, within: float = math.inf) -> None:
        """It begins no more attempts. Those that outlast the time are left to the next holder."""
        self._is_ending = True
        self._deadline = min(self._deadline, trio.current_time() + within)
        self._queued.clear()

    async def run(self) -> None:
        async with aclosing(await self._resources.open_sender()) as sender:
            async with trio.open_nursery() as attempts:
                while (holds := await self._try_step()) and trio.current_time() < self._deadline:
                    self._begin_attempts(attempts, sender)
                    with trio.move_on_after(self._resources.tuning.poll_seconds):
                        await self._needs_step.wait()
                attempts.cancel_scope.cancel()
            if holds:
                self._under_way.clear()
                await self._try_step()

    @property
    def _width(self) -> int:
        return MANY_ATTEMPTS if self._is_succeeding else FEW_ATTEMPTS

    @property
    def _room(self) -> int:
        if not self._is_succeeding:
            return FEW_ATTEMPTS - len(self._queued) - len(self._under_way)
        return QUEUED - len(self._queued) if len(self._queued) < MANY_ATTEMPTS else 0

    def _lease_ms_left(self) -> int:
        return self._webhook.leased_until - self._resources.clock.now_ms() if self._webhook else 0

    def _begin_attempts(self, attempts: trio.Nursery, sender: Sender) -> None:
        if any(tried.stops_others for tried in self._tried):
            return  # The next step stores that, and empties the queue.
        while self._queued and len(self._under_way) < self._width and self._lease_ms_left() > 0:
            parcel = self._queued.popleft()
            self._under_way.add(parcel.delivery.sequence)
            attempts.start_soon(self._attempt, attempts, sender, parcel)

    async def _attempt(self, attempts: trio.Nursery, sender: Sender, parcel: Parcel) -> None:
        assert self._webhook
        clock, url = self._resources.clock, self._webhook.url
        outcome = await self._post(sender, self._webhook, parcel)
        self._under_way.remove(parcel.delivery.sequence)
        self._tried.append(tried := Tried.of(parcel.delivery, url, outcome, clock.now_ms()))
        self._resources.metrics.delivery_attempts.labels(tried.delivery.status).inc()
        self._is_succeeding = outcome.error is None
        self._begin_attempts(attempts, sender)
        if self._room > 0 or tried.stops_others:
            self._needs_step.set()

    async def _post(self, sender: Sender, webhook: StoredWebhook, parcel: Parcel) -> Outcome:
        body, now = encode(parcel.event), self._resources.clock.now_ms()
        try:
            headers = webhook.headers_of_post(self._resources.secrets, parcel.event.id, body, now)
        except GreenroomError as error:
            return Outcome(error.message)
        return await sender.post(webhook.url, headers, body)

    async def _try_step(self) -> bool:
        """Says whether to go on. A step that failed is repeated for as long as the lease lasts."""
        self._needs_step = trio.Event()
        try:
            return await self._step()
        except GreenroomError as error:
            log.debug("Deliveries were not stored: %s", error)  # /healthz reports it.
            return self._lease_ms_left() > 0

    async def _step(self) -> bool:
        database, lease_ms = self._resources.database, self._resources.tuning.lease_ms
        stored = await find_webhook(database, self._assignment.workspace_id, self._assignment.name)
        now, tried = self._resources.clock.now_ms(), self._tried.copy()
        if not (stored and self._may_hold(stored, now)):
            return False
        webhook = paced(stored, tried, now)
        taken = await self._take(webhook, now)
        has_work = bool(self._queued or self._under_way or taken.parcels or taken.has_more)
        goes_on = has_work or len(self._tried) > len(tried)
        webhook = replace(webhook, position=taken.position)
        if tried or webhook != stored or not goes_on or self._lease_ms_left() < 0.75 * lease_ms:
            holder, until = (self._token, now + lease_ms) if goes_on else (None, now)
            webhook = replace(webhook, holder=holder, leased_until=until)
            deliveries = [*(each.delivery for each in tried), *taken.new]
            disables = stored.enabled and not webhook.enabled
            if not await advance(database, webhook, deliveries, disables=disables):
                self._needs_step.set()
                return True
            if disables:
                log.warning(
                    "The webhook %s of %s is disabled until an admin enables it. %s",
                    webhook.name,
                    webhook.workspace_id,
                    webhook.disabled_reason,
                )
        self._webhook = webhook
        del self._tried[: len(tried)]
        if not self._is_ending:
            self._queued += taken.parcels
        if taken.has_more and not taken.parcels:
            self._needs_step.set()
        return goes_on

    def _may_hold(self, stored: StoredWebhook, now: int) -> bool:
        """A lease that was lost is not taken again: what this worker knows is out of date."""
        is_free = self._webhook is None and stored.leased_until <= now
        return stored.id == self._assignment.id and (is_free or stored.holder == self._token)

    async def _take(self, webhook: StoredWebhook, now: int) -> Taken:
        if self._is_ending or not webhook.enabled or webhook.paused_until:
            self._queued.clear()
        elif self._room > 0:
            waiting: list[Parcel | Tried] = [*self._queued, *self._tried]
            held = self._under_way | {each.delivery.sequence for each in waiting}
            return await take(self._resources.database, webhook, self._room, held, now)
        return Taken(webhook.position)
