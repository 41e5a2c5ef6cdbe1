"""Checked records into a datastore, as ordinary batches.

No key comes twice, so the order of writing can only matter to a write function. Without one,
records go in the order of their keys, so that a commit touches few pages of the database, and
several batches are on their way at once, so that the server has the next while one commits.
"""

import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from greenroom.client import Client
from greenroom.loading import CheckedRecords
from greenroom.runtime.documents import decode
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import KEYS_PER_READ, Limits
from greenroom.runtime.transactions.datastores import Datastore

_IN_FLIGHT = 3
_OPERATION_BYTES = 128  # Around a put's key and data, with the longest name of a datastore.
_BLAMED = re.compile(r"operations\[(\d+)\]")


class _Put(NamedTuple):
    row: int
    key: str
    data: bytes


def _refused(put: _Put, error: GreenroomError, cause: str) -> GreenroomError:
    return GreenroomError(error.code, f"The server refused row {put.row}: {cause}")


class Writer:
    def __init__(
        self, shop: Client, datastore: Datastore, limits: Limits, *, if_absent: bool
    ) -> None:
        self._shop = shop
        self._name = datastore.name
        self._keeps_order = datastore.write_function is not None
        self._most_puts = min(limits.operations, 256)  # More would hold the lock for long.
        self._most_bytes = limits.body_bytes - _OPERATION_BYTES
        self._if_absent = if_absent
        self._expects_existing = False
        self._lock = threading.Lock()
        self.tally = Counter[str]()  # Of "new", "replaced" and "left alone".

    def write(self, records: CheckedRecords, advance: Callable[[int], None]) -> None:
        """On any exception, the batches on their way are awaited, so that the tally is true."""
        in_flight = 1 if self._keeps_order else _IN_FLIGHT
        sent: deque[Future[int]] = deque()
        with ThreadPoolExecutor(in_flight) as threads:
            for batch in self._batches(records):
                if len(sent) == in_flight:
                    advance(sent.popleft().result())
                sent.append(threads.submit(self._write_batch, batch))
            for future in sent:
                advance(future.result())

    def _batches(self, records: CheckedRecords) -> Iterator[list[_Put]]:
        batch: list[_Put] = []
        size = 0
        for put in map(_Put._make, records.encoded("row" if self._keeps_order else "key")):
            more = len(put.data) + 4 * len(put.key) + _OPERATION_BYTES
            if batch and (len(batch) >= self._most_puts or size + more > self._most_bytes):
                yield batch
                batch, size = [], 0
            batch.append(put)
            size += more
        if batch:
            yield batch

    def _write_batch(self, batch: list[_Put]) -> int:
        left = self._without_existing(batch) if self._expects_existing else batch
        while left:
            try:
                self._put(left)
                break
            except GreenroomError as error:
                left = self._recover(left, error)
        return len(batch)

    def _put(self, batch: list[_Put]) -> None:
        common: Any = {"op": "put", "datastore": self._name}
        if self._if_absent:
            common["if_absent"] = True
        puts = [common | {"key": put.key, "data": decode(put.data)} for put in batch]
        new = sum(bool(each.created) for each in self._shop.datastores.batch(puts).operations)
        self._count("new", new)
        self._count("replaced", len(batch) - new)

    def _put_alone(self, put: _Put) -> None:
        """A batch nests its data two levels deeper, which the deepest records cannot afford."""
        try:
            record = self._shop.records.put(
                self._name, put.key, decode(put.data), if_absent=self._if_absent
            )
        except GreenroomError as error:
            if error.code != "precondition_failed":
                raise _refused(put, error, error.message) from None
            self._count("left alone", 1)
        else:
            self._count("new" if record.revision == 1 else "replaced", 1)

    def _recover(self, batch: list[_Put], error: GreenroomError) -> list[_Put]:
        """What to send after a refusal, which is always less than before."""
        if len(batch) > 1 and (error.code == "too_large" or error.field == "operations"):
            # The server's limits are lower than usual, or these records are much work to index.
            self._most_puts = half = len(batch) // 2
            self._write_batch(batch[:half])
            return batch[half:]
        if not (blamed := _BLAMED.match(error.field or "")):
            raise error
        put = batch[int(blamed[1])]
        if error.code == "conflict" and self._if_absent:
            self._count("left alone", 1)
            return self._without_existing([each for each in batch if each is not put])
        if (error.field or "").startswith(f"{blamed[0]}.data"):
            self._put_alone(put)
            return [each for each in batch if each is not put]
        raise _refused(put, error, error.message.removeprefix(f"{blamed[0]} was refused: "))

    def _without_existing(self, batch: list[_Put]) -> list[_Put]:
        """A batch fails whole for one record that exists, so all such are looked up together."""
        existing: set[str] = set()
        for start in range(0, len(batch), KEYS_PER_READ):
            where: Any = {"$key": {"in": [put.key for put in batch[start : start + KEYS_PER_READ]]}}
            cursor = None
            while True:
                page = self._shop.records.query(
                    self._name, where=where, limit=KEYS_PER_READ, cursor=cursor
                )
                existing.update(record.key for record in page.data)
                if (cursor := page.next_cursor) is None:
                    break
        self._expects_existing = bool(existing)
        self._count("left alone", len(existing))
        return [put for put in batch if put.key not in existing]

    def _count(self, outcome: str, records: int) -> None:
        with self._lock:
            self.tally[outcome] += records
