"""Making jobs of the workflows that are due, for the scheduler.

A workflow's lane says what its next step is. A step that calls a function is posted to that
function's committer, like any call. A request takes two jobs, one for its lease and one for what
came of it, and is sent between them by a task of its own.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio

from greenroom.actors.effects.each import read_page
from greenroom.actors.effects.requester import Requester
from greenroom.actors.effects.scheduler import Batch, Posted
from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.dispatcher import Dispatcher
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.steps import (
    CallStep,
    Moved,
    StepJob,
    TakeStep,
    end_page,
    fail_step,
    look_again,
    store_attempt,
    take_lease,
)
from greenroom.runtime.effects.services import Service
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.errors import CallFailed, GreenroomError
from greenroom.runtime.limits import KIB
from greenroom.runtime.transactions.plans import FunctionPlan, Plan
from greenroom.runtime.workflows.attempts import LEASE_MARGIN_MS, TOO_LATE, outgoing, storable
from greenroom.runtime.workflows.state import EACH_LANE, SERVICE_LANE, StoredWorkflow
from greenroom.runtime.workflows.steps import Each, Request, Run, Step
from greenroom.storage.effects.services import find_service
from greenroom.storage.effects.workflows import SQL, due_workflows

log = logging.getLogger("greenroom.workflows")

EACHES_AT_ONCE = 2  # In one lane. Each of them makes a page of jobs.
# Under way in one process. A workspace gets half of what the others leave, so its hanging services
# never take all. Its further requests stay due.
MOST_REQUESTS = 1024
STOP_SECONDS = 5  # What requests under way get at an orderly stop.


class DueWorkflows:
    def __init__(
        self,
        resources: WaveResources,
        definitions: DefinitionCache,
        programs: ProgramCache,
        dispatcher: Dispatcher,
        supervisor: Supervisor,
        requester: Requester,
    ) -> None:
        self._database, self._clock = resources.database, resources.clock
        self._resources = resources
        self._definitions = definitions
        self._programs = programs
        self._dispatcher = dispatcher
        self._supervisor = supervisor
        self._requester = requester
        # Requests by workspace, from before their leases until their outcomes are stored.
        self._under_way: Counter[str] = Counter()
        self._begun = 0

    async def earliest(self) -> int | None:
        """It waits for this process's requests, so that no test moves the clock past a lease."""
        while True:
            await self._settled()
            begun = self._begun
            at: int | None = await self._database.value(SQL.earliest())
            if begun == self._begun:
                return at

    async def drain(self) -> None:
        """Once the scheduler has stopped. A request that outlasts this counts as unanswered."""
        with trio.move_on_after(STOP_SECONDS):
            await self._settled()

    async def batches(
        self, runner: Caller, most: int, busy: Collection[str]
    ) -> Mapping[str, Batch]:
        workspace_id, now, batches = runner.workspace_id, self._clock.now_ms(), {}
        requests = 0  # In these batches, which are not under way yet.
        for (lane,) in await self._database.rows(SQL.due_lanes(workspace_id=workspace_id, now=now)):
            if lane in busy:
                continue
            service, room = None, EACHES_AT_ONCE if lane.startswith(EACH_LANE) else most
            if lane.startswith(SERVICE_LANE):
                name = lane.removeprefix(SERVICE_LANE)
                if service := await find_service(self._database, workspace_id, name):
                    room = min(most, await self._room_at(workspace_id, service, requests))
            if room > 0 and (
                due := await due_workflows(self._database, workspace_id, lane, now, room)
            ):
                requests += len(due) if service else 0
                size = sum(KIB + workflow.size_bytes for workflow in due)
                batches[lane] = Batch(size, partial(self._move_on, runner, due, service, most))
        return batches

    async def _room_at(self, workspace_id: str, service: Service, planned: int) -> int:
        query = SQL.sending(workspace_id=workspace_id, service=service.name)
        sending: int = await self._database.value(query)
        own = self._under_way[workspace_id]
        share = (MOST_REQUESTS - (self._under_way.total() - own)) // 2
        return min(service.concurrency - sending, share - own - planned)

    def _count_requests(self, workspace_id: str, change: int) -> None:
        self._under_way[workspace_id] += change
        if not self._under_way[workspace_id]:
            del self._under_way[workspace_id]

    async def _move_on(
        self, runner: Caller, due: Sequence[StoredWorkflow], service: Service | None, most: int
    ) -> bool:
        held = len(due) if service else 0
        self._begun += held
        self._count_requests(runner.workspace_id, held)
        try:
            jobs = [job for each in due for job in await self._jobs(runner, each, service, most)]
            outcomes = await self._post(jobs, due[0].lane)
        except GreenroomError as error:
            log.debug("Workflows will be taken up again: %s", error)  # /healthz reports it.
            return False
        finally:
            self._count_requests(runner.workspace_id, -held)
        for moved in (outcome for outcome in outcomes if isinstance(outcome, Moved)):
            if service and moved.after.service_in_use:
                self._count_requests(runner.workspace_id, 1)
                send = partial(self._see_request_through, runner, service, moved.after)
                self._supervisor.start_task("a workflow's request", send)
        return any(isinstance(each, Moved) or each is NotYet.OUTDATED for each in outcomes)

    async def _jobs(
        self, runner: Caller, workflow: StoredWorkflow, service: Service | None, most: int
    ) -> list[StepJob]:
        step: TakeStep = look_again
        match workflow.pending:
            case Step(Run(function=name) | Each(function=name), approval_id=None):
                try:
                    return await self._calls(runner, workflow, name, most)
                except CallFailed as failure:
                    step = partial(fail_step, f"{failure.code}: {failure.details}")
            case Step(Request(), is_sending=False) if service:
                step = partial(take_lease, service)
            case Step(Request(service=name), is_sending=False):
                problem = f"There is no service {name!r}. Add [services.{name}] to the project."
                step = partial(fail_step, f"executor_failed: {problem}")
        return [await self._job(runner, workflow, step)]

    async def _calls(
        self, runner: Caller, workflow: StoredWorkflow, name: str, most: int
    ) -> list[StepJob]:
        """The job of a `run`, or those for one page of an `each`. Raises `CallFailed`."""
        plan = await self._plan_of_step(runner.workspace_id, name)
        caller, asked = workflow.caller_beside(runner), workflow.step.asked
        context = CallContext(caller, None, self._clock.now_us())
        _, version = await self._version_of(runner.workspace_id, workflow)
        jobs: list[StepJob] = []
        if isinstance(asked, Each):
            page = await read_page(self._dispatcher, self._resources, caller, plan, workflow, most)
            expected = workflow
            for key in page.keys:
                step = CallStep(context, plan, workflow, (page.query, key))
                jobs.append(StepJob(context, plan, version, expected, step, *jobs[-1:]))
                expected = expected.past(key, 0)
            end = partial(end_page, page.last_key, page.is_last, page.reads_all)
            jobs.append(StepJob(context, plan, version, expected, end, *jobs[-1:]))
        else:
            jobs.append(
                StepJob(context, plan, version, workflow, CallStep(context, plan, workflow))
            )
        modules = plan.modules | ({version.module} if version else set())
        programs = await self._programs.load(runner.workspace_id, modules)
        for job in jobs:
            job.programs = programs
        return jobs

    async def _job(self, runner: Caller, workflow: StoredWorkflow, step: TakeStep) -> StepJob:
        """For a step that calls no function."""
        plan, version = await self._version_of(runner.workspace_id, workflow)
        job = StepJob(
            CallContext(runner, None, self._clock.now_us()), plan, version, workflow, step
        )
        job.programs = await self._programs.load(runner.workspace_id, plan.modules)
        return job

    async def _version_of(
        self, workspace_id: str, workflow: StoredWorkflow
    ) -> tuple[Plan, FunctionPlan | None]:
        for _ in range(2):  # The first may be that of an earlier function of this name.
            plan = await self._definitions.for_call(
                workspace_id, workflow.function, workflow.version
            )
            version = plan.functions[workflow.function]
            if version and version.function.id == workflow.function_id:
                return plan, version
            plan.is_outdated = True
        return plan, None

    async def _plan_of_step(self, workspace_id: str, name: str) -> Plan:
        for _ in range(2):
            plan = await self._definitions.for_step(workspace_id, name)
            app = (live := plan.functions[name]) and live.function.app
            if app and app.kind in ("query", "mutation"):
                return plan
            plan.is_outdated = True
        raise CallFailed("executor_failed", f"The live app has no query or mutation named {name}.")

    async def _post(self, jobs: Sequence[StepJob], lane: str) -> list[object]:
        posted = Posted(self._dispatcher, f"steps in {lane}")
        for job in jobs:
            posted.add(job)
        outcomes = await posted.outcomes()
        for job, outcome in outcomes:
            if isinstance(outcome, Moved):
                self._log_failure(job, outcome)
            elif isinstance(outcome, GreenroomError):
                log.debug("A step of %r is still due: %s", job.expected.function, outcome)
        return [outcome for _, outcome in outcomes]

    async def _see_request_through(
        self, runner: Caller, service: Service, leased: StoredWorkflow
    ) -> None:
        """After a crash the lease runs out. It must not raise, or it would be started again."""
        try:
            await self._send(runner, service, leased)
        except Exception:
            log.exception("A workflow's request crashed")
        finally:
            self._count_requests(runner.workspace_id, -1)

    async def _send(self, runner: Caller, service: Service, leased: StoredWorkflow) -> None:
        lease_end = leased.due_at or 0
        attempt = TOO_LATE
        if self._clock.now_ms() < lease_end - round(1000 * service.timeout_seconds):
            attempt = await self._requester.send(runner.workspace_id, service, outgoing(leased))
            attempt = storable(attempt, leased, self._resources.limits.workflow_bytes)
        # A reply that is stored late is still better than none, unless another job has come first.
        while self._clock.now_ms() < lease_end + LEASE_MARGIN_MS:
            with suppress(GreenroomError):
                job = await self._job(runner, leased, partial(store_attempt, attempt))
                job.is_small &= not attempt.reply or len(attempt.reply.text) < 16 * KIB
                for outcome in await self._post([job], leased.lane):
                    if isinstance(outcome, Moved) or outcome is NotYet.OUT_OF_TURN:
                        return
            await trio.sleep(0.05)

    async def _settled(self) -> None:
        while self._under_way:  # noqa: ASYNC110
            await trio.sleep(0.005)

    def _log_failure(self, job: StepJob, moved: Moved) -> None:
        before, after = moved
        code = after.failure and after.failure.error.partition(":")[0]
        if after.status == "failed":
            message = "The workflow %s of %r in %s has failed for good: %s."
            log.error(message, after.id, after.function, job.context.caller.workspace_id, code)
        elif code and after.failures > before.failures:
            message = "The workflow %s of %r will be tried again: %s."
            log.warning(message, after.id, after.function, code)
