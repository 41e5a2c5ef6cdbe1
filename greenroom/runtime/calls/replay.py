"""Running a version on the input of a kept call, which another version may have had.

An input is made anew for the version that is to run. Its reads are worked out as in a wave, and
answered from what the kept call was given. So a version may rename a read, drop one, or ask for
fewer records. It cannot be told of a record, counter or query that the call did not read.
"""

from collections.abc import Hashable, Iterator
from typing import Any

from msgspec.structs import replace

from greenroom.runtime.access.policy import UNRESTRICTED
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.invocation import input_without_reads, read_output
from greenroom.runtime.documents import JsonObject, canonical, decode, encode, encode_sorted
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import Limits
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE
from greenroom.runtime.queries.query import EVERY_MATCH, Query
from greenroom.runtime.runs import Program
from greenroom.runtime.transactions.journal import CallSummary, Difference, StoredCall
from greenroom.runtime.transactions.plans import FunctionPlan
from greenroom.runtime.transactions.reads import CounterLookup, Lookup, QueryLookup
from greenroom.runtime.transactions.worlds import world_of

# What a policy hid from the call is null in its input already.
_EVERYTHING = Visibility(UNRESTRICTED, None)


class NotRecorded(Exception):
    """Its argument is the name of a read that the kept call cannot answer."""


def difference_in(
    call: StoredCall, first: FunctionPlan, plan: FunctionPlan, program: Program, limits: Limits
) -> Difference | None:
    """`first` is the version that made the call, whose input was kept. Raises `NotRecorded`."""
    assert call.input
    before = call.run_error or decode(call.output or "")
    after: JsonObject | str
    try:
        input = input_for(plan, call, decode(call.input), first, limits)
        world = world_of(plan.function, call.at, call.seed)
        run = program.run(encode_sorted(input), plan.budget, world)
        outcome = run.failure or read_output(run.output, plan, limits)
        after = outcome.code if isinstance(outcome, CallFailed) else decode(outcome.text)
    except CallFailed as failure:
        after = failure.code
    is_same = _meaning(before, first) == _meaning(after, plan)
    return None if is_same else Difference(call.id, before, after)


def input_for(
    plan: FunctionPlan, call: CallSummary, kept: JsonObject, first: FunctionPlan, limits: Limits
) -> JsonObject:
    """Raises `CallFailed` where a call would, and else perhaps `NotRecorded`."""
    document = input_without_reads(plan, kept["arguments"], call.subject, call.at, call.id)
    if not plan.reads:
        return document
    answers = dict(
        _answers_in(kept, first, call, limits, is_rerun=plan.function.reads == first.function.reads)
    )
    reads = document["reads"] = {}
    for declared, read in zip(plan.function.reads, plan.reads, strict=True):
        lookup = read.look_up(document, _EVERYTHING, limits)
        questions = _questions(declared, lookup, plan, call)
        if not all(question in answers for question in questions or ()):
            raise NotRecorded(read.alias)
        found = None if questions is None else [answers[question] for question in questions]
        reads[read.alias] = found[0] if found and declared["kind"] != "records" else found
    return document


def _answers_in(
    kept: JsonObject, plan: FunctionPlan, call: CallSummary, limits: Limits, *, is_rerun: bool
) -> Iterator[tuple[Hashable, Any]]:
    """`is_rerun` says that the version which is to run has the same reads."""
    reads: JsonObject = {}  # Each expression sees only the reads before its own, as it did then.
    document = kept | {"reads": reads}
    for declared, read in zip(plan.function.reads, plan.reads, strict=True):
        if read.alias not in kept.get("reads", ()):
            return
        try:
            lookup = read.look_up(document, _EVERYTHING, limits)
        except CallFailed:  # An earlier release let it pass. The other reads can still be used.
            lookup = None
        entry = reads[read.alias] = kept["reads"][read.alias]
        if isinstance(lookup, QueryLookup):
            for query in _answered_by(entry, lookup.query, is_rerun):
                yield (_person_of(plan, call), query), entry
        elif lookup and (questions := _questions(declared, lookup, plan, call)):
            yield from zip(
                questions, entry if declared["kind"] == "records" else [entry], strict=True
            )


def _answered_by(entry: JsonObject, query: Query, is_rerun: bool) -> Iterator[Query]:
    """The queries that would have been given this entry, which may differ in their limit."""
    size, is_whole = len(entry["records"]), query.limit and entry["next_cursor"] is None
    # An earlier release gave a read without a limit one page, which is not every match.
    if is_whole or is_rerun or query.limit != EVERY_MATCH:
        yield query
    if is_whole:
        yield replace(query, limit=EVERY_MATCH)
    if size == DEFAULT_PAGE_SIZE or (is_whole and size < DEFAULT_PAGE_SIZE):
        yield replace(query, limit=DEFAULT_PAGE_SIZE)


def _person_of(plan: FunctionPlan, call: CallSummary) -> str | None:
    return call.subject if plan.function.runs_as == "caller" else None


def _questions(
    declared: JsonObject, lookup: Lookup, plan: FunctionPlan, call: CallSummary
) -> list[Hashable] | None:
    """What the read asks for, in terms that all versions share. None if its key is null."""
    if isinstance(lookup, CounterLookup):
        return [lookup.key]
    person = _person_of(plan, call)
    if isinstance(lookup, QueryLookup):
        return [(person, lookup.query)]
    keys = lookup.keys
    return None if keys is None else [(person, declared["datastore"], key) for key in keys]


def _meaning(outcome: JsonObject | str, plan: FunctionPlan) -> bytes:
    """As text, since to Python `true` equals 1."""
    if isinstance(outcome, dict) and plan.function.uses_datastores:
        outcome = outcome | {"operations": outcome.get("operations") or []}
    return canonical(encode(outcome))
