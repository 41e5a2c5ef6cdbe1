"""A timer's run: a call that reads its own schedule, and whose first change removes it.

So two servers may fire one timer, and a payment may unschedule it meanwhile. Only one of them
passes the check of its commit, and the others are played again and find the schedule gone.
"""

from msgspec.structs import replace

from greenroom.runtime.access.context import BEING_ERASED, CallContext, ErasureKey
from greenroom.runtime.calls.call import Call
from greenroom.runtime.documents import JsonObject, canonical
from greenroom.runtime.effects.cron import next_tick
from greenroom.runtime.effects.schedules import (
    CRONS,
    ScheduleKey,
    ScheduleState,
    StoredSchedule,
    Timer,
    tick_schedule,
)
from greenroom.runtime.engine.job import STARVED
from greenroom.runtime.engine.wave import Overlay, Overtime
from greenroom.runtime.errors import CallFailed, not_found
from greenroom.runtime.operations.schedules import put_schedule
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall


class Firing(Call):
    """Its outcome is `not_found` if the schedule is no longer as it was found."""

    def __init__(self, context: CallContext, plan: Plan, timer: Timer) -> None:
        """The plan writes the schedule's datastore, whether or not the function does."""
        super().__init__(context, plan, canonical(timer.schedule.arguments), {"name": ""})
        self.timer = timer
        self.chain = timer.schedule.chain + 1

    def _play(self, overlay: Overlay) -> ToolCall:
        place, schedule = self.timer.place, self._claim(overlay)
        self.caused_by, self.is_unlinked = schedule.person, schedule.is_unlinked
        successor = self._next_tick(overlay.now) if self.timer.is_next_tick else None
        put_schedule(overlay, place, successor)
        answer = self._attempt(overlay)
        if answer.error_code:  # All its changes are discarded.
            if self.timer.is_next_tick:  # It is tried again apart, and holds up no later tick.
                put_schedule(overlay, place, successor)
                place = ScheduleKey(CRONS, f"{place.key} {schedule.id}")
            error = f"{answer.error_code}: {answer.text}"
            put_schedule(overlay, place, schedule.after_failure(error, overlay.now))
        return answer

    def _claim(self, overlay: Overlay) -> StoredSchedule:
        place, found = self.timer.place, self.timer.schedule
        guess = ScheduleState(
            found.id, found.revision, found.status, found.person, found.function_id
        )
        state = overlay.get(place, guess)
        has_datastore = place.datastore == CRONS or self.plan.datastores[place.datastore]
        if not (
            has_datastore and state and (state.id, state.revision) == (found.id, found.revision)
        ):
            raise not_found("schedule")
        # An erasure that takes steps may be past the datastore in which this run would link anew.
        erasure = found.person and ErasureKey.of(self.context.caller, found.person)
        if erasure and overlay.get(erasure) == BEING_ERASED:
            return replace(found, person=None, is_unlinked=True)
        return found

    def _next_tick(self, now: int) -> StoredSchedule | None:
        """It follows now, so all the ticks that were missed have become this one."""
        plan = self.plan.functions[self.function.name]
        assert plan
        cron = self.function.cron
        at = next_tick(cron, plan.zone, max(now, self.timer.schedule.at)) if cron else None
        return None if at is None else tick_schedule(self.function.id, at)

    def _transact(self, overlay: Overlay) -> tuple[str, int]:
        if not self.function.enabled:
            raise CallFailed("executor_failed", "The function is disabled.", "it is disabled")
        if not self.function.internal:
            text = "The function's live version is not internal."
            raise CallFailed("executor_failed", text, "its live version is not internal")
        try:
            return super()._transact(overlay)
        except Overtime:
            if not self.has_overrun:
                raise
            # No caller is there to see an error, so this uses up an attempt like any failure.
            raise CallFailed("timeout", STARVED, "its reads changed during every run") from None

    def _occasion(self) -> JsonObject:
        return {"schedule_id": self.timer.schedule.id}
