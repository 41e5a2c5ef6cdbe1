"""Turns a request into a job, and sends it to its actor, again if its plan proves out of date."""

import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from cachetools import TTLCache
from msgspec.structs import replace

from greenroom.actors.engine.committer import Committer
from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.function import FunctionActor
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.engine.querier import Querier
from greenroom.actors.engine.reader import ReaderActor
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.mailbox import Envelope
from greenroom.actors.supervisor import Actor, Address, Supervisor
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.asking import new_call
from greenroom.runtime.calls.call import Call, replayed, request_identity
from greenroom.runtime.calls.invocation import LastRun
from greenroom.runtime.engine.groups import Owners
from greenroom.runtime.engine.job import A, Job
from greenroom.runtime.engine.keys import ReadSet
from greenroom.runtime.engine.wave import Outdated, TooSlow
from greenroom.runtime.errors import GreenroomError, not_found, overloaded
from greenroom.runtime.fields import NAME
from greenroom.runtime.keys import DefinitionKey
from greenroom.runtime.limits import MIB
from greenroom.runtime.queries.query import Query
from greenroom.runtime.records import Record
from greenroom.runtime.transactions.approval_answers import answer_of, binding_in
from greenroom.runtime.transactions.datastores import Operation, QueryPage
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.plans import DatastorePlan, Plan
from greenroom.runtime.transactions.privileged import may_run
from greenroom.runtime.transactions.tools import (
    CallRequest,
    ToolCall,
    canonical_arguments,
    no_such_tool,
    only_for_persons,
)
from greenroom.storage.effects.approvals import load_approvals
from greenroom.storage.transactions.read_set import load_read_set

T = TypeVar("T")

REPLANS = 8  # Each one means that the definitions changed again while the job waited.
RESULT_CACHE_BYTES = 16 * MIB  # Of JSON text. A result that is pushed out is computed again.
RESULT_SECONDS = 600


