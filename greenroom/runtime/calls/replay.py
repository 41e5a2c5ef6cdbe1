"""Running a version on the input of a kept call, which another version may have had.

The version executes as a job, in a wave of its own that is never committed. Its reads are answered
from what the kept call was given. So a version may rename a read, drop one, or ask for fewer
records. It cannot be told of a record, counter or query that the call did not read.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from greenroom.app.serving import AS_WRITTEN
from greenroom.runtime.access.audit import is_failure
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.policy import UNRESTRICTED
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.apps.kept import log_in
from greenroom.runtime.calls.app_invocation import AppInvocation
from greenroom.runtime.calls.invocation import Invocation, Output
from greenroom.runtime.documents import JsonObject, as_text, canonical, decode, encode
from greenroom.runtime.engine.job import Job
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.keys import Key, Values
from greenroom.runtime.limits import Limits
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE
from greenroom.runtime.queries.query import EVERY_MATCH, Query
from greenroom.runtime.records import SHARED, RecordKey, StoredRecord
from greenroom.runtime.runs import Program
from greenroom.runtime.transactions.journal import (
    CallSummary,
    Difference,
    Failure,
    StoredCall,
    as_storable,
)
from greenroom.runtime.transactions.plans import FunctionPlan, Plan, plain_datastore
from greenroom.runtime.transactions.reads import CounterLookup, KeptAnswer, Lookup, QueryLookup

# What a policy hid from the call is null in its input already. A person's own records were merged
# with the shared ones there too.
_EVERYTHING = Visibility(UNRESTRICTED, None)


class NotRecorded(Exception):
    """The version asks for something that the kept call was not given."""


class Kept(NamedTuple):
    """A kept call, with the version that made it."""

    call: CallSummary
    input: JsonObject
    seed: str | None
    made_by: FunctionPlan


class ReplayJob(Job[Output | CallFailed]):
    """It runs the function, and applies none of its operations."""

    def __init__(self, kept: Kept, version: FunctionPlan, program: Program, limits: Limits) -> None:
        call, function, caller = kept.call, version.function, Caller("", "admin")
        caller = caller.for_person(call.subject) if call.subject else caller
        if claims := kept.input.get("context", {}).get("claims"):
            caller = dataclasses.replace(caller, claims=as_text(claims))
        datastores = {name: plain_datastore(name) for name in function.datastores}
        plan = Plan({function.name: version}, datastores, ())
        super().__init__(CallContext(caller, None, call.at * 1000), plan)
        self.programs = {version.module: program}
        as_written = kept.input.get(AS_WRITTEN, "").encode()
        arguments = as_written or canonical(encode(kept.input["arguments"]))
        self.rows: Values = {}
        self.invocation: Invocation
        if function.app:
            self.invocation = AppInvocation(version, arguments, self.context, call.id)
            self.invocation.kept = log_in(kept.input.get("reads"))
        else:
            self.invocation = Invocation(version, arguments, self.context, call.id)
            self.rows.update(_rows_in(kept, version, limits))
        self.invocation.seed = kept.seed
        self._version = version

    def execute(self, tx: Transaction) -> Output | CallFailed | NotYet:
        for key, answer in self.rows.items():
            if isinstance(key, KeptAnswer):
                tx.put(key, answer)
        try:
            outcome = self.invocation.output(tx, _EVERYTHING)
        except CallFailed as failure:
            return failure.fresh()
        if outcome is NotYet.NEEDS_ROWS and self._version.function.app:
            raise NotRecorded
        return outcome

    @property
    def last_read(self) -> str:
        """The name of the read that it came to."""
        return self._version.reads[len(self.invocation.lookups) - 1].alias


def difference_in(
    call: StoredCall, made_by: FunctionPlan, version: FunctionPlan, outcome: Output | CallFailed
) -> Difference | None:
    before = call.run_error or decode(call.output or "")
    after = outcome.code if isinstance(outcome, CallFailed) else decode(outcome.text)
    refusal = outcome.refusal or UNSET if isinstance(outcome, CallFailed) else UNSET
    is_same = _meaning(before, made_by) == _meaning(after, version) and call.refusal == refusal
    return None if is_same else Difference(call.id, before, after, call.refusal, refusal)


def failure_in(
    call: StoredCall, job: ReplayJob, outcome: Output | CallFailed, *, is_same: bool
) -> Failure | None:
    """None if the version answers the call, be it with a refusal."""
    if isinstance(outcome, CallFailed):
        code, text = str(outcome.code), outcome.details
    elif is_same and call.error_code:
        code = call.error_code
        text = f"It gives the same output as the call did, which then failed: {call.text}"
    else:
        return None
    logs = as_storable(run.logs) if (run := job.invocation.used) else ""
    return Failure(code, as_storable(text.encode()), logs, [call.id]) if is_failure(code) else None


def _rows_in(kept: Kept, version: FunctionPlan, limits: Limits) -> Iterator[tuple[Key, Any]]:
    """What the kept call's input tells `version` about the data."""
    made_by, entries = kept.made_by, kept.input.get("reads", {})
    is_rerun = version.function.reads == made_by.function.reads
    # A version that works on other records than the call did can only use its counters.
    has_same_records = not kept.call.subject or version.function.runs_as == made_by.function.runs_as
    reads: JsonObject = {}  # Each expression sees only the reads before its own, as it did then.
    document = kept.input | {"reads": reads}
    for read in (read for read in made_by.reads if read.alias in entries):
        lookup: Lookup | None
        try:
            lookup = read.look_up(document, _EVERYTHING, limits)
        except CallFailed:  # It passed when the call was made. The other reads can still be used.
            lookup = None
        entry = reads[read.alias] = entries[read.alias]
        if isinstance(lookup, CounterLookup):
            yield from [(lookup.key, entry["next"] - 1)] if entry else ()
        elif isinstance(lookup, QueryLookup):
            queries = _answered_by(entry, lookup.query, is_rerun) if has_same_records else ()
            yield from ((KeptAnswer(query), entry) for query in queries)
        elif lookup and lookup.keys and has_same_records:
            found = entry if isinstance(entry, list) else [entry]
            for key, record in zip(lookup.keys, found, strict=True):
                yield RecordKey(lookup.datastore, SHARED, key), record and _stored(record)


def _stored(read: JsonObject) -> StoredRecord:
    id, _, revision = read["etag"].strip('"').rpartition(".")
    return StoredRecord(id, int(revision), as_text(read["data"]), 0, 0)


def _answered_by(entry: JsonObject, query: Query, is_rerun: bool) -> Iterator[Query]:
    """The queries that would have been given this entry, which may differ in their limit."""
    size, is_whole = len(entry["records"]), query.limit and entry["next_cursor"] is None
    # In the oldest journals a read without a limit has one page, which is not every match.
    if is_whole or is_rerun or query.limit != EVERY_MATCH:
        yield query
    if is_whole:
        yield replace(query, limit=EVERY_MATCH)
    if size == DEFAULT_PAGE_SIZE or (is_whole and size < DEFAULT_PAGE_SIZE):
        yield replace(query, limit=DEFAULT_PAGE_SIZE)


def _meaning(outcome: JsonObject | str, plan: FunctionPlan) -> bytes:
    """As text, since to Python `true` equals 1."""
    if isinstance(outcome, dict) and plan.function.uses_datastores:
        outcome = outcome | {"operations": outcome.get("operations") or []}
    return canonical(encode(outcome))
