"""Running the timers that are due.

Every process looks a few times a second for workspaces that have some, and starts a task for
each. That reads a batch of the oldest, posts them all to their committers, where they share waves,
and reads the next batch once they are answered. Nothing is claimed: see `runtime/calls/timers.py`.

A function whose timers are not answered soon is *busy*, and the task goes on without it. So is,
for a moment, one whose timers came to nothing, as when another server is ahead of this one.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import trio

from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.dispatcher import Dispatcher
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.mailbox import Envelope
from greenroom.runtime.access.accounts import StoredWorkspace
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.timers import TimerJob
from greenroom.runtime.effects.schedules import CRONS, Timer, must_rest
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Programs
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import KIB, MIB
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.storage.access.accounts import ACCOUNTS
from greenroom.storage.effects.schedules import SQL, due_timers, due_workspaces

log = logging.getLogger("greenroom.timers")

BATCH_SIZE = 256  # And a quarter of `waiting_calls`, so that callers keep most of a mailbox.
HELD_BYTES = 64 * MIB  # Of timers under way. Past this, no more are read.
CHAIN_LOGGED_EVERY = 1000  # Runs. An endless chain makes that many in about a quarter of an hour.
PATIENCE_SECONDS = 0.5  # For a batch's answers, and the rest after a batch that came to nothing.


@dataclass(frozen=True)
class TimerTuning:
    look_seconds: float = 0.25
    workspaces: int = 32  # That have a batch in hand. Past it, workspaces take turns.


class _Ready(NamedTuple):
    plan: Plan
    programs: Programs


class Timers:
    def __init__(
        self,
        resources: WaveResources,
        definitions: DefinitionCache,
        programs: ProgramCache,
        dispatcher: Dispatcher,
        tuning: TimerTuning,
    ) -> None:
        self._database, self._clock = resources.database, resources.clock
        self._resources, self._metrics = resources, resources.metrics
        self._batch_size = max(1, min(BATCH_SIZE, resources.limits.waiting_calls // 4))
        self._definitions = definitions
        self._programs = programs
        self._dispatcher = dispatcher
        self._tuning = tuning
        self._serving: set[str] = set()
        self._turns = trio.CapacityLimiter(tuning.workspaces)  # First come, first served.
        self._busy: set[tuple[str, str]] = set()  # By workspace and function id.
        self._held_bytes = 0
        self._is_stopped = False

    def stop(self) -> None:
        """Those that are posted go on. The others are still in the database."""
        self._is_stopped = True

    async def run(self) -> None:
        self._serving.clear()  # Of a run that crashed.
        async with trio.open_nursery() as nursery:
            while not self._is_stopped:
                await trio.sleep(self._tuning.look_seconds)
                with suppress(GreenroomError):  # /healthz reports a database that is away.
                    for workspace_id in await due_workspaces(self._database, self._clock.now_ms()):
                        if workspace_id not in self._serving:
                            self._serving.add(workspace_id)
                            nursery.start_soon(self._serve, workspace_id, nursery)

    async def earliest(self) -> int | None:
        """When the next of any workspace is due."""
        at: int | None = await self._database.value(SQL.earliest())
        return at

    async def fire_some(self) -> None:
        """A batch of each workspace, now, for a test that moves the clock."""
        for workspace_id in await due_workspaces(self._database, now := self._clock.now_ms()):
            batch = await due_timers(self._database, workspace_id, now, self._batch_size)
            for posted in (await self._post(await self._runner(workspace_id), batch)).values():
                await self._see_through(posted)

    async def _serve(self, workspace_id: str, nursery: trio.Nursery) -> None:
        """It queues anew for each batch, since a workspace may always have more that are due."""
        try:
            async with self._turns:
                runner = await self._runner(workspace_id)
            while True:
                async with self._turns:
                    if not await self._fire_batch(runner, nursery):
                        break
        except GreenroomError as error:
            log.debug("Timers will be taken up again: %s", error)
        finally:
            self._serving.discard(workspace_id)

    async def _fire_batch(self, runner: Caller, nursery: trio.Nursery) -> bool:
        """False if there was none to take."""
        if self._is_stopped or self._held_bytes >= HELD_BYTES:
            return False
        workspace_id, now = runner.workspace_id, self._clock.now_ms()
        busy = [function for whose, function in self._busy if whose == workspace_id]
        batch = await due_timers(self._database, workspace_id, now, self._batch_size, busy)
        answered = []
        for function_id, posted in (await self._post(runner, batch)).items():
            answered.append(event := trio.Event())
            await nursery.start(self._attend, (workspace_id, function_id), posted, event)
        with trio.move_on_after(PATIENCE_SECONDS):
            for event in answered:
                await event.wait()
        return bool(batch)

    async def _runner(self, workspace_id: str) -> Caller:
        """No key and no person, so no policy either."""
        query = ACCOUNTS.find_workspaces(id=workspace_id)
        (workspace,) = await self._database.all(query, StoredWorkspace)
        return workspace.entered_by(Caller(workspace.account_id, "master"))

    async def _post(self, runner: Caller, batch: Sequence[Timer]) -> dict[str, list[Envelope]]:
        """By function id. All is loaded first, so that they enter the mailboxes in their order."""
        ready: dict[tuple[str, str], _Ready | None] = {}
        for timer in batch:
            if (kind := (timer.schedule.function_id, timer.place.datastore)) not in ready:
                ready[kind] = await self._prepare(runner.workspace_id, timer)
        posted: dict[str, list[Envelope]] = {id: [] for id, _ in ready}
        for timer in () if self._is_stopped else batch:
            if found := ready[timer.schedule.function_id, timer.place.datastore]:
                job = TimerJob(CallContext(runner, None, self._clock.now_us()), found.plan, timer)
                job.programs = found.programs
                with suppress(GreenroomError):  # A full mailbox. It stays due.
                    posted[timer.schedule.function_id].append(self._send(job))
        return posted

    async def _prepare(self, workspace_id: str, timer: Timer) -> _Ready | None:
        with suppress(GreenroomError):
            for _ in range(2):
                plan = await self._definitions.for_stored_call(
                    workspace_id, timer.function, timer.place.datastore
                )
                target = plan.functions[timer.function]
                if target and target.function.id == timer.schedule.function_id:
                    return _Ready(plan, await self._programs.load(workspace_id, plan.modules))
                plan.is_outdated = True  # It may be that of an earlier function of this name.
        return None

    def _send(self, job: TimerJob, *, is_slow: bool = False) -> Envelope:
        written = () if is_slow else [name for name in job.plan.habits.written if name != CRONS]
        return self._dispatcher.post(job, written, f"timers of {job.call.function.name}")

    async def _attend(
        self,
        function: tuple[str, str],
        posted: list[Envelope],
        answered: trio.Event,
        task_status: trio.TaskStatus[None],
    ) -> None:
        weight = sum(KIB + len(envelope.message.call.invocation.arguments) for envelope in posted)
        self._busy.add(function)
        self._held_bytes += weight
        try:
            task_status.started()
            if not await self._see_through(posted):
                answered.set()
                await trio.sleep(PATIENCE_SECONDS)
        finally:
            self._busy.discard(function)
            self._held_bytes -= weight
            answered.set()

    async def _see_through(self, posted: Sequence[Envelope]) -> bool:
        """Whether anything came of them. Those that did not commit are found again."""
        has_moved, waiting = False, list(posted)
        for envelope in waiting:
            job: TimerJob = envelope.message
            try:
                if (outcome := await envelope.wait()) is NotYet.TOO_SLOW:
                    waiting.append(self._send(job, is_slow=True))
                elif outcome is NotYet.OUTDATED:
                    has_moved = job.plan.is_outdated = True
                else:
                    self._observe(job, outcome)
                    has_moved = True
            except GreenroomError as error:
                if error.code != "not_found":  # Then it has been run or removed by another.
                    self._metrics.timer_runs.labels("postponed").inc()
                    name = job.call.function.name
                    log.warning("A timer of %r did not run, and is still due: %s", name, error)
        return has_moved

    def _observe(self, job: TimerJob, answer: ToolCall) -> None:
        self._resources.observe(job.call, answer, answer.duration_ms / 1000)
        outcome = "waiting" if answer.approval_id else answer.outcome
        self._metrics.timer_runs.labels(outcome).inc()
        name, schedule = job.call.function.name, job.timer.schedule
        self._metrics.timer_lateness.observe(max(self._clock.now_ms() - schedule.at, 0) / 1000)
        if outcome == "failed":
            attempt = schedule.attempts + 1
            message = "The timer %s of %r failed in attempt %d: %s."
            log.warning(message, schedule.id, name, attempt, answer.error_code)
        elif must_rest(schedule.chain):
            self._metrics.timer_rests.inc()
            if schedule.chain % CHAIN_LOGGED_EVERY == 0:
                message = "%d timers have led to one of %r without a pause, so the chain is slowed."
                log.warning(message, schedule.chain, name)
