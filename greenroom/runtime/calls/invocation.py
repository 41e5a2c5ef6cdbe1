"""From arguments to a module's checked output."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NotRequired

import msgspec
from msgspec import Struct
from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.dates import day_at
from greenroom.runtime.documents import (
    JsonObject,
    decode,
    decode_as_written,
    decode_canonical,
    decode_clean,
    encode_sorted,
    may_hold_long_number,
)
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.errors import CallFailed, GreenroomError, Problem
from greenroom.runtime.fields import Label, strict
from greenroom.runtime.limits import Limits
from greenroom.runtime.operations.table import Operation, Operations
from greenroom.runtime.schemas import Schema
from greenroom.runtime.signatures import validated
from greenroom.runtime.transactions.approval_rule import DAY_SECONDS
from greenroom.runtime.transactions.journal import LOG_BYTES, as_document, as_storable
from greenroom.runtime.transactions.plans import FunctionPlan
from greenroom.runtime.transactions.reads import Lookup, input_too_large
from greenroom.runtime.transactions.tools import Debug
from greenroom.runtime.transactions.worlds import new_seed, world_of


class Output(Struct, frozen=True):
    text: str
    result: JsonObject
    operations: list[Operation]
    approval: "AskedApproval | None" = None


class LastRun(Struct, frozen=True):
    stdin: bytes
    fuel_used: int
    outcome: Output | CallFailed
    logs: bytes
    refused_output: bytes  # What a run that failed had written.
    used_world: bool
    used_randomness: bool

    @property
    def output_text(self) -> str:
        if isinstance(self.outcome, Output):
            return self.outcome.text
        return as_storable(self.refused_output)


@strict
class _TransactionOutput(TypedDict):
    result: JsonObject
    operations: NotRequired[Operations | None]


@strict
class AskedApproval(TypedDict):
    """From an app's `require_approval`."""

    shown: Annotated[list[Any], Field(min_length=1)]  # One for each time that it was called.
    by: Label | None
    expires_in: Annotated[int, Field(ge=1, le=365 * DAY_SECONDS)]


@strict
class _AppOutput(_TransactionOutput):
    approval: NotRequired[AskedApproval]


_TRANSACTION_OUTPUT: TypeAdapter[Any] = TypeAdapter(_TransactionOutput)
_APP_OUTPUT: TypeAdapter[Any] = TypeAdapter(_AppOutput)


class Invocation:
    """One version on one set of arguments. It keeps its last run between executions."""

    def __init__(
        self, plan: FunctionPlan, arguments: bytes, context: CallContext, call_id: str
    ) -> None:
        """`arguments` is canonical JSON."""
        self.arguments = arguments
        self.seed = new_seed(plan.function)  # Its owner may replace it before the first run.
        self.runs = 0
        self.last: LastRun | None = None
        self.used: LastRun | None = None  # By its latest execution, unless that failed earlier.
        self.lookups: list[Lookup] = []
        self._retries = 0  # After a failed condition it runs again, even on the same input.
        self._plan = plan
        self._context = context
        self._call_id = call_id
        self._document: JsonObject | None = None

    @property
    def hidden(self) -> set[tuple[str, str]]:
        """The records that were read as null only because of policy."""
        return {record for lookup in self.lookups for record in lookup.hidden}

    @property
    def document(self) -> JsonObject:
        """The input of its last run."""
        assert self._document
        return self._document

    def prefetch(self, tx: Transaction) -> None:
        """Names the rows that it will probably read, for a job that cannot run it yet."""

    def output(self, tx: Transaction, visibility: Visibility) -> Output | CallFailed | NotYet:
        """Raises `CallFailed` if it cannot run. A run is repeated only if its input has changed."""
        self.used, last = None, self.last
        if isinstance(document := self._input(tx, visibility), NotYet):
            return document
        stdin = encode_sorted(document)
        if len(stdin) > tx.limits.input_bytes:
            raise input_too_large(tx.limits)
        retries = tx.job.setbacks.count(NotYet.UNMET_CONDITION)
        if last is None or last.stdin != stdin or retries != self._retries:
            world = world_of(self._plan.function, self._context.accepted_at, self.seed)
            run = tx.run(self._plan.module, stdin, self._plan.budget, world)
            if isinstance(run, NotYet):
                return run
            outcome = run.failure or read_output(run.output, self._plan, tx.limits, tx.violation)
            if tx.needs_thread:  # The check of its output was cut short, so that is not kept.
                return NotYet.NEEDS_THREAD
            self.runs, self._retries = self.runs + 1, retries
            refused = run.output if isinstance(outcome, CallFailed) else b""
            logs = run.stderr[-LOG_BYTES:]
            last = self.last = LastRun(
                stdin, run.fuel_used, outcome, logs, refused, run.used_world, run.used_randomness
            )
        self.used = last
        return last.outcome

    def debug(self, limits: Limits) -> Debug:
        if (run := self.used) is None:
            return Debug(None, None, "")
        return Debug(decode(run.stdin), as_document(run.output_text, limits), as_storable(run.logs))

    def _input(self, tx: Transaction, visibility: Visibility) -> JsonObject | NotYet:
        document = self._document = self._document or self._checked_arguments(tx)
        if not self._plan.reads:
            return document
        reads = document["reads"] = {}
        for step, read in enumerate(self._plan.reads):
            if step == len(self.lookups):
                self.lookups.append(read.look_up(document, visibility, tx.limits))
            lookup = self.lookups[step]
            if (has_changed := lookup.refresh(tx)) is None:
                return NotYet.NEEDS_ROWS
            if has_changed:
                del self.lookups[step + 1 :]  # Their keys may have come from what has changed.
            if tx.is_on_loop and lookup.size_bytes > LOOP_BYTES:
                return NotYet.NEEDS_THREAD
            reads[read.alias] = lookup.entry
        return document

    def _checked_arguments(self, tx: Transaction) -> JsonObject:
        plan, now = self._plan, self._context.accepted_at
        arguments = decode_canonical(self.arguments)
        if problem := tx.violation(plan.parameters, arguments):
            raise CallFailed(
                "invalid_arguments",
                f"The arguments do not fit the tool's parameters: {problem}.",
                f"the arguments do not fit parameters: {problem.rule}",
            )
        if not plan.function.context:
            return {"arguments": arguments}
        known = {"subject": self._context.caller.person, "now": now, "call_id": self._call_id}
        context = {
            name: day_at(now, plan.zone) if name == "today" else known[name]
            for name in sorted(plan.function.context)
            if name == "today" or name in known  # The seed is secret, and travels beside the input.
        }
        return {"arguments": arguments, "context": context}


