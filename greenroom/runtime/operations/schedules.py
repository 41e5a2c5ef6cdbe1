"""Setting and removing schedules among a job's changes, so that they commit or vanish with them."""

from collections.abc import Mapping
from typing import NamedTuple

from greenroom.runtime.effects.schedules import (
    AT_ONCE_MS,
    REST_MS,
    AddedKey,
    BacklogKey,
    ScheduleKey,
    ScheduleState,
    SetSchedule,
    StoredSchedule,
    Unschedule,
    backlog_share,
    must_rest,
)
from greenroom.runtime.engine.wave import Overlay
from greenroom.runtime.errors import Problem
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.datastores import OperationResult
from greenroom.runtime.transactions.functions import Function
from greenroom.runtime.transactions.plans import FunctionPlan


def put_schedule(
    overlay: Overlay, place: ScheduleKey, schedule: StoredSchedule | None
) -> ScheduleState | None:
    """Returns the one that was there."""
    previous: ScheduleState | None = overlay.get(place)
    overlay.changes[place] = schedule
    for state, sign in ((previous, -1), (schedule, 1)):
        if state and backlog_share(place, state):
            for added in map(AddedKey, ("", state.person) if state.person else ("",)):
                so_far = overlay.changes.get(added, overlay.left_by_others(added) or 0)
                overlay.changes[added] = so_far + sign
    return previous


class Scheduler(NamedTuple):
    """What one call may schedule, and whom its schedules name as their cause."""

    function: Function
    targets: Mapping[str, FunctionPlan | None]
    now: int
    person: str | None
    is_unlinked: bool
    chain: int

    def problem(self, overlay: Overlay, operation: SetSchedule | Unschedule) -> Problem | None:
        if self.function.runs_as != "backend":
            return Problem(f"{operation['op']} needs a version with runs_as: backend.")
        if operation["op"] == "unschedule":
            return None
        name = operation["function"]
        if name not in self.function.schedules:
            rule = "is not among the function's schedules"
            return Problem(f"{name!r} {rule}.", f"its function {rule}")
        if (target := self.targets[name]) is None:
            return Problem(f"there is no function {name!r} to schedule.")
        if not target.function.internal:
            return Problem(f"{name!r} cannot be scheduled, since its live version is not internal.")
        if violation := target.parameters.violation(operation.get("arguments") or {}):
            return violation.in_value(f"the arguments do not fit the parameters of {name!r}")
        previous = overlay.get(ScheduleKey(operation["datastore"], operation["key"]))
        if previous and previous.function_id != target.function.id:
            rule = f"its key has a timer of another function than {name!r}"
            cure = "Give each function's timers keys of their own, or unschedule that one first."
            return Problem(f"{rule}. {cure}", rule)
        return None

    def set(self, overlay: Overlay, operation: SetSchedule, arguments: str) -> OperationResult:
        place = ScheduleKey(operation["datastore"], operation["key"])
        target = self.targets[operation["function"]]
        assert target
        at = operation.get("at") or self.now + (operation.get("after_ms") or 0)
        chain = self.chain if at < self.now + AT_ONCE_MS else 0
        if must_rest(chain):
            at = self.now + REST_MS
        schedule = StoredSchedule(
            new_id("sch"),
            1,
            "pending",
            self.person,
            target.function.id,
            self.is_unlinked,
            arguments,
            at,
            chain=chain,
        )
        previous = put_schedule(overlay, place, schedule)
        overlay.audited.append(("schedule.set", place.datastore, schedule.id, 1))
        return OperationResult("schedule", place.datastore, place.key, created=previous is None)

    def remove(self, overlay: Overlay, operation: Unschedule) -> OperationResult:
        place = ScheduleKey(operation["datastore"], operation["key"])
        overlay.require([place])  # It is mostly there, and its id cannot be guessed.
        if previous := overlay.get(place):
            put_schedule(overlay, place, None)
            identity = (previous.id, previous.revision)
            overlay.audited.append(("schedule.removed", place.datastore, *identity))
        return OperationResult("unschedule", place.datastore, place.key, deleted=bool(previous))

    def excess(self, overlay: Overlay) -> str | None:
        """Once all operations are applied. A call that adds no more than it removes is free."""
        limits = overlay.limits
        if self._passes(overlay, "", most := limits.pending_schedules):
            return f"the workspace may have {most} pending schedules (the limit pending_schedules)."
        most = limits.pending_schedules_per_person
        if self.person and self._passes(overlay, self.person, most):
            name = "pending_schedules_per_person"
            return f"one person may cause {most} pending schedules (the limit {name})."
        return None

    def _passes(self, overlay: Overlay, person: str, limit: int) -> bool:
        before = overlay.left_by_others(key := AddedKey(person)) or 0
        added = overlay.changes.get(key, before)
        return added > before and (
            added > limit or bool(overlay.get(BacklogKey(person, limit - added)))
        )
