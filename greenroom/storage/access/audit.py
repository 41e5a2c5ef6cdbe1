"""Writing audit and usage rows, always in the transaction of the change that they describe."""

from greenroom.runtime.access.audit import AuditBuffer
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.ids import current_request_id
from greenroom.storage.engine.statements import Query, Statements

SQL = Statements("access/audit")


def audit_queries(audit: AuditBuffer) -> list[Query]:
    steps = ((SQL.insert_audit, audit.entries), (SQL.insert_usage, audit.usage))
    return [statement(rows=rows) for statement, rows in steps if rows]


def audit_query(caller: Caller, event: str, detail: JsonObject) -> Query:
    audit = AuditBuffer()
    audit.record(caller, current_request_id(), event, detail)
    return SQL.insert_audit(rows=audit.entries)
