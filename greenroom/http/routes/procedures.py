"""Procedures, under /api/v2."""

from greenroom.actors.handle.knowledge.procedures import Procedures
from greenroom.http.route import Endpoint, Route

_AT = "/api/v2/procedures"

PROCEDURE_ROUTES: list[Endpoint] = [
    Route("POST", f"{_AT}/create", Procedures.create, under="procedure"),
    Route("POST", f"{_AT}/get", Procedures.get, under="procedure", repeatable=True),
    Route(
        "POST",
        f"{_AT}/update",
        Procedures.update,
        under="procedure",
        errors=("version_conflict", "retired"),
    ),
    Route("POST", f"{_AT}/retire", Procedures.retire, under="procedure"),
    Route("POST", f"{_AT}/history", Procedures.history, under="versions", repeatable=True),
    Route("POST", f"{_AT}/list", Procedures.list, repeatable=True),
    Route("POST", f"{_AT}/search", Procedures.search, errors=("quota_exceeded",), repeatable=True),
]
