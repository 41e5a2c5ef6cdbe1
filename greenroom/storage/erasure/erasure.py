"""Deleting a person's rows from every table that holds some."""

from msgspec.structs import asdict

from greenroom.runtime.access.accounts import Erased
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import ErasureKey
from greenroom.runtime.ids import now_ms, now_us
from greenroom.storage.access.audit import audit_query
from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.knowledge.memories import erase_memories
from greenroom.storage.transactions.commit import revision_query

SQL = Statements("erasure/erasure")


async def erase_rows(transaction: Transaction, admin: Caller, person: str) -> Erased:
    where = {"workspace_id": admin.workspace_id, "person": person}
    records = await transaction.rows(SQL.records(**where))
    answers = await transaction.rows(SQL.idempotent_answers(**where))
    tokens = await transaction.rows(SQL.tokens(**where))
    keys = await transaction.rows(SQL.keys(**where, now=now_ms()))
    for (key_id,) in keys:
        await transaction.execute(audit_query(admin, "key.revoked", {"key_id": key_id}))
    erased = Erased(
        records=len(records),
        idempotent_answers=len(answers),
        tokens=len(tokens),
        keys=len(keys),
        **await erase_memories(transaction, admin.workspace_id, person),
    )
    fingerprint = ErasureKey.of(admin, person).person_fingerprint
    await transaction.execute(
        revision_query(admin.workspace_id, {datastore for (datastore,) in records}),
        # The mark stops work that was accepted earlier and has yet to commit.
        SQL.mark(
            workspace_id=admin.workspace_id, person_fingerprint=fingerprint, erased_at_us=now_us()
        ),
        audit_query(admin, "subject.erased", {"subject_fingerprint": fingerprint} | asdict(erased)),
    )
    return erased
