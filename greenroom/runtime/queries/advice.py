"""Which index a query lacks, and which of its names look misspelt."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from greenroom.runtime.documents import JsonObject, as_text
from greenroom.runtime.queries.declared import (
    sample_of,
)
from greenroom.runtime.queries.entries import Index, numbered
from greenroom.runtime.queries.fields import INDEXED_FIELDS
from greenroom.runtime.queries.numerals import is_numeral
from greenroom.runtime.queries.planner import RANGE_TESTS, plans_for, plans_on
from greenroom.runtime.queries.query import COMPARISONS, EVERY_MATCH, Query
from greenroom.runtime.queries.values import KEY
from greenroom.runtime.schemas.paths import SchemaPaths


def unserved_queries(
    reads: Iterable[JsonObject], datastore: str, declared: Iterable[JsonObject]
) -> Iterator[str]:
    """A warning for each of a version's queries that will be too broad once the datastore grows."""
    indexes = numbered(declared)
    for read in reads:
        is_query = read["kind"] == "query" and read["datastore"] == datastore
        if is_query and not _is_served(query := sample_of(read), indexes):
            yield f"Warning: no index serves the query {read['as']!r}. {advice_for(query, indexes)}"


def misspelt_queries(
    reads: Iterable[JsonObject], datastore: str, schema: JsonObject | None
) -> Iterator[str]:
    """Only warnings, since a schema need not list every field and can change without the query."""
    for read in reads:
        if schema and read["kind"] == "query" and read["datastore"] == datastore:
            order, paths = (read.get("order") or KEY).removeprefix("-"), SchemaPaths(schema)
            for field in dict.fromkeys(
                [*(read.get("where") or ()), order, *(read.get("sum") or ())]
            ):
                if field != KEY and paths.unlisted(field.split(".")):
                    lack = f"which the schema of {datastore!r} lacks"
                    yield f"Warning: the query {read['as']!r} names {field!r}, {lack}."


def _is_served(query: Query, indexes: Sequence[Index]) -> bool:
    """Whether it can get by without reading the datastore from its first key on."""
    plans = plans_for(query, indexes)
    if any(plan.used for plan in plans):
        return True
    is_in_order = plans[0].is_ordered and (plans[0].index.fields or not query.conditions)
    return bool(is_in_order) and _index_to_add(query, indexes) is None


def advice_for(query: Query, indexes: Sequence[Index]) -> str:
    ready = [index for index in indexes if index.is_ready]
    for index in indexes:
        if not index.is_ready and _would_help(query, index, ready):
            return f"The index {_spelt(index, query)} would serve it, but is still being built."
    if wanted := _index_to_add(query, indexes):
        if query.is_of_app and wanted.words:
            return f"Add {as_text(wanted.words)} to the words of {query.datastore!r}."
        return f"Add {_spelt(wanted, query)} to the indexes of {query.datastore!r}."
    for each in query.conditions:
        is_text = each.field in query.text_fields
        if each.test in COMPARISONS and is_numeral(each.operand[1]) and not is_text:
            return f"If {each.field!r} is text, call it a string in the datastore's schema."
    if query.limit == EVERY_MATCH and not query.has_totals:
        wanted = _index_to_add(replace(query, limit=1), indexes)
        and_index = f" and the index {_spelt(wanted, query)}" if wanted else ""
        return f"It reads every match, so give it narrower conditions, or a limit{and_index}."
    return "Another index would not help, so give it narrower conditions."


def _index_to_add(query: Query, indexes: Sequence[Index]) -> Index | None:
    return next((each for each in _fitting(query) if _would_help(query, each, indexes)), None)


def _would_help(query: Query, index: Index, others: Sequence[Index]) -> bool:
    present = plans_for(query, others)
    return any(
        not any(each.is_as_good_as(plan) and each.has_ties <= plan.has_ties for each in present)
        for plan in plans_on(query, index)
        if plan.used or plan.is_ordered
    )


def _fitting(query: Query) -> Iterator[Index]:
    def fields_with(*tests: str) -> list[str]:
        named = (each.field for each in query.conditions if each.test in tests)
        return [field for field in dict.fromkeys(named) if field != KEY]

    yield from (Index(0, words=field) for field in fields_with("words"))
    pinned, bounded = fields_with("in"), fields_with(*RANGE_TESTS)
    bounded.sort(key=lambda field: field != query.order)
    for last in (*bounded, query.order):
        following = [] if last in (KEY, *pinned) else [last]
        yield Index(0, (*pinned, *following)[:INDEXED_FIELDS])


def _spelt(index: Index, query: Query) -> str:
    """As the query's author would declare it, with spaces."""
    if index.words:
        field = as_text(index.words)
        return f"words=[{field}]" if query.is_of_app else f'{{"words": {field}}}'
    fields = f"[{', '.join(map(as_text, index.fields))}]"
    return fields if query.is_of_app else f'{{"fields": {fields}}}'
