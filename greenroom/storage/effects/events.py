"""Reading and expiring events. A wave's commit writes them."""

from greenroom.storage.engine.statements import Statements

SQL = Statements("effects/events")