class Dispatcher:
    def __init__(
        self,
        supervisor: Supervisor,
        resources: WaveResources,
        definitions: DefinitionCache,
        programs: ProgramCache,
        querier: Querier,
    ) -> None:
        self._supervisor = supervisor
        self._resources = resources
        self._definitions = definitions
        self._programs = programs
        self._querier = querier
        self._owners = Owners()
        self._results: TTLCache[tuple[Hashable, ...], LastRun] = TTLCache(
            RESULT_CACHE_BYTES, RESULT_SECONDS, getsizeof=_weight
        )

    async def _plan_call(self, caller: Caller, request: CallRequest) -> Plan:
        """Refuses a tool that the caller may not have, and never on stale grounds."""
        tool, version = request["name"], request.get("version")
        name = tool.removeprefix(TOOL_PREFIX)
        direct, dry = not request.get("listed_only"), request.get("dry_run", False)
        for _ in range(REPLANS if name != tool and NAME.fullmatch(name) else 0):
            plan = await self._definitions.for_call(caller.workspace_id, name, version)
            found = plan.functions[name]
            if found and may_run(caller, found.function, found.live, direct=direct, dry=dry):
                return plan
            if await self._definitions.is_current(caller.workspace_id, plan):
                if found and caller.is_full_admin and not found.live.admits(caller):
                    raise only_for_persons(tool)
                break
            plan.is_outdated = True
        raise no_such_tool(tool, version)

    async def call(
        self,
        caller: Caller,
        request: CallRequest,
        still_meant: Callable[[], Awaitable[bool]] | None = None,
    ) -> ToolCall:
        """`still_meant` is asked once it has a plan. If not, it raises `Outdated`."""
        started = time.perf_counter()
        context = CallContext(
            caller, request.get("idempotency_key"), self._resources.clock.now_us()
        )
        arguments = canonical_arguments(request)
        try:
            for _ in range(REPLANS):
                plan = await self._plan_call(caller, request)
                if still_meant and not await still_meant():
                    raise Outdated
                try:
                    answer = await self._call(call := new_call(context, plan, arguments, request))
                except Outdated:
                    plan.is_outdated = True
                else:
                    self._resources.observe(call, answer, time.perf_counter() - started)
                    return answer
            raise keeps_changing()
        except GreenroomError as error:
            if earlier := await self._answer_despite(error, context, request):
                return earlier
            self._resources.metrics.calls.labels(error.code).inc()
            raise

    def forget_results(self, workspace_id: str, person: str) -> None:
        for key in [key for key in self._results if key[:2] == (workspace_id, person)]:
            del self._results[key]

    async def version_for(self, caller: Caller, request: CallRequest) -> int:
        """The version that would answer. It raises what `call` would for an unknown tool."""
        try:
            plan = await self._plan_call(caller, request)
        except GreenroomError as error:
            context = CallContext(caller, request.get("idempotency_key"))
            if earlier := await self._answer_despite(error, context, request):
                return earlier.version
            raise
        return next(found.function.version for found in plan.functions.values() if found)

    async def _answer_despite(
        self, error: GreenroomError, context: CallContext, request: CallRequest
    ) -> ToolCall | None:
        """For a tool that has gone since. "No such tool" would read as "nothing was ordered"."""
        key = context.answer_key
        if key is None or error.code != "validation_error" or request.get("dry_run"):
            return None
        arguments = canonical_arguments(request)
        database, workspace_id = self._resources.database, context.caller.workspace_id
        stored = (await load_read_set(database, workspace_id, [key]))[key]
        fingerprint = context.caller.fingerprint(request_identity(request, arguments))
        is_repeat = stored and stored.request_fingerprint == fingerprint
        if not is_repeat or stored.expires_at <= self._resources.clock.now_ms():
            return None
        if (binding := binding_in(stored.answer)) is None:
            return replayed(stored.answer)
        found = await load_approvals(database, workspace_id, [binding.approval_id])
        return replace(answer_of(binding, next(iter(found), None)), idempotent_replay=True)

    async def _call(self, call: Call) -> ToolCall:
        caller, function, invocation = call.context.caller, call.function, call.invocation
        # An erasure in another process ends the person's credentials, and so their entries here.
        owner = (caller.workspace_id, caller.person, caller.key_id, caller.issued_at_us)
        cache_key = (*owner, function.id, function.version, invocation.arguments)
        if is_cacheable := function.is_pure and not (call.dry_run or call.debug):
            invocation.last = self._results.get(cache_key)
        written = () if call.dry_run else function.writes
        answer: ToolCall = await self._submit(
            call,
            self._owners.join(caller.workspace_id, written) if written else None,
            Address("function", caller.workspace_id, function.name),
        )
        run = invocation.last
        is_new_success = answer.runs and not answer.error_code
        if is_cacheable and is_new_success and run and not run.used_world and _weight(run) < MIB:
            self._results[cache_key] = run
        return answer

    async def write(
        self,
        kind: Callable[[CallContext, Plan, Sequence[Operation]], Job[A]],
        context: CallContext,
        operations: Sequence[Operation],
    ) -> A:
        workspace_id = context.caller.workspace_id
        names = frozenset(operation["datastore"] for operation in operations)
        for _ in range(REPLANS):
            plan = await self._definitions.for_records(workspace_id, names)
            # A name that stands for nothing gets no actor of its own.
            written = [name for name in names if plan.datastores[name]] or [""]
            owner = self._owners.of(workspace_id, written)
            apart = Address("batch", workspace_id, owner)
            try:
                answer: A = await self._submit(kind(context, plan, operations), owner, apart)
            except Outdated:
                plan.is_outdated = True
            else:
                return answer
        raise keeps_changing()

    async def submit(self, job: Job[A]) -> A:
        """For a job that writes, and whose sender plans it again if it is `Outdated`."""
        workspace_id = job.context.caller.workspace_id
        owner = self._owners.join(workspace_id, job.plan.written)
        answer: A = await self._submit(job, owner, Address("batch", workspace_id, owner))
        return answer

    async def _submit(self, job: Job[Any], owner: str | None, apart: Address) -> Any:
        """To the owner of what it writes. It goes `apart` if it writes nothing, or is slow."""
        workspace_id = apart.workspace_id
        job.programs = await self._programs.load(workspace_id, job.plan.modules)
        if owner is not None and not job.plan.is_slow:
            address = Address("datastore", workspace_id, owner)
            with suppress(TooSlow):
                return await self._supervisor.ask(address, partial(self._start, address), job)
        return await self._supervisor.ask(apart, partial(self._start, apart), job)

    def post(self, job: Job[Any], written: Sequence[str], apart: str) -> Envelope:
        """`_submit` for a job that has its programs, and whose sender deals with `TooSlow`."""
        workspace_id = job.context.caller.workspace_id
        address = Address("batch", workspace_id, apart)
        if written and not job.plan.is_slow:
            address = Address("datastore", workspace_id, self._owners.join(workspace_id, written))
        return self._supervisor.post(address, partial(self._start, address), job)

    async def read(self, caller: Caller, datastore: str, key: str) -> Record | None:
        definition = DefinitionKey("datastore", datastore)
        places = Visibility(caller.policy, caller.person).places(datastore, key)
        address = Address("reader", caller.workspace_id, datastore)

        async def read(plan: DatastorePlan) -> Record | None:
            read_set: ReadSet = await self._supervisor.ask(
                address, partial(self._start, address), [definition, *places]
            )
            if read_set[definition] != plan.stamp:
                raise Outdated
            return next((read_set[at].as_record(key) for at in places if read_set[at]), None)

        return await self._read_from(caller, datastore, read)

    async def query(self, caller: Caller, query: Query) -> QueryPage:
        search = partial(self._querier.query, caller, query)
        return await self._read_from(caller, query.datastore, search)

    async def _read_from(
        self, caller: Caller, datastore: str, read: Callable[[DatastorePlan], Awaitable[T]]
    ) -> T:
        for _ in range(REPLANS):
            plan = await self._definitions.for_records(caller.workspace_id, frozenset([datastore]))
            found = plan.datastores[datastore]
            if found and found.datastore.visible_to(caller):
                with suppress(Outdated):
                    return await read(found)
            elif await self._definitions.is_current(caller.workspace_id, plan):
                raise not_found("datastore")
            plan.is_outdated = True
        raise keeps_changing()

    def _start(self, address: Address) -> Actor:
        kind, workspace_id, _ = address
        if kind == "reader":
            return ReaderActor(self._resources.database, workspace_id)
        committer = Committer(self._resources, workspace_id, is_owner=kind == "datastore")
        return FunctionActor(committer) if kind == "function" else committer


def _weight(run: LastRun) -> int:
    return 1024 + 2 * (len(run.stdin) + len(run.output_text)) + len(run.logs)


def keeps_changing() -> GreenroomError:
    return overloaded("The definitions that this request uses keep changing.")
