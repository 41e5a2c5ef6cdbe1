"""One call, executed by the server's own engine on sample records in place of a database."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from greenroom.actors.engine.loader import JournalSource, SampleSource, execute_alone
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.asking import shown_by_app
from greenroom.runtime.calls.invocation import Invocation, Output, read_output
from greenroom.runtime.calls.replay import Kept, NotRecorded, ReplayJob
from greenroom.runtime.calls.requested import CallJob
from greenroom.runtime.clock import Clock
from greenroom.runtime.documents import (
    JsonObject,
    as_text,
    canonical,
    canonical_as_written,
    decode,
    encode,
    encode_as_written,
)
from greenroom.runtime.effects.events import SEQUENCE_COUNTER, EventKey
from greenroom.runtime.effects.schedules import ScheduleKey
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.engine.job import Job
from greenroom.runtime.errors import CallFailed, Refusal, invalid
from greenroom.runtime.ids import new_id
from greenroom.runtime.keys import Key, Values
from greenroom.runtime.limits import Limits
from greenroom.runtime.records import SHARED, CounterKey, RecordKey, StoredRecord
from greenroom.runtime.runs import Budget, Program, Run, World
from greenroom.runtime.transactions.functions import (
    TOOL_PREFIX,
    Definition,
    Function,
    code_in,
    define,
    expression_field,
)
from greenroom.runtime.transactions.journal import KeptCall
from greenroom.runtime.transactions.pitfalls import first_pitfall
from greenroom.runtime.transactions.plans import DatastorePlan, FunctionPlan, Plan, plain_datastore
from greenroom.runtime.transactions.programs import module_ref
from greenroom.runtime.transactions.reads import CounterLookup, Lookup, QueryLookup
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.runtime.transactions.worlds import new_seed, world_of
from greenroom.runtime.workflows.state import SignalKey, WorkflowKey
from greenroom.sandbox import Sandbox
from greenroom.sandbox.stored import load_program

PLACEHOLDER = "rehearsal"


class Report(Struct):
    reads: list[str]
    output: Any  # The function's own, or with reads or writes its `result`.
    operations: list[JsonObject]
    approval: JsonObject | None  # If they would wait for one: `shown`.
    stderr: str
    error_code: str | None
    error: str | None
    fuel_used: int
    fuel_limit: int
    memory_bytes: int
    memory_limit_bytes: int
    refusal: Refusal | UnsetType = UNSET


class Rehearsal:
    def __init__(self, manifest: JsonObject, limits: Limits) -> None:
        self._limits = limits
        self._sandbox = Sandbox(max_memory_bytes=limits.max_memory_bytes, concurrent_runs=1)
        try:
            definition, self._program = self._load(manifest)
        except BaseException:
            self.close()
            raise
        function = Function(
            **asdict(definition),
            id=PLACEHOLDER,
            name=manifest["name"],
            tool_name=TOOL_PREFIX + manifest["name"],
            version=1,
            live_version=1,
            enabled=True,
            created_at=0,
            updated_at=0,
        )
        # The call is executed without it, to show what an approval would apply.
        self._approval = FunctionPlan(function, function, PLACEHOLDER, limits).approval
        function = replace(function, approval=None)
        self._plan = FunctionPlan(function, function, PLACEHOLDER, limits)
        self._reads: list[str] = []
        self._last = Run(b"", b"", 0, 0, None)

    def _load(self, fields: Any) -> tuple[Definition, Program]:
        code = code_in(fields, self._limits)
        assert code is not None  # A manifest cannot name an uploaded file.
        if pitfall := first_pitfall(definition := define(fields, code, self._limits), fields):
            raise pitfall
        memory = min(definition.memory_limit_bytes, self._limits.max_memory_bytes)
        return definition, load_program(self._sandbox, module_ref(definition, memory), code)

    def close(self) -> None:
        self._sandbox.close()

    def run(self, stdin: bytes, budget: Budget, world: World) -> Run:
        """Stands in for the program, to keep what the server discards of a run."""
        self._last = self._program.run(stdin, budget, world)
        return self._last

    def on_document(self, document: JsonObject) -> Report:
        """The function alone, on an input with its reads and context filled in by hand."""
        match document:
            case {"context": {"now": int(given)}}:
                now = given
            case _:
                now = Clock().now_ms()
        function, stdin = self._plan.function, canonical(encode(document))
        run = self.run(stdin, self._plan.budget, world_of(function, now, new_seed(function)))
        return self._of_run(stdin, run.failure or read_output(run.output, self._plan, self._limits))

    def _of_run(self, stdin: bytes, outcome: Output | CallFailed) -> Report:
        if isinstance(outcome, CallFailed):
            return self._failure(outcome.code, outcome.details, outcome.refusal)
        return self._success(decode(stdin), outcome, [dict(each) for each in outcome.operations])

    def on_kept_call(self, call: KeptCall, first: Function) -> Report:
        """`first` is the version that made it. Raises `NotRecorded`."""
        made_by = FunctionPlan(first, first, PLACEHOLDER, self._limits)
        kept = Kept(call, call.input or {"arguments": call.arguments}, call.seed or None, made_by)
        job = ReplayJob(kept, self._plan, cast(Program, self), self._limits)
        try:
            outcome = self._execute(job, JournalSource(job.rows)).outcomes[job]
        except NotRecorded:
            raise NotRecorded(self._last_read(job)) from None
        run, self._reads = job.invocation.last, [*self._kept_reads(job.invocation)]
        return self._of_run(run.stdin if run else b"", cast(Output | CallFailed, outcome))

    def on_arguments(
        self, arguments: JsonObject, records: JsonObject, person: str | None
    ) -> Report:
        function, caller = self._plan.function, Caller("", "admin")
        datastores = {name: self._datastore(name) for name in function.datastores}
        targets = self._targets()
        job = CallJob(
            CallContext(caller.for_person(person) if person else caller),
            Plan({function.name: self._plan}, datastores, function.writes, targets),
            canonical_as_written(encode_as_written(arguments)),
            {"name": function.tool_name, "debug": True},  # Its author may see all details.
        )
        job.programs = {self._plan.module: cast(Program, self)}
        commit = self._execute(job, SampleSource(_as_rows(records)))
        answer, invocation = cast(ToolCall, commit.outcomes[job]), job.call.invocation
        self._reads = [*self._sample_reads(invocation, records)]
        output = invocation.last and invocation.last.outcome
        if answer.error_code == "approval_required" and isinstance(output, Output):
            return self._of_run(encode(invocation.document), output)
        if answer.error_code:
            return self._failure(answer.error_code, answer.text, answer.refusal or None)
        assert isinstance(output, Output)
        operations = _as_operations(commit.writes) + _unschedules(output, commit.writes)
        return self._success(invocation.document, output, operations)

    def _datastore(self, name: str) -> DatastorePlan:
        return plain_datastore(name)

    def _targets(self) -> dict[str, FunctionPlan]:
        return {name: self._plain_target(name) for name in self._plan.function.schedules}

    def _last_read(self, job: ReplayJob) -> str:
        return f"the read {job.last_read!r}"

    def _kept_reads(self, invocation: Invocation) -> Iterator[str]:
        reads = decode(invocation.last.stdin).get("reads", {}) if invocation.last else {}
        return (f"{name}: {as_text(read)}" for name, read in reads.items())

    def _sample_reads(self, invocation: Invocation, records: JsonObject) -> Iterator[str]:
        return _as_reads(self._plan.function, invocation.lookups, records)

    def _execute(self, job: Job[Any], source: SampleSource | JournalSource) -> Commit:
        """Neither source ever waits, so this needs no event loop, and also works inside one."""

        async def here(work: Callable[[], Any]) -> Any:
            return work()

        try:
            execute_alone(job, source, self._limits, here).send(None)
        except StopIteration as finished:
            return cast(Commit, finished.value)
        raise AssertionError("it waited")

    def _plain_target(self, name: str) -> FunctionPlan:
        """Only the server knows what it takes, so here it takes anything. Its id is its name."""
        anything = {"type": "object"}
        target = replace(
            self._plan.function, id=name, name=name, internal=True, parameters=anything
        )
        return FunctionPlan(target, target, PLACEHOLDER, self._limits)

    def _success(self, input: JsonObject, output: Output, operations: list[JsonObject]) -> Report:
        report, rule = self._report(output.result, operations), self._approval
        try:
            if output.approval:
                shown = shown_by_app(output.approval["shown"], self._limits)
            elif rule and rule.applies(input, output.result, output.operations):
                shown = rule.shown(input, output.result, self._limits)
            else:
                return report
        except CallFailed as failure:
            return self._failure(failure.code, failure.details)
        report.approval = {"shown": decode(shown)}
        return report

    def _failure(self, code: str, text: str, refusal: Refusal | None = None) -> Report:
        report = self._report(self._last.output.decode(errors="replace") or None, [], code, text)
        report.refusal = refusal or UNSET
        return report

    def _report(
        self,
        output: Any,
        operations: list[JsonObject],
        error_code: str | None = None,
        error: str | None = None,
    ) -> Report:
        run, budget = self._last, self._plan.budget
        return Report(
            reads=self._reads,
            output=output,
            operations=operations,
            approval=None,
            stderr=run.stderr.decode(errors="replace"),
            error_code=error_code,
            error=error,
            fuel_used=run.fuel_used,
            fuel_limit=budget.fuel,
            memory_bytes=run.peak_memory_bytes,
            memory_limit_bytes=budget.memory_bytes,
        )


def checked_records(records: JsonObject) -> JsonObject:
    for datastore, by_key in records.items():
        if not (isinstance(by_key, dict) and all(isinstance(d, dict) for d in by_key.values())):
            shape = f'{{"{datastore}": {{"a key": {{its data}}}}}}'
            raise invalid("records", f"The fixture records must have the shape {shape}.")
    return records


def _as_rows(records: JsonObject) -> Values:
    rows: Values = {}
    for datastore, by_key in checked_records(records).items():
        for key, data in by_key.items():
            stored = StoredRecord(new_id("dsr"), 1, as_text(data), 0, 0)
            rows[RecordKey(datastore, SHARED, key)] = stored
    return rows


def _as_reads(function: Function, lookups: list[Lookup], records: JsonObject) -> Iterator[str]:
    for read, lookup in zip(function.reads, lookups, strict=False):
        if isinstance(lookup, CounterLookup):
            yield f"{read['as']}: the counter {lookup.key.name} of {lookup.key.datastore}"
            continue
        if isinstance(lookup, QueryLookup):
            found = [
                f"{read['datastore']}/{each['key']}" for each in lookup.entry.get("records", ())
            ]
            yield from (f"{read['as']}: {each}" for each in found or ["no records"])
            continue
        if lookup.keys is None:
            yield f"{read['as']}: nothing, since `{read[expression_field(read)]}` gave null"
        for key in lookup.keys or ():
            absent = "" if key in records.get(read["datastore"], ()) else " (no such record)"
            yield f"{read['as']}: {read['datastore']}/{key}{absent}"


def _unschedules(output: Output, writes: Mapping[Key, Any]) -> list[JsonObject]:
    """No sample holds a schedule, so these have changed nothing."""
    return [
        dict(each)
        for each in output.operations
        if each["op"] == "unschedule"
        and not writes.get(ScheduleKey(each["datastore"], each["key"]))
    ]


def _as_operations(writes: Mapping[Key, Any]) -> list[JsonObject]:
    operations: list[JsonObject] = []
    for key, value in writes.items():
        if isinstance(key, CounterKey) and key.name != SEQUENCE_COUNTER:
            place = {"datastore": key.datastore, "counter": key.name}
            operations.append({"op": "counter", **place, "value": value})
        elif isinstance(key, EventKey):
            event = {"datastore": key.datastore, "type": value.type, "data": decode(value.data)}
            operations.append({"op": "emit", **event})
        elif isinstance(key, ScheduleKey) and value:
            call = {"function": value.function_id, "arguments": decode(value.arguments)}
            operations.append({"op": "schedule", **asdict(key), **call, "at": value.at})
        elif isinstance(key, WorkflowKey):
            call = {"function": value.function, "arguments": decode(value.arguments)}
            operations.append({"op": "start", **call, "id": value.id})
        elif isinstance(key, SignalKey):
            operations.append({"op": "signal", "name": value.name, "data": decode(value.data)})
        elif isinstance(key, RecordKey):
            place = {"datastore": key.datastore, "key": key.key}
            data = {"data": decode(value.data)} if value else {}
            operations.append({"op": "put" if value else "delete", **place, **data})
    return operations
