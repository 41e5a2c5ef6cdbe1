"""A datastore's indexes as rows: declaring them, and the steps that build and clear them.

Declaring one replaces the datastore's definition version, so every later commit keeps its entries.
A build adds those of the records that were there before, a few at a time under the datastore's
lock, and its last step replaces the definition version again, which lets queries use the index.
Each step reads from the database where the last one ended, so any server can take the next.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from greenroom.runtime.documents import JsonObject, as_text, decode
from greenroom.runtime.ids import new_id, new_token
from greenroom.runtime.limits import KIB
from greenroom.runtime.queries.entries import Index, entries_of
from greenroom.runtime.records import RecordKey
from greenroom.storage.engine.database import Reader, Row, Transaction
from greenroom.storage.engine.statements import Query, Statements
from greenroom.storage.engine.waiting import Threads
from greenroom.storage.rows.index_entries import SQL as ENTRIES
from greenroom.storage.rows.index_entries import entry_rows

SQL = Statements("transactions/indexes")

STEP_BYTES = 256 * KIB  # Of records, whose words can make an entry for every few bytes.
STEP_ENTRIES = 4096  # A step ends with the record that reaches this many.


async def indexes_of(reader: Reader, workspace_id: str, datastore: str) -> list[Index]:
    """Read them after the definition version. If they change in between, so does that."""
    rows = await reader.rows(SQL.of_datastore(workspace_id=workspace_id, datastore=datastore))
    return [
        Index.of(number, decode(declared), is_ready=state == "ready")
        for number, state, declared in rows
        if state != "dropped"
    ]


async def declare_indexes(
    transaction: Transaction, workspace_id: str, datastore: str, wanted: Sequence[JsonObject]
) -> bool:
    """For the transaction that replaces the definition version. True if all are ready."""
    where = {"workspace_id": workspace_id, "datastore": datastore}
    rows = await transaction.rows(SQL.of_datastore(**where))
    new, is_ready, queries = list(wanted), True, []
    for number, state, declared in rows:
        if state != "dropped" and decode(declared) in new:
            new.remove(decode(declared))
            is_ready &= state == "ready"
        elif state != "dropped":
            queries.append(IndexKey(workspace_id, datastore, number).state_query("dropped"))
    is_empty = not (new and await transaction.value(SQL.has_records(**where)))
    for number, each in enumerate(new, max((row[0] for row in rows), default=0) + 1):
        index = Index.of(number, each, is_ready=is_empty)
        queries.append(index_query(workspace_id, datastore, index))
    await transaction.execute(*queries)
    return is_ready and is_empty


async def stage_indexes(
    transaction: Transaction,
    workspace_id: str,
    datastore: str,
    declared: Sequence[JsonObject],
    staged: Sequence[JsonObject],
) -> None:
    """Has indexes built that the definition does not list yet, in place of any staged before."""
    both = [*declared, *(index for index in staged if index not in declared)]
    await declare_indexes(transaction, workspace_id, datastore, both)
    where = {"workspace_id": workspace_id, "datastore": datastore}
    await transaction.execute(SQL.replace_stamp(**where, stamp=new_id("def"), revision=new_token()))


def index_query(workspace_id: str, datastore: str, index: Index) -> Query:
    return SQL.insert(
        workspace_id=workspace_id,
        datastore=datastore,
        number=index.number,
        state="ready" if index.is_ready else "building",
        declared=as_text(index.declared),
    )


class IndexKey(NamedTuple):
    workspace_id: str
    datastore: str
    number: int

    def state_query(self, state: str, after: Sequence[str] = ("", "")) -> Query:
        return SQL.set_state(
            **self._asdict(), state=state, after_owner=after[0], after_key=after[1]
        )


async def take_step(
    transaction: Transaction, key: IndexKey, turn: Row, most: int, threads: Threads
) -> bool:
    """`turn` is what `take_turn` gave, under the writing locks. True if it ends a build."""
    state, declared, *after = turn
    if state == "dropped":
        await _clear_some(transaction, key, after, most)
        return False
    return await _build_some(
        transaction, key, Index.of(key.number, decode(declared)), after, most, threads
    )


async def _clear_some(transaction: Transaction, key: IndexKey, after: list[str], most: int) -> None:
    query = SQL.clear_entries(**key._asdict(), holder=after[0], entry=after[1], most=most)
    if removed := await transaction.rows(query):
        await transaction.execute(key.state_query("dropped", max(map(tuple, removed))))
    else:
        await transaction.execute(SQL.delete(**key._asdict()))


async def _build_some(
    transaction: Transaction,
    key: IndexKey,
    index: Index,
    after: list[str],
    most: int,
    threads: Threads,
) -> bool:
    where = {"workspace_id": key.workspace_id, "datastore": key.datastore}
    following = where | {"owner": after[0], "key": after[1]}

    async def next_sizes(count: int) -> list[int]:
        return [size for (size,) in await transaction.rows(SQL.next_sizes(**following, most=count))]

    # Measuring a record costs as much as reading it, so a few show how many are worth measuring.
    if sample := await next_sizes(4):
        most = min(most, 1 + 2 * STEP_BYTES * len(sample) // sum(sample))
    sizes = await next_sizes(most)
    fitting = max(1, sum(total <= STEP_BYTES for total in accumulate(sizes)))
    records = await transaction.rows(SQL.next_records(**following, most=fitting))

    def first_rows() -> tuple[list[tuple[Any, ...]], int]:
        """The entries of the first records, and how many records that covers."""
        rows: list[tuple[Any, ...]] = []
        for done, (owner, name, data) in enumerate(records):
            if len(rows) >= STEP_ENTRIES:
                return rows, done
            place = RecordKey(key.datastore, owner, name)
            rows += entry_rows(key.workspace_id, [(place, entries_of([index], name, data))])
        return rows, len(records)

    rows, done = await threads.run(first_rows)
    queries = [ENTRIES.add(rows=rows)]
    if is_last := done == len(sizes) < most:
        queries.append(key.state_query("ready"))
        queries.append(SQL.replace_stamp(**where, stamp=new_id("def"), revision=new_token()))
    else:
        queries.append(key.state_query("building", tuple(records[done - 1])[:2]))
    await transaction.execute(*queries)
    return is_last
