"""Making jobs of the timers that are due, for the scheduler. A function's timers are one lane."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from greenroom.actors.effects.scheduler import Batch, Posted
from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.dispatcher import Dispatcher
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.engine.resources import WaveResources
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.timers import TimerJob
from greenroom.runtime.effects.schedules import Timer, must_rest
from greenroom.runtime.engine.transaction import Programs
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import KIB
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.storage.effects.schedules import SQL, due_timers

log = logging.getLogger("greenroom.timers")

CHAIN_LOGGED_EVERY = 1000  # Runs. An endless chain makes that many in about a quarter of an hour.


class _Ready(NamedTuple):
    plan: Plan
    programs: Programs


class DueTimers:
    def __init__(
        self,
        resources: WaveResources,
        definitions: DefinitionCache,
        programs: ProgramCache,
        dispatcher: Dispatcher,
    ) -> None:
        self._database, self._clock = resources.database, resources.clock
        self._metrics = resources.metrics
        self._definitions = definitions
        self._programs = programs
        self._dispatcher = dispatcher

    async def earliest(self) -> int | None:
        at: int | None = await self._database.value(SQL.earliest())
        return at

    async def batches(
        self, runner: Caller, most: int, busy: Collection[str]
    ) -> Mapping[str, Batch]:
        """All is loaded first, so that the timers enter the mailboxes in their order."""
        workspace_id = runner.workspace_id
        due = await due_timers(self._database, workspace_id, self._clock.now_ms(), most, busy)
        ready: dict[tuple[str, str], _Ready | None] = {}
        for timer in due:
            if (kind := (timer.schedule.function_id, timer.place.datastore)) not in ready:
                ready[kind] = await self._prepare(workspace_id, timer)
        posted = {id: Posted(self._dispatcher, f"timers of {id}") for id, _ in ready}
        sizes = dict.fromkeys(posted, 0)
        for timer in due:
            if found := ready[id := timer.schedule.function_id, timer.place.datastore]:
                job = TimerJob(CallContext(runner, None, self._clock.now_us()), found.plan, timer)
                job.programs = found.programs
                posted[id].add(job)
                sizes[id] += KIB + len(timer.schedule.arguments)
        return {id: Batch(sizes[id], partial(self._see_through, posted[id])) for id in posted}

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

    async def _see_through(self, posted: Posted) -> bool:
        has_moved = False
        for job, outcome in await posted.outcomes():
            if isinstance(outcome, ToolCall):
                self._observe(job, outcome)
            if not isinstance(outcome, GreenroomError):
                has_moved = True
            elif outcome.code != "not_found":  # Then it has been run or removed by another.
                self._metrics.timer_runs.labels("postponed").inc()
                name = job.call.function.name
                log.warning("A timer of %r did not run, and is still due: %s", name, outcome)
        return has_moved

    def _observe(self, job: TimerJob, answer: ToolCall) -> None:
        outcome = "waiting" if answer.approval_id else answer.outcome
        self._metrics.timer_runs.labels(outcome).inc()
        name, schedule = job.call.function.name, job.timer.schedule
        self._metrics.timer_lateness.observe(max(self._clock.now_ms() - schedule.at, 0) / 1000)
        if outcome == "failed":
            attempt = schedule.attempts + 1
            message = "The timer %s of %r failed in attempt %d: %s."
            log.warning(message, schedule.id, name, attempt, answer.error_code)
            if schedule.is_last_attempt:
                message = "The timer %s of %r in %s has failed for good: %s."
                workspace_id = job.context.caller.workspace_id
                log.error(message, schedule.id, name, workspace_id, answer.error_code)
        elif must_rest(schedule.chain):
            self._metrics.timer_rests.inc()
            if schedule.chain % CHAIN_LOGGED_EVERY == 0:
                message = "%d timers have led to one of %r without a pause, so the chain is slowed."
                log.warning(message, schedule.chain, name)
