"""When a person was last erased, which stops work that was accepted before. Waves only read it."""

from greenroom.runtime.access.context import ErasureKey
from greenroom.storage.engine import locks
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.kind import Reading, RowKind, number_in

SQL = Statements("rows/erasures")

KIND = RowKind(
    ErasureKey,
    Reading("erasures", SQL.load, number_in, SQL.check),
    locks=lambda workspace_id, _, is_written: {locks.persons(workspace_id): is_written},
)
