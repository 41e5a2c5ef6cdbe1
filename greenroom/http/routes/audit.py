"""The audit trail, and usage."""

from greenroom.actors.handle.access.audit import Audit, Usage
from greenroom.http.route import Endpoint, Route

AUDIT_ROUTES: list[Endpoint] = [
    Route("GET", "/audit", Audit.list),
    Route("GET", "/usage", Usage.list),
    Route("GET", "/usage/summary", Usage.summary),
]
