"""The actor that turns one subject's tasks into memories.

It takes a task under a short lease, which it renews while it works. The transaction that stores
the memories also removes the task from the queue, and only if the lease is still this one. So a
process that was presumed dead, or whose subject was erased meanwhile, writes nothing.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec
import trio
from msgspec.structs import asdict

from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.actors.mailbox import Envelope
from greenroom.actors.model import Model, ModelBusy
from greenroom.actors.supervisor import supervised
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import new_id
from greenroom.runtime.knowledge.extraction import (
    Extracted,
    as_said,
    extraction_request,
    read_extraction,
    verbatim,
)
from greenroom.runtime.knowledge.learning import Draft, draft, learn
from greenroom.runtime.knowledge.memories import StoredMemory
from greenroom.runtime.knowledge.tasks import Work
from greenroom.runtime.limits import Limits
from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.waiting import background
from greenroom.storage.knowledge.memories import (
    MEMORIES,
    TASKS,
    Embedded,
    load_served,
    load_standing,
    save_changes,
)

log = logging.getLogger("greenroom.memory")

KEPT_MS = 30 * 86_400_000  # An ended task, and with it its idempotency key.
# The model is shown this many of the latest memories, and as many that resemble the messages.
CONTEXT_MEMORIES = 25
QUERY_CHARS = 2000

Lease = dict[str, str]  # The parameters by which a statement finds a task that is still ours.


class MemoryActor:
    def __init__(
        self, knowledge: Knowledge, model: Model | None, limits: Limits, workspace_id: str
    ) -> None:
        self._knowledge = knowledge
        self._database = knowledge.database
        self._clock = knowledge.clock
        self._tuning = knowledge.tuning
        self._model = model
        self._limits = limits
        self._workspace_id = workspace_id

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        for envelope in envelopes:
            await self._take(envelope.message)
            envelope.answer(None)

    async def _take(self, task_id: str) -> None:
        lease = {"workspace_id": self._workspace_id, "task_id": task_id, "lease": new_id("lease")}
        async with self._knowledge.changing(self._workspace_id) as transaction:
            now = self._clock.now_ms()
            claimed = await transaction.rows(
                TASKS.claim(**lease, now=now, due_at=now + self._tuning.lease_ms)
            )
            if claimed:
                await transaction.execute(TASKS.set_status.picking(lease, status="running"))
        for attempts, work in claimed:
            await self._attempt(msgspec.json.decode(work, type=Work), lease, attempts)

    async def _attempt(self, work: Work, lease: Lease, attempts: int) -> None:
        # Attempts are counted as they begin, so that a task which kills its process ends too.
        if attempts > self._limits.task_attempts:
            return await self._fail(work, lease, "Every attempt at the task was interrupted.")
        try:
            async with background() as nursery:
                nursery.start_soon(supervised, "lease renewal", partial(self._renew, lease))
                await self._carry_out(work, lease)
        except GreenroomError as error:
            if isinstance(error, ModelBusy) or error.code == "overloaded":
                # It has waited too long behind other work, which says nothing about the task.
                log.info("The task %s will wait its turn again: %s", work.task_id, error)
                delay = self._tuning.retry_delay(1, error.retry_after)
                return await self._put_back(lease, delay, attempts - 1)
            log.warning("Attempt %d at the task %s failed: %s", attempts, work.task_id, error)
            if attempts == self._limits.task_attempts:
                return await self._fail(work, lease, error.message)
            delay = self._tuning.retry_delay(attempts, error.retry_after)
            await self._put_back(lease, delay, attempts)

    async def _renew(self, lease: Lease) -> None:
        while True:
            await trio.sleep(self._tuning.renewal_seconds)
            with suppress(GreenroomError):  # At worst another process does the work instead.
                async with self._database.transaction() as transaction:
                    due_at = self._clock.now_ms() + self._tuning.lease_ms
                    await transaction.rows(TASKS.postpone(**lease, due_at=due_at))

    async def _carry_out(self, work: Work, lease: Lease) -> None:
        drafts = await self._knowledge.screeners.run(draft, work, await self._facts(work))
        embedded = await self._embed(work, drafts)
        async with self._knowledge.changing(self._workspace_id) as transaction:
            if await self._dequeue(transaction, work, lease):
                standing = await load_standing(transaction, work.workspace_id, work.scope, drafts)
                changes, memory_ids = learn(drafts, standing)
                await save_changes(transaction, work.caller, work.request_id, changes, embedded)
                await self._end(transaction, lease, memory_ids, None)

    async def _embed(self, work: Work, drafts: Sequence[Draft]) -> Embedded:
        """A rehearsal without the lock shows which texts will need a vector."""
        standing = await load_standing(self._database, work.workspace_id, work.scope, drafts)
        return await self._knowledge.embed(c.memory for c in learn(drafts, standing).changes)

    async def _facts(self, work: Work) -> list[Extracted]:
        off_loop, messages = self._knowledge.screeners.run, work.messages
        if work.method == "verbatim":
            return await off_loop(verbatim, messages)
        if work.method == "as_said":
            return await off_loop(as_said, messages, work.memory_type)
        if self._model is None:
            raise GreenroomError("upstream_failed", "The task needs a model, and none is set up.")
        known = await self._context(work)
        request = await off_loop(
            extraction_request, messages, work.memory_type, known, self._clock.now_ms()
        )
        completion = await self._model.complete(request, (work.workspace_id, "tasks"))
        most = self._limits.memory_text_bytes
        return await off_loop(read_extraction, completion, messages, known, most)

    async def _context(self, work: Work) -> list[StoredMemory]:
        latest = MEMORIES.latest_served(
            workspace_id=work.workspace_id, **asdict(work.scope), limit=2 * CONTEXT_MEMORIES + 1
        )
        ids = [id for (id,) in await self._database.rows(latest)]
        if len(ids) > 2 * CONTEXT_MEMORIES:
            query = " ".join(message["content"] for message in work.messages)[-QUERY_CHARS:]
            found = await self._knowledge.search.find(
                [work.workspace_id], work.scope.selection({}), query, CONTEXT_MEMORIES
            )
            ids[CONTEXT_MEMORIES:] = [match.id for match in found.matches]
        places = [(work.workspace_id, id) for id in sorted(ids)]
        return await load_served(self._database, work.scope, places)

    async def _put_back(self, lease: Lease, seconds: float, attempts: int) -> None:
        async with self._knowledge.changing(self._workspace_id) as transaction:
            due_at = self._clock.now_ms() + int(1000 * seconds)
            if await transaction.rows(TASKS.put_back(**lease, due_at=due_at, attempts=attempts)):
                await transaction.execute(TASKS.set_status.picking(lease, status="queued"))

    async def _fail(self, work: Work, lease: Lease, reason: str) -> None:
        async with self._knowledge.changing(self._workspace_id) as transaction:
            if await self._dequeue(transaction, work, lease):
                await self._end(transaction, lease, [], reason)

    async def _dequeue(self, transaction: Transaction, work: Work, lease: Lease) -> bool:
        """The fence. If the task is still ours, it leaves the queue and the next becomes due."""
        if (place := await transaction.value(TASKS.dequeue(**lease))) is None:
            return False
        await transaction.execute(
            TASKS.call_next.picking(
                lease | asdict(work.scope), place=place + 1, now=self._clock.now_ms()
            )
        )
        return True

    async def _end(
        self, transaction: Transaction, lease: Lease, ids: list[str], error: str | None
    ) -> None:
        await transaction.execute(
            TASKS.end.picking(
                lease,
                status="failed" if error else "succeeded",
                memory_ids=as_text(ids),
                error=error,
                expires_at=self._clock.now_ms() + KEPT_MS,
            )
        )
