"""Finding the webhooks that have work, and starting a worker for each.

The database is the queue, so it makes no difference which process committed an event. A commit
tells nobody, and so no webhook can slow one.
"""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import trio

from greenroom.actors.effects.delivery_worker import Assignment, DeliveryResources, DeliveryWorker
from greenroom.actors.effects.network import Network
from greenroom.actors.effects.webhook_tuning import WebhookTuning
from greenroom.actors.metrics import Metrics
from greenroom.actors.poll import Probe
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.clock import Clock
from greenroom.runtime.effects.secrets import Secrets
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.effects.webhooks import SQL
from greenroom.storage.engine.database import Database

log = logging.getLogger("greenroom.webhooks")


class Deliverer:
    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        network: Network,
        secrets: Secrets,
        *,
        clock: Clock,
        metrics: Metrics,
        tuning: WebhookTuning,
    ) -> None:
        self.guard = network.guard
        open_sender = tuning.sender or network.open_sender
        self._resources = DeliveryResources(database, clock, metrics, tuning, open_sender, secrets)
        self._supervisor = supervisor
        self._tuning = tuning
        self._running: dict[Assignment, DeliveryWorker] = {}  # The oldest first.
        self._is_closed = False
        self._news = trio.Event()

    def wake(self) -> None:
        """A webhook has work, or has been changed in this process."""
        self._news.set()

    def close(self) -> None:
        self._is_closed = True
        for worker in self._running.values():
            worker.end(within=self._tuning.stop_seconds)

    async def drain(self) -> None:
        """Once closed. Outcomes are stored and leases given back, so a restart doubles nothing."""
        while self._running:  # noqa: ASYNC110
            await trio.sleep(0.005)

    def probes(self) -> list[Probe]:
        often, seldom = self._tuning.poll_seconds, self._tuning.survey_seconds
        return [
            Probe(often, lambda now: SQL.due(now=now, limit=1), lambda _: self.wake()),
            Probe(seldom, lambda _: SQL.backlog(), self._set_gauges),
        ]

    async def run(self) -> None:
        while not self._is_closed:
            await self._news.wait()
            self._news = trio.Event()
            try:
                await self._assign()
            except GreenroomError as error:
                log.debug("Webhooks could not be looked up: %s", error)  # /healthz reports it.

    def _set_gauges(self, row: Sequence[Any]) -> None:
        _, backlog, oldest_at = row
        metrics, now = self._resources.metrics, self._resources.clock.now_ms()
        metrics.pending_deliveries.set(backlog)
        metrics.oldest_delivery_seconds.set(max(now - (oldest_at or now), 0) / 1000)

    async def _assign(self) -> None:
        most = self._tuning.workers
        query = SQL.due(now=self._resources.clock.now_ms(), limit=most)
        due = [Assignment(*row) for row in await self._resources.database.rows(query)]
        waiting = [each for each in due if each not in self._running and not self._is_closed]
        room = most - len(self._running)
        for worker in islice(self._running.values(), max(len(waiting) - room, 0)):
            if worker.has_begun:  # Or its turn would be wasted. The next poll asks again.
                worker.end()
        for assignment in waiting[:room]:
            self._running[assignment] = DeliveryWorker(self._resources, assignment)
            self._supervisor.start_task("a delivery worker", partial(self._see_through, assignment))

    async def _see_through(self, assignment: Assignment) -> None:
        """After a crash the lease runs out, and a new worker starts from what is stored."""
        try:
            await self._running[assignment].run()
        except Exception:
            log.exception("A delivery worker crashed")
        finally:
            del self._running[assignment]
