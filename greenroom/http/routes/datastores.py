"""Datastores, and their records with ETags and conditions."""

from typing import Any

from greenroom.actors.handle.transactions.datastores import Datastores
from greenroom.actors.handle.transactions.records import Records
from greenroom.http.exchange import Exchange
from greenroom.http.replies import Reply, json_reply
from greenroom.http.route import IDEMPOTENT, Endpoint, Route
from greenroom.runtime.errors import invalid, not_found
from greenroom.runtime.records import Record


class RecordRoute(Route):
    header_only_fields = ("if_match", "if_absent")

    @property
    def statuses(self) -> tuple[int, ...]:
        return (200, 201) if self.method == "PUT" else (self.status,)

    @property
    def returns(self) -> Any:
        return Record

    def read_header(self, name: str, value: str) -> Any:
        if name == "If-None-Match" and value != "*":
            raise invalid(name, "If-None-Match takes only *. To name an etag, use If-Match.")
        return value if name == "If-Match" else True

    def render(self, result: Record | None, exchange: Exchange) -> Reply:
        if self.method == "DELETE":
            return Reply(204, {})
        if result is None:
            raise not_found("record")
        reply = json_reply(result, 201 if self.method == "PUT" and result.revision == 1 else 200)
        reply.headers["etag"] = result.etag
        return reply


_RECORD = "/datastores/{datastore}/records/{key*}"
_HISTORY = "/datastores/{datastore}/history/{key*}"
_CONDITIONS = {"if_match": "If-Match", "if_absent": "If-None-Match"}

DATASTORE_ROUTES: list[Endpoint] = [
    Route("POST", "/datastores", Datastores.create, status=201, errors=("already_exists",)),
    Route("GET", "/datastores", Datastores.list),
    Route("GET", "/datastores/{name}", Datastores.get),
    Route("PATCH", "/datastores/{name}", Datastores.update),
    Route("DELETE", "/datastores/{name}", Datastores.delete, status=204, errors=("in_use",)),
    Route(
        "POST",
        "/datastores/batch",
        Datastores.batch,
        headers=IDEMPOTENT,
        errors=("conflict", "idempotency_conflict"),
    ),
    Route("PUT", "/datastores/{name}/counters/{counter*}", Datastores.raise_counter),
    Route("GET", "/datastores/{datastore}/records", Records.list),
    Route(
        "POST",
        "/datastores/{datastore}/query",
        Records.query,
        errors=("query_too_broad",),
        repeatable=True,
    ),
    Route("GET", _HISTORY, Records.history),
    Route("DELETE", _HISTORY, Records.forget_history, status=204),
    RecordRoute(
        "GET",
        _RECORD,
        Records.get,
        headers={"if_match": "If-Match"},
        errors=("precondition_failed",),
    ),
    RecordRoute("PUT", _RECORD, Records.put, headers=_CONDITIONS, errors=("precondition_failed",)),
    RecordRoute(
        "DELETE",
        _RECORD,
        Records.delete,
        status=204,
        headers=_CONDITIONS,
        errors=("precondition_failed",),
    ),
]
