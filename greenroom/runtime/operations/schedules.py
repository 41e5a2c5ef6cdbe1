"""The operations `schedule` and `unschedule`. A timer commits or vanishes with its job's writes."""

from greenroom.runtime.documents import encode_as_written, raw_members
from greenroom.runtime.effects.schedules import (
    AT_ONCE_MS,
    REST_MS,
    ScheduleKey,
    ScheduleState,
    SetSchedule,
    StoredSchedule,
    Unschedule,
    backlog_share,
    must_rest,
)
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import Problem
from greenroom.runtime.ids import new_id
from greenroom.runtime.operations.backlogs import grow, is_over
from greenroom.runtime.operations.writer import Cause, Refused, Writer
from greenroom.runtime.transactions.datastores import OperationResult
from greenroom.runtime.transactions.functions import Function


def schedule(writer: Writer, operation: SetSchedule) -> OperationResult:
    tx, (place, cause) = writer.tx, _place(writer, operation)
    target = _target(writer, cause, operation)
    previous: ScheduleState | None = tx.get(place)
    if previous and previous.function_id != target.id:
        rule = f"its key has a timer of another function than {target.name!r}"
        cure = "Give each function's timers keys of their own, or unschedule that one first."
        raise writer.refusal("invalid", Problem(f"{rule}. {cure}", rule))
    # Each number keeps its digits, since it may be meant for a Decimal.
    arguments = writer.encoded(raw_members(encode_as_written(operation.get("arguments") or {})))
    now = tx.job.context.accepted_at
    at = operation.get("at") or now + (operation.get("after_ms") or 0)
    chain = cause.chain if at < now + AT_ONCE_MS else 0
    stored = StoredSchedule(
        id=new_id("sch"),
        revision=1,
        status="pending",
        person=cause.person,
        function_id=target.id,
        is_unlinked=cause.is_unlinked,
        arguments=arguments,
        at=now + REST_MS if must_rest(chain) else at,
        chain=chain,
    )
    _replace(writer, place, previous, stored)
    writer.last_scheduled = writer.index
    writer.audited.append(("schedule.set", place.datastore, stored.id, 1))
    return OperationResult("schedule", place.datastore, place.key, created=previous is None)


def unschedule(writer: Writer, operation: Unschedule) -> OperationResult | NotYet:
    tx, (place, _) = writer.tx, _place(writer, operation)
    if not tx.fetch([place]):  # It is mostly there, and its id cannot be guessed.
        return NotYet.NEEDS_ROWS
    if previous := tx.get(place):
        _replace(writer, place, previous, None)
        writer.audited.append(("schedule.removed", place.datastore, previous.id, previous.revision))
    return OperationResult("unschedule", place.datastore, place.key, deleted=bool(previous))


def put_schedule(tx: Transaction, place: ScheduleKey, schedule: StoredSchedule | None) -> None:
    """Also keeps count of how far the wave has grown each backlog."""
    for state, sign in ((tx.get(place), -1), (schedule, 1)):
        if state and backlog_share(place, state):
            for whose in ("", state.person) if state.person else ("",):
                grow(tx, "schedules", whose, sign)
    tx.put(place, schedule)


def require_room(writer: Writer, index: int) -> None:
    """Once all operations are applied. A call that adds no more than it removes always passes."""
    tx, person = writer.tx, writer.cause and writer.cause.person
    if is_over(tx, "schedules", "", most := tx.limits.pending_schedules):
        what = "pending schedules and unused signals"
        problem = f"the workspace may have {most} {what} (the limit pending_schedules)."
    elif person and is_over(
        tx, "schedules", person, most := tx.limits.pending_schedules_per_person
    ):
        name = "pending_schedules_per_person"
        problem = f"one person may cause {most} pending schedules (the limit {name})."
    else:
        return
    raise Refused("invalid", index, Problem(problem))


def _replace(
    writer: Writer, place: ScheduleKey, previous: ScheduleState | None, new: StoredSchedule | None
) -> None:
    put_schedule(writer.tx, place, new)
    if previous and previous.status == "waiting":
        writer.removed_waiting += (previous.id,)


def _place(writer: Writer, operation: SetSchedule | Unschedule) -> tuple[ScheduleKey, Cause]:
    assert writer.cause  # A batch has no such operation.
    function, policy = writer.cause.function, writer.visibility.policy
    if not function.app:
        writer.require_writable_key(operation["datastore"], operation["key"])
    # An app's author does not choose where its timers are kept, so any of its datastores will do.
    elif not any(map(policy.may_write_some_record, function.writes)):
        problem = Problem("this key may write none of the app's records, and so no timer.")
        raise writer.refusal("denied", problem)
    if function.runs_as != "backend":
        problem = Problem(f"{operation['op']} needs a version with runs_as: backend.")
        raise writer.refusal("invalid", problem)
    return ScheduleKey(operation["datastore"], operation["key"]), writer.cause


def _target(writer: Writer, cause: Cause, operation: SetSchedule) -> Function:
    name = operation["function"]
    if name not in cause.function.schedules:
        rule = "its function is not among the function's schedules"
        # The name may have come from a stored record.
        problem = Problem(
            f"{name!r} is not among the function's schedules.", rule, public=f"{rule}."
        )
    elif (target := writer.tx.job.plan.targets[name]) is None:
        problem = Problem(f"there is no function {name!r} to schedule.")
    elif not target.function.internal:
        problem = Problem(f"{name!r} cannot be scheduled, since its live version is not internal.")
    elif violation := writer.tx.violation(target.parameters, operation.get("arguments") or {}):
        problem = violation.in_value(f"the arguments do not fit the parameters of {name!r}")
    else:
        return target.function
    raise writer.refusal("invalid", problem)