def read_output(
    output: bytes,
    plan: FunctionPlan,
    limits: Limits,
    check: Callable[[Schema, Any], Problem | None] = Schema.violation,
) -> Output | CallFailed:
    try:
        text = output.decode().strip()
        document = decode_clean(text, limits.json_depth)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, GreenroomError) as error:
        return _invalid_output("is not one usable JSON object", str(error))
    if plan.module.language != "wasm" and not _has_result(document, plan):
        # The author of source never sees the envelope that the other messages speak of.
        return _invalid_output("is not an object: run must return one (in Python, a dict)")
    if not isinstance(document, dict):
        return _invalid_output("is JSON, but not an object")
    result = document
    operations: list[Operation] = []
    approval = None
    if plan.function.uses_datastores:
        # Only a module can print a number that no float holds, and it may be meant for a Decimal.
        is_module = plan.module.language == "wasm"
        if is_module and "operations" in document and may_hold_long_number(output):
            document["operations"] = decode_as_written(text)["operations"]
        try:
            shape = _APP_OUTPUT if plan.function.app else _TRANSACTION_OUTPUT
            envelope = validated(shape, document, limits)
        except GreenroomError as error:
            if (error.field or "").startswith("operations") and isinstance(
                document.get("operations"), list
            ):
                return _malformed_operation(error)
            return _invalid_output('must be {"result", "operations"}', str(error))
        result, operations = envelope["result"], envelope.get("operations") or []
        approval = envelope.get("approval")
    if plan.output and (violation := check(plan.output, result)):
        problem = violation.in_value("output does not fit output_schema")
        text, details = f"The function's {problem.public}", f"The function's {problem}"
        return CallFailed("invalid_output", text, f"its {problem.rule}", details=details)
    return Output(text, result, operations, approval)


def _has_result(document: Any, plan: FunctionPlan) -> bool:
    if plan.function.uses_datastores and isinstance(document, dict):
        document = document.get("result")
    return isinstance(document, dict)


def _malformed_operation(error: GreenroomError) -> CallFailed:
    index = re.match(r"operations\[\d+\]", error.field or "")  # The rest may be the run's words.
    reason = f"{index[0]} is malformed" if index else "it has too many operations"
    text, details = f"An operation was refused: {reason}.", f"An operation was refused: {error}"
    return CallFailed("executor_failed", text, reason, details=details)


def _invalid_output(problem: str, detail: str = "") -> CallFailed:
    """Only `detail` may quote data."""
    text = f"The function's output {problem}"
    details = f"{text}{detail and ': '}{detail.rstrip('.')}."
    return CallFailed("invalid_output", f"{text}.", f"its output {problem}", details=details)
