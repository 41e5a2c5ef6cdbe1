"""The stored answers of idempotent requests."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import astuple

from greenroom.runtime.access.context import AnswerKey, StoredAnswer
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.answers import SQL as ROWS

SQL = Statements("access/answers")

Answers = dict[AnswerKey, StoredAnswer]


async def load_answers(reader: Reader, workspace_id: str, wanted: Iterable[AnswerKey]) -> Answers:
    """Those that exist, expired or not."""
    keys = list(wanted)
    given = [(place, workspace_id, *astuple(key)) for place, key in enumerate(keys)]
    rows = await reader.rows(SQL.load(keys=given)) if keys else []
    return {keys[place]: StoredAnswer(*stored) for place, *stored in rows}


async def save_answers(
    transaction: Transaction,
    workspace_id: str,
    answers: Answers,
    before: Mapping[Any, Any],
) -> None:
    """Replaces only what was loaded as `before`: an answer stored since then is a `Collision`."""
    if earlier := [
        (workspace_id, *astuple(key), before[key].expires_at) for key in answers if before.get(key)
    ]:
        await transaction.execute(ROWS.delete_expired(rows=earlier))
    rows = [(workspace_id, *astuple(key), *astuple(new)) for key, new in answers.items()]
    await transaction.execute(ROWS.insert(rows=rows))
