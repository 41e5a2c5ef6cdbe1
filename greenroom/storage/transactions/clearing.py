"""Clearing away the rows of a deleted datastore.

They stay under its name, and no datastore is given that name until the clearing has ended. So a
wave's statements need not tell old rows from new, and there is no revision to replace. But nothing
may read rows by a name that no datastore has: see `Visibility.missing`.
"""

from greenroom.runtime.ids import new_token
from greenroom.storage.clearings import Clearing
from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.steps import Removal, Steps, remove_some
from greenroom.storage.rows.revisions import writing_locks
from greenroom.storage.rows.table import KINDS


async def begin_clearing(transaction: Transaction, workspace_id: str, name: str, most: int) -> None:
    """For the transaction that deletes the datastore. A small one is cleared there and then."""
    clearing = Clearing(workspace_id, "datastore", name, new_token(), {})
    if not await remove_some(transaction, _removals(clearing), most):
        await transaction.execute(clearing.begin_query(due_at=0))


async def finish_clearing(steps: Steps, clearing: Clearing) -> None:
    removals, wanted = _removals(clearing), writing_locks(clearing.workspace_id, clearing.name)
    while True:
        async with steps.next(wanted) as transaction:
            if not await clearing.renew(transaction):
                return None
            if await remove_some(transaction, removals, steps.rows):
                return await transaction.execute(clearing.end_query())


def _removals(clearing: Clearing) -> list[Removal]:
    return [
        Removal(statement, workspace_id=clearing.workspace_id, datastore=clearing.name)
        for kind in KINDS
        for statement in kind.clearing
    ]
