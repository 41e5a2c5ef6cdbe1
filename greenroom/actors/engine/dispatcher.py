"""Turns a request into a job, and sends it to its actor, again if its plan proves out of date."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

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
from greenroom.runtime.calls.invocation import LastRun
from greenroom.runtime.calls.requested import CallJob, replayed, request_identity
from greenroom.runtime.engine.groups import Groups
from greenroom.runtime.engine.job import A, Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.errors import GreenroomError, not_found, overloaded
from greenroom.runtime.fields import NAME
from greenroom.runtime.keys import DefinitionKey, Values
from greenroom.runtime.limits import MIB
from greenroom.runtime.operations.table import BatchOperation
from greenroom.runtime.queries.query import Query
from greenroom.runtime.records import Record
from greenroom.runtime.transactions.approval_answers import answer_of, binding_in
from greenroom.runtime.transactions.datastores import QueryPage
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.plans import DatastorePlan, Plan
from greenroom.runtime.transactions.tools import (
    CallRequest,
    ToolCall,
    arguments_of,
    may_call,
    no_such_tool,
    not_offered,
    why_not,
)
from greenroom.storage.effects.approvals import load_approvals
from greenroom.storage.rows.loading import load_rows
from greenroom.storage.transactions.definitions import FUNCTIONS

REPLANS = 8  # Each one means that the definitions changed again while the job waited.
RESULT_CACHE_BYTES = 16 * MIB  # Of JSON text. A result that is pushed out is computed again.
RESULT_SECONDS = 600
NAMES_COMPARED = 1000  # With a misspelt one, to suggest the nearest.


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
        self._groups = Groups()
        self._results: TTLCache[tuple[Hashable, ...], LastRun] = TTLCache(
            RESULT_CACHE_BYTES, RESULT_SECONDS, getsizeof=_weight
        )

    async def _plan_call(self, caller: Caller, request: CallRequest) -> Plan:
        """Refuses a tool that the caller may not have, and never on stale grounds."""
        tool, version = request["name"], request.get("version")
        name = tool.removeprefix(TOOL_PREFIX)
        for _ in range(REPLANS if name != tool and NAME.fullmatch(name) else 0):
            plan = await self._definitions.for_call(caller.workspace_id, name, version)
            found = plan.functions[name]
            if found and may_call(caller, request, found.function, found.live):
                return plan
            if not await self._definitions.is_current(caller.workspace_id, plan):
                plan.is_outdated = True
            elif found:
                raise why_not(caller, request, found.function, found.live)
            elif caller.is_full_admin and not (caller.person or request.get("listed_only")):
                raise no_such_tool(tool, version, await self._nearest_tool(caller, name))
            else:
                break
        raise not_offered(caller, tool, version)

    async def _nearest_tool(self, admin: Caller, name: str) -> str | None:
        query = FUNCTIONS.enabled_names(
            workspace_id=admin.workspace_id, start="", limit=NAMES_COMPARED
        )
        names = [each for (each,) in await self._resources.database.rows(query)]
        if name in names:  # It is the version that is wrong.
            return None
        nearest = await self._resources.threads.run(get_close_matches, name, names, 1)
        return f"{TOOL_PREFIX}{nearest[0]}" if nearest else None

    async def call(
        self,
        caller: Caller,
        request: CallRequest,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> ToolCall:
        """`confirm` is awaited each time that it has a plan, and may raise."""
        runner = caller.for_person(person) if (person := request.get("subject")) else caller
        now_us = self._resources.clock.now_us()
        context = CallContext(runner, request.get("idempotency_key"), now_us)
        arguments = arguments_of(request).canonical

        async def attempt() -> ToolCall | NotYet:
            plan = await self._plan_call(caller, request)
            if confirm:
                await confirm()
            return await self._call(CallJob(context, plan, arguments, request))

        try:
            return await until_current(attempt)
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
        database, workspace_id = self._resources.database, context.caller.workspace_id
        stored = (await load_rows(database, workspace_id, [key]))[key]
        fingerprint = context.caller.fingerprint(request_identity(request))
        is_repeat = stored and stored.request_fingerprint == fingerprint
        if not is_repeat or stored.expires_at <= self._resources.clock.now_ms():
            return None
        if (binding := binding_in(stored.answer)) is None:
            return replayed(stored.answer)
        found = await load_approvals(database, workspace_id, [binding.approval_id])
        return replace(answer_of(binding, next(iter(found), None)), idempotent_replay=True)

    def _call(self, job: CallJob) -> Awaitable[ToolCall | NotYet]:
        function = job.call.function
        if job.call.dry_run:
            return self._send(job, None, "function", function.name)
        if function.is_pure and not job.debug:
            return self._call_pure(job)
        return self.submit(job, function.name)

    async def _call_pure(self, job: CallJob) -> ToolCall | NotYet:
        """Its last run is kept, and serves the next call with the same arguments."""
        caller, function, invocation = job.context.caller, job.call.function, job.call.invocation
        # An erasure in another process ends the person's credentials, and so their entries here.
        whose = (caller.workspace_id, caller.whose, caller.key_id, caller.issued_at_us)
        cache_key = (*whose, function.id, function.version, invocation.arguments)
        invocation.last = self._results.get(cache_key)
        answer, run = await self.submit(job, function.name), invocation.last
        is_new_success = isinstance(answer, ToolCall) and answer.runs and not answer.error_code
        if is_new_success and run and not run.used_world and _weight(run) < MIB:
            self._results[cache_key] = run
        return answer

    async def write(
        self,
        kind: Callable[[CallContext, Plan, Sequence[BatchOperation]], Job[A]],
        context: CallContext,
        operations: Sequence[BatchOperation],
    ) -> A:
        workspace_id = context.caller.workspace_id
        names = frozenset(operation["datastore"] for operation in operations)

        async def attempt() -> A | NotYet:
            plan = await self._definitions.for_records(workspace_id, names)
            # A name that stands for nothing gets no actor of its own.
            group = self._groups.of(workspace_id, [n for n in names if plan.datastores[n]] or [""])
            return await self._send(kind(context, plan, operations), group, "batch", group)

        return await until_current(attempt)

    def submit(self, job: Job[A], function: str | None = None) -> Awaitable[A | NotYet]:
        """It may come back as `OUTDATED`; see `until_current`.

        A job that may write no datastore, such as a hook's call or a workflow's cancel, names the
        `function` whose actor then serves it. So does an app's until a call of it has written.
        """
        written = job.plan.habits.written
        group = self._groups.join(job.context.caller.workspace_id, written) if written else None
        if function:
            return self._send(job, group, "function", function)
        assert group is not None
        return self._send(job, group, "batch", group)

    async def _send(self, job: Job[A], group: str | None, kind: str, name: str) -> A | NotYet:
        """To the committer of the group that it writes. Without one, or if it is slow, to the
        actor of this kind and name."""
        workspace_id = job.context.caller.workspace_id
        job.programs = await self._programs.load(workspace_id, job.plan.modules)
        outcome: A | NotYet = NotYet.TOO_SLOW
        if group is not None and not job.plan.is_slow:
            outcome = await self._ask(Address("datastore", workspace_id, group), job)
        if outcome is NotYet.TOO_SLOW:
            outcome = await self._ask(Address(kind, workspace_id, name), job)
        if outcome is NotYet.OUTDATED:
            job.plan.is_outdated = True
        return outcome

    def _ask(self, address: Address, message: object) -> Awaitable[Any]:
        return self._supervisor.ask(address, partial(self._start, address), message)

    def post(self, job: Job[Any], written: Sequence[str], apart: str) -> Envelope:
        """`_send` for a job that has its programs, and whose sender deals with `NotYet`."""
        workspace_id = job.context.caller.workspace_id
        address = Address("batch", workspace_id, apart)
        if written and not job.plan.is_slow:
            address = Address("datastore", workspace_id, self._groups.join(workspace_id, written))
        return self._supervisor.post(address, partial(self._start, address), job)

    async def read(self, caller: Caller, datastore: str, key: str) -> Record | None:
        definition = DefinitionKey("datastore", datastore)
        places = Visibility(caller.policy, caller.person).places(datastore, key)
        address = Address("reader", caller.workspace_id, datastore)

        async def read(plan: DatastorePlan) -> Record | NotYet | None:
            found: Values = await self._ask(address, [definition, *places])
            if found[definition] != plan.definition_version:
                return NotYet.OUTDATED
            return next((found[at].as_record(key) for at in places if found[at]), None)

        return await self._read_from(caller, datastore, read)

    async def query(self, caller: Caller, query: Query) -> QueryPage:
        search = partial(self._querier.query, caller, query)
        return await self._read_from(caller, query.datastore, search)

    async def _read_from(
        self, caller: Caller, name: str, read: Callable[[DatastorePlan], Awaitable[A | NotYet]]
    ) -> A:
        async def attempt() -> A | NotYet:
            plan = await self._definitions.for_records(caller.workspace_id, frozenset([name]))
            if (found := plan.datastores[name]) and found.datastore.visible_to(caller):
                if (outcome := await read(found)) is not NotYet.OUTDATED:
                    return outcome
            elif await self._definitions.is_current(caller.workspace_id, plan):
                raise not_found("datastore")
            plan.is_outdated = True
            return NotYet.OUTDATED

        return await until_current(attempt)

    def _start(self, address: Address) -> Actor:
        kind, workspace_id, _ = address
        if kind == "reader":
            return ReaderActor(self._resources.database, workspace_id)
        committer = Committer(self._resources, workspace_id, is_shared=kind == "datastore")
        return FunctionActor(committer) if kind == "function" else committer


def _weight(run: LastRun) -> int:
    return 1024 + 2 * (len(run.stdin) + len(run.output_text)) + len(run.logs)


async def until_current(attempt: Callable[[], Awaitable[A | NotYet]]) -> A:
    """Makes the attempt again for as long as the definitions that it planned on prove outdated."""
    for _ in range(REPLANS):
        if not isinstance(outcome := await attempt(), NotYet):
            return outcome
        assert outcome is NotYet.OUTDATED
    raise overloaded("The definitions that this request uses keep changing.")
