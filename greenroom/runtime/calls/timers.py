"""A timer's run: a call that reads its own schedule, and whose first write removes it.

So two servers may fire one timer, and a payment may unschedule it meanwhile. Only one of them
passes the check of its commit. The others are executed again, and find the schedule gone.

A run that asks for approval leaves its schedule `waiting`, and such a one is never due.
"""

from msgspec.structs import replace

from greenroom.runtime.access.context import BEING_ERASED, CallContext, ErasureKey
from greenroom.runtime.calls.asking import attempt_or_ask
from greenroom.runtime.calls.call import Call, Result
from greenroom.runtime.documents import canonical_as_written
from greenroom.runtime.effects.approvals import AskingTimer, timer_fingerprint
from greenroom.runtime.effects.cron import next_tick
from greenroom.runtime.effects.schedules import (
    CRONS,
    ScheduleKey,
    ScheduleState,
    StoredSchedule,
    Timer,
    tick_schedule,
)
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.errors import CallFailed, not_found
from greenroom.runtime.operations.schedules import put_schedule
from greenroom.runtime.operations.writer import Cause
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.tools import ToolCall


def is_being_erased(tx: Transaction, person: str | None) -> bool:
    """An erasure that takes steps may be past the datastore in which a run would link anew."""
    key = person and ErasureKey.of(tx.job.context.caller, person)
    return bool(key and tx.get(key) == BEING_ERASED)


class TimerJob(Job[ToolCall]):
    """Its answer is `not_found` if the schedule is no longer as it was found."""

    def __init__(self, context: CallContext, plan: Plan, timer: Timer) -> None:
        """The plan writes the schedule's datastore, whether or not the function does."""
        super().__init__(context, plan)
        self.timer = timer
        arguments = canonical_as_written(timer.schedule.arguments)
        self.call = Call(context, plan, arguments, shows_details=True)
        self.is_small = len(timer.schedule.arguments) < LOOP_BYTES // 8

    def execute(self, tx: Transaction) -> ToolCall | NotYet:
        call, place, schedule = self.call, self.timer.place, self.claim(tx)
        call.cause = Cause(
            call.function,
            call.id,
            schedule.person,
            schedule.is_unlinked,
            schedule.chain + 1,
            schedule_id=schedule.id,
        )
        successor = self._next_tick(tx.now) if self.timer.is_next_tick else None
        put_schedule(tx, place, successor)
        if isinstance(result := self._attempt(tx, schedule), NotYet):
            return result
        answer = call.record(tx, result, {"schedule_id": schedule.id})
        if answer.approval_id:
            waiting = replace(schedule, revision=schedule.revision + 1, status="waiting")
            put_schedule(tx, place, successor if place.datastore == CRONS else waiting)
        elif answer.error_code == "refused":  # That is an answer, and no reason to try again.
            put_schedule(tx, place, successor)
        elif answer.error_code:  # All its writes have been dropped, the removal too.
            if self.timer.is_next_tick:  # It is tried again apart, and holds up no later tick.
                put_schedule(tx, place, successor)
                place = ScheduleKey(CRONS, f"{place.key} {schedule.id}")
            error = f"{answer.error_code}: {answer.text}"
            put_schedule(tx, place, schedule.after_failure(call.id, error, tx.now))
        return answer

    def claim(self, tx: Transaction) -> StoredSchedule:
        place, found = self.timer.place, self.timer.schedule
        guess = ScheduleState(
            found.id, found.revision, found.status, found.person, found.function_id
        )
        state = tx.get(place, guess)
        has_datastore = place.datastore == CRONS or self.plan.datastores[place.datastore]
        if not (
            has_datastore and state and (state.id, state.revision) == (found.id, found.revision)
        ):
            raise not_found("schedule")
        if is_being_erased(tx, found.person):
            return replace(found, person=None, is_unlinked=True)
        return found

    def _attempt(self, tx: Transaction, schedule: StoredSchedule) -> Result | NotYet:
        if not self.call.function.internal:
            text = "The function's live version is not internal."
            return CallFailed("executor_failed", text, "its live version is not internal")
        place = None if self.timer.place.datastore == CRONS else self.timer.place
        timer = AskingTimer(schedule.id, place, bool(schedule.person) or schedule.is_unlinked)
        return attempt_or_ask(tx, self.call, timer_fingerprint(schedule.id), timer)

    def _next_tick(self, now: int) -> StoredSchedule | None:
        """It follows now, so all the ticks that were missed have become this one."""
        function, zone = self.call.function, self.call.version.zone
        cron = function.cron
        at = next_tick(cron, zone, max(now, self.timer.schedule.at)) if cron else None
        return None if at is None else tick_schedule(function.id, at)
