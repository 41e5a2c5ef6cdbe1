"""Deleting any number of rows in short transactions, with room for other writers between them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

import trio

from greenroom.storage.engine.database import Database, Locks, Row, Transaction
from greenroom.storage.engine.statements import Statement

STEP_SECONDS = 0.02  # What a step aims to stay under.
FEWEST_ROWS = 100  # At most 25 MiB of the largest records.
_STATEMENT_ROWS = 10  # A statement costs at least as much as so many rows.

Sequel = Callable[[Transaction, Sequence[Row]], Awaitable[None]]


class Removal:
    """The rows that one statement deletes, a batch at a time. Drop it if a transaction fails.

    The statement deletes the first `:most` rows in the order of a key, and returns that key. It
    takes the same columns as optional parameters, to go on from there: PostgreSQL would otherwise
    walk over all the dead rows again at each step. `then` follows each batch, in its transaction.
    """

    def __init__(self, statement: Statement, then: Sequel | None = None, **where: object) -> None:
        self.is_done = False
        self._statement = statement
        self._then = then
        self._where = where

    async def take(self, transaction: Transaction, most: int) -> int:
        rows = await transaction.rows(self._statement(**self._where, most=most))
        # A short batch is not the end: another transaction may have deleted some of it first.
        self.is_done = not rows
        if rows:
            last = max(rows, key=tuple)
            self._where |= zip(last.keys(), last, strict=True)
            if self._then:
                await self._then(transaction, rows)
        return len(rows)


async def remove_some(transaction: Transaction, removals: Iterable[Removal], most: int) -> bool:
    """Goes through them in order, as far as `most` rows. True if all are done."""
    for removal in removals:
        while not removal.is_done:
            if most <= 0:
                return False
            if removed := await removal.take(transaction, most):
                most -= max(removed, _STATEMENT_ROWS)
    return True


def first_rows(most_rows: int) -> int:
    """The size of a job's first step, and of the part that its request's own transaction does."""
    return min(FEWEST_ROWS, most_rows)


class Steps:
    """The transactions of one long job. A row can be tiny or huge, so their size follows time."""

    def __init__(self, database: Database, most_rows: int) -> None:
        self.database = database
        self.rows = first_rows(most_rows)  # For the next step.
        self._most_rows = most_rows
        self._aim = STEP_SECONDS

    @asynccontextmanager
    async def next(self, locks: Locks) -> AsyncIterator[Transaction]:
        async with self.database.step(locks) as transaction:
            began = trio.current_time()
            yield transaction
        seconds = trio.current_time() - began
        if self.rows <= FEWEST_ROWS:
            # On a slow disk, link or processor most of that is the price of any transaction.
            self._aim = max(STEP_SECONDS, 2 * seconds)
        fitting = int(self.rows * self._aim / max(seconds, self._aim / 2))
        self.rows = min(max(fitting, FEWEST_ROWS), self._most_rows)
