"""Erasing a person: their rows in one transaction, and then what this process holds in memory."""

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.actors.transactions.dispatcher import Dispatcher
from greenroom.runtime.access.accounts import Erased
from greenroom.runtime.access.callers import Caller
from greenroom.storage.engine import locks
from greenroom.storage.erasure.erasure import erase_rows


async def erase_person(
    admin: Caller,
    person: str,
    *,
    credentials: Credentials,
    dispatcher: Dispatcher,
    knowledge: Knowledge,
) -> Erased:
    workspace_id = admin.workspace_id
    names = (locks.persons(workspace_id), locks.knowledge(workspace_id))
    async with credentials.revoking(dict.fromkeys(names, True)) as transaction:
        erased = await erase_rows(transaction, admin, person)
    dispatcher.forget_results(workspace_id, person)
    await knowledge.search.forget(workspace_id)
    return erased
