"""Running a workflow's code from the top on its stored steps, to learn what it does next.

The code is deterministic, so it asks for the same steps as before, and gets their answers. At the
first new step the run is stopped, as an app's function is at a missing row. Whatever the code does
after that, in a `finally` or otherwise, counts for nothing.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct, convert

from greenroom.runtime.apps.reads import Questions, misuse
from greenroom.runtime.documents import decode_clean, encode, encode_sorted
from greenroom.runtime.effects.requests import path_problem
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import LOOP_BYTES, Transaction
from greenroom.runtime.errors import CallFailed, GreenroomError
from greenroom.runtime.fields import key_problem
from greenroom.runtime.limits import Limits
from greenroom.runtime.queries.query import query_of_app
from greenroom.runtime.runs import World
from greenroom.runtime.transactions.journal import LOG_BYTES, as_storable
from greenroom.runtime.transactions.plans import FunctionPlan
from greenroom.runtime.workflows.state import StoredWorkflow
from greenroom.runtime.workflows.steps import Asked, Each, Request, Step, Wait


class Resumed(Struct, frozen=True):
    """How a run of the code ended: at a new step, with its result as JSON, or with a failure."""

    outcome: Asked | str | CallFailed
    has_diverged: bool = False  # It did not ask for all the stored steps, in their order.
    logs: str = ""


class _StoredSteps(Questions):
    def __init__(self, steps: Sequence[Step], limits: Limits) -> None:
        super().__init__()
        self.taken = 0
        self.new: Asked | None = None
        self._steps = steps
        self._limits = limits

    def _answer_to(self, question: bytes) -> bytes | NotYet:
        try:
            asked: Asked = convert(decode_clean(question.decode(), self._limits.json_depth), Asked)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, GreenroomError):
            raise misuse("asked for a step that is not valid, or cannot be stored") from None
        if self.taken == len(self._steps):
            self.new = _checked(asked, self._limits)
        if self.new or asked != (step := self._steps[self.taken]).asked:
            return NotYet.NEEDS_ROWS
        self.taken += 1
        return encode([step.ended_at, step.answer])


def _checked(asked: Asked, limits: Limits) -> Asked:
    if isinstance(asked, Request) and (problem := path_problem(asked.path)):
        raise misuse(f"made a request whose path is refused: {problem.removesuffix('.')}")
    if isinstance(asked, Wait) and (problem := key_problem(asked.signal, limits)):
        raise misuse(f"waits for a signal whose name {problem.removesuffix('.')}")
    if isinstance(asked, Each):
        query_of_app(asked.datastore, asked.where)
    return asked


class Resumer:
    """One version's code. It remembers its last run from one execution of a job to the next."""

    def __init__(self, version: FunctionPlan) -> None:
        self.version = version
        self._last: tuple[Sequence[Step], Resumed] | None = None

    def moved_on(self, tx: Transaction, workflow: StoredWorkflow) -> StoredWorkflow | NotYet:
        """The workflow, which has no pending step, with its next one or at its end."""
        try:
            resumed = self.run(tx, workflow)
        except CallFailed as failure:  # The code could not be loaded, which may pass.
            return workflow.after_failure(f"{failure.code}: {failure.details}", tx.now)
        if isinstance(resumed, NotYet):
            return resumed
        if isinstance(outcome := resumed.outcome, CallFailed):
            if outcome.refusal and not resumed.has_diverged:
                return workflow.ended("refused", tx.now, refusal=outcome.refusal)
            error = f"{outcome.code}: {outcome.details}"
            if outcome.code == "timeout":  # That depends on the machine, and not only on the code.
                return workflow.after_failure(error, tx.now, resumed.logs)
            return workflow.failed(error, resumed.logs)
        if resumed.has_diverged:
            return workflow.failed(
                "executor_failed: Its code takes other steps than it did before."
            )
        if isinstance(outcome, str):
            return workflow.ended("succeeded", tx.now, result=outcome)
        return _beginning(workflow, outcome, tx.limits)

    def run(self, tx: Transaction, workflow: StoredWorkflow) -> Resumed | NotYet:
        if self._last and self._last[0] == workflow.steps:
            return self._last[1]
        if tx.is_on_loop and workflow.size_bytes > LOOP_BYTES:
            return NotYet.NEEDS_THREAD
        attempts = [_StoredSteps(workflow.steps, tx.limits)]

        def start_reading() -> _StoredSteps:
            attempts.append(_StoredSteps(workflow.steps, tx.limits))
            return attempts[-1]

        context = {"function": workflow.function, "id": workflow.id, "now": workflow.created_at}
        stdin = encode_sorted({"arguments": Raw(workflow.arguments), "context": context})
        world = World(workflow.created_at, bytes.fromhex(workflow.seed), start_reading)
        run = tx.run(self.version.module, stdin, self.version.budget, world)
        if isinstance(run, NotYet):
            return run
        steps = attempts[-1]
        if isinstance(steps.stop, NotYet):
            outcome: Asked | str | CallFailed = steps.new or ""
        else:
            outcome = steps.stop or run.failure or _result_in(run.output, tx.limits)
        logs = as_storable(run.stderr[-LOG_BYTES:]) if isinstance(outcome, CallFailed) else ""
        resumed = Resumed(outcome, steps.taken < len(workflow.steps), logs)
        self._last = (workflow.steps, resumed)
        return resumed


def _result_in(output: bytes, limits: Limits) -> str | CallFailed:
    try:
        if isinstance(decode_clean(text := output.decode(), limits.json_depth), dict):
            return text
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, GreenroomError):
        pass
    return CallFailed("invalid_output", "The workflow's result cannot be stored as JSON.")


def _beginning(workflow: StoredWorkflow, asked: Asked, limits: Limits) -> StoredWorkflow:
    """An answer is stored whatever its size, since its step has happened. So room comes first."""
    size = len(encode(asked))
    needed = workflow.steps_bytes + size + (limits.reply_bytes if type(asked) is Request else 0)
    if len(workflow.steps) >= limits.workflow_steps:
        problem = f"It may take {limits.workflow_steps} steps (the limit workflow_steps)"
    elif needed > limits.workflow_bytes:
        problem = f"Its steps may hold {limits.workflow_bytes} bytes (the limit workflow_bytes)"
    else:
        return workflow.beginning(asked, size)
    return workflow.failed(f"quota_exceeded: {problem}, and the next one would not fit.")
