"""The operation `counter`."""

from typing import Literal

from typing_extensions import TypedDict

from greenroom.runtime.fields import Identifier, Name, strict
from greenroom.runtime.operations.writer import Writer
from greenroom.runtime.records import CounterKey
from greenroom.runtime.transactions.datastores import OperationResult


@strict
class Count(TypedDict):
    op: Literal["counter"]
    datastore: Name
    counter: Identifier


def targets(operation: Count, person: str | None) -> list[CounterKey]:
    return [CounterKey(operation["datastore"], operation["counter"])]


def count(writer: Writer, operation: Count) -> OperationResult:
    writer.require_writable(datastore := operation["datastore"])
    counter = CounterKey(datastore, operation["counter"])
    number = writer.numbers[writer.index] = (writer.tx.get(counter) or 0) + 1
    writer.tx.put(counter, number)
    return OperationResult("counter", datastore, value=number)
