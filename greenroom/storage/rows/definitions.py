"""The versions of the definitions on which a job was planned. Waves only read them."""

from greenroom.runtime.keys import DefinitionKey
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Locks
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.kind import Reading, RowKind, text_in

SQL = Statements("rows/definitions")


def _locks(workspace_id: str, key: DefinitionKey, is_written: bool) -> Locks:
    return {locks.definition(workspace_id, key.kind, key.name): is_written}


KIND = RowKind(DefinitionKey, Reading("definitions", SQL.load, text_in, SQL.check), locks=_locks)
