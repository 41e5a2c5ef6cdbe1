"""Whether more than so many timers are pending. It follows from the schedules."""

from greenroom.runtime.effects.schedules import BacklogKey
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.kind import Reading, RowKind, number_in

SQL = Statements("rows/backlogs")

KIND = RowKind(
    BacklogKey,
    Reading("backlogs", SQL.load, number_in, SQL.check, lambda _, is_over, __: (bool(is_over),)),
)
