"""What a function in Python is given. The host has this class too, for editors and checkers."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, Self, SupportsIndex
from uuid import UUID


class NotJson(TypeError):
    """Its message names a type and never a value, so callers may see it."""


class CounterNotRead(LookupError):
    pass


class EmptyCondition(TypeError):
    pass


_NOT_GIVEN: Any = object()


def check_conditions(operation: Any) -> None:
    """A None is most often a lookup that failed, and the host would take it for no condition."""
    for name in "if_match", "if_absent":
        if isinstance(operation, dict) and operation.get(name, _NOT_GIVEN) is None:
            raise _empty_condition(name)


def _empty_condition(name: str) -> EmptyCondition:
    return EmptyCondition(
        f"{name} is None. Give it a value, or leave it out to write unconditionally."
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal) and not value.is_finite():
        raise NotJson("a Decimal that is NaN or infinite")
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise NotJson(f"a value of type {type(value).__name__}")


_ENCODER = json.JSONEncoder(
    allow_nan=False, separators=(",", ":"), ensure_ascii=False, default=_plain
)


def as_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except NotJson:
        raise
    except TypeError:
        raise NotJson("a key that is not text") from None
    except ValueError:
        raise NotJson("NaN, infinity, an overlong integer or a circular reference") from None


def _copy(operation: dict[str, Any]) -> dict[str, Any]:
    check_conditions(operation)
    copied: dict[str, Any] = json.loads(as_json(operation))
    return copied


class _Operations(list[dict[str, Any]]):
    """Keeps a copy of what is added, so that a later change to the original has no effect."""

    def append(self, operation: dict[str, Any]) -> None:
        super().append(_copy(operation))

    def extend(self, operations: Iterable[dict[str, Any]]) -> None:
        super().extend([_copy(operation) for operation in operations])

    def insert(self, index: SupportsIndex, operation: dict[str, Any]) -> None:
        super().insert(index, _copy(operation))

    def __iadd__(self, operations: Iterable[dict[str, Any]]) -> Self:  # type: ignore[override,misc]
        self.extend(operations)
        return self


class Call:
    """One call of a function: what it is told, and the writes that it asks for."""

    arguments: dict[str, Any]
    reads: dict[str, Any]
    context: dict[str, Any]

    def __init__(self, document: Mapping[str, Any], counters: Mapping[str, str]) -> None:
        """The runtime makes these. `counters` has the datastore of each read of a counter."""
        self.arguments = document.get("arguments", {})
        self.reads = document.get("reads", {})
        self.context = document.get("context", {})
        self._counters = [(counters[name], self.reads.get(name)) for name in counters]
        # Each operation is encoded as it is added, which both checks it and fixes its data. Most
        # functions never look at `operations`, so the list is made only for one that does.
        self._encoded: list[str] | None = []
        self._operations: list[dict[str, Any]]

    @property
    def operations(self) -> list[dict[str, Any]]:
        """The operations so far, to which any other can be added."""
        if self._encoded is not None:
            self.operations = _Operations(map(json.loads, self._encoded))
        return self._operations

    @operations.setter
    def operations(self, operations: list[dict[str, Any]]) -> None:
        self._encoded, self._operations = None, operations

    def put(
        self,
        datastore: str,
        key: str,
        data: Any,
        *,
        if_match: str = _NOT_GIVEN,
        if_absent: bool = False,
    ) -> None:
        """Stores `data`, as it is now, if the call succeeds."""
        operation = {"op": "put", "datastore": datastore, "key": key, "data": data}
        if if_match is not _NOT_GIVEN:
            operation["if_match"] = if_match
        if if_absent:
            operation["if_absent"] = True
        if if_absent is None or if_match is None:
            raise _empty_condition("if_absent" if if_absent is None else "if_match")
        self._add(operation)

    def delete(self, datastore: str, key: str, *, if_match: str = _NOT_GIVEN) -> None:
        """Removes the record, if the call succeeds."""
        operation = {"op": "delete", "datastore": datastore, "key": key}
        if if_match is None:
            raise _empty_condition("if_match")
        if if_match is not _NOT_GIVEN:
            operation["if_match"] = if_match
        self._add(operation)

    def counter(self, datastore: str, counter: str) -> int:
        """Takes the counter's next number. The function must declare a read of that counter."""
        operation = {"op": "counter", "datastore": datastore, "counter": counter}
        first = self._first_number(datastore, counter)
        self._add(operation)
        added: list[Any] = self._encoded or self._operations
        return first + added.count(added[-1]) - 1

    def emit(self, datastore: str, type: str, data: Any) -> None:
        """Adds an event to the datastore's sequence, if the call succeeds."""
        self._add({"op": "emit", "datastore": datastore, "type": type, "data": data})

    def schedule(
        self,
        datastore: str,
        key: str,
        function: str,
        arguments: Any,
        *,
        after_ms: int | None = None,
        at: int | None = None,
    ) -> None:
        """Has `function` called later: after a delay, or at a time in Unix milliseconds."""
        operation: dict[str, Any] = {"op": "schedule", "datastore": datastore, "key": key}
        operation |= {"function": function, "arguments": arguments}
        if after_ms is not None:
            operation["after_ms"] = after_ms
        if at is not None:
            operation["at"] = at
        self._add(operation)

    def unschedule(self, datastore: str, key: str) -> None:
        """Cancels what is scheduled under the key, if the call succeeds."""
        self._add({"op": "unschedule", "datastore": datastore, "key": key})

    def _add(self, operation: dict[str, Any]) -> None:
        if self._encoded is None:
            self._operations.append(operation)
        else:
            self._encoded.append(as_json(operation))

    def _operations_as_json(self) -> str:
        if self._encoded is not None:
            return f"[{','.join(self._encoded)}]"
        for operation in self._operations:  # The list may have been replaced, or an item changed.
            check_conditions(operation)
        return as_json(self._operations)

    def _first_number(self, datastore: str, counter: str) -> int:
        for name, entry in self._counters:
            if name == datastore and entry is None:
                return 0  # Policy forbids it, so the operation will be refused.
            if name == datastore and entry["counter"] == counter:
                return int(entry["next"])
        read = {
            "kind": "counter",
            "as": "number",
            "datastore": datastore,
            "counter": f"'{counter}'",
        }
        raise CounterNotRead(f"call.counter needs this among the function's reads: {as_json(read)}")
