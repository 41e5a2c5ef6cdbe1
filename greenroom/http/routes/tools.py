"""The tools API, at the root."""

import io
from typing import Any

from werkzeug.exceptions import HTTPException
from werkzeug.formparser import FormDataParser
from werkzeug.http import parse_options_header

from greenroom.actors.handle.audit import Audit, Usage
from greenroom.actors.handle.datastores import Datastores
from greenroom.actors.handle.files import Files
from greenroom.actors.handle.functions import Functions
from greenroom.actors.handle.records import Records
from greenroom.actors.handle.subjects import Subjects
from greenroom.actors.handle.tools import Tools
from greenroom.actors.handle.toolsets import Agents, Toolsets
from greenroom.http.exchange import Exchange
from greenroom.http.mcp.route import MCP_ROUTE
from greenroom.http.replies import Reply, json_reply
from greenroom.http.route import Endpoint, Route
from greenroom.http.routes.chat import CHAT_ROUTE
from greenroom.http.site import Site
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import invalid, not_found
from greenroom.runtime.limits import KIB
from greenroom.runtime.transactions.datastores import Record
from greenroom.runtime.transactions.functions import UnchangedFunction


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


class VersionRoute(Route):
    @property
    def statuses(self) -> tuple[int, ...]:
        return (200, 201)

    def render(self, result: Any, exchange: Exchange) -> Reply:
        return json_reply(result, 200 if isinstance(result, UnchangedFunction) else 201)


class UploadRoute(Route):
    media_type = "multipart/form-data"

    async def receive(self, site: Site, exchange: Exchange) -> bytes:
        return await exchange.body(site.runtime.limits.file_bytes, "file_bytes", slack=16 * KIB)

    def read(self, exchange: Exchange, body: bytes) -> JsonObject:
        media_type, options = parse_options_header(exchange.header("content-type"))
        parser = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=16)
        try:
            _, form, files = parser.parse(io.BytesIO(body), media_type, len(body), options)
        except (ValueError, HTTPException):
            raise invalid("file", "The body is not valid multipart/form-data.") from None
        if len(files.getlist("file")) != 1:
            raise invalid("file", "Send one file as the multipart field `file`.")
        named = {"filename": files["file"].filename} if files["file"].filename else {}
        return named | form.to_dict() | {name: part.read() for name, part in files.items()}


_RECORD = "/datastores/{datastore}/records/{key*}"
_CONDITIONS = {"if_match": "If-Match", "if_absent": "If-None-Match"}
_IDEMPOTENT = {"idempotency_key": "Idempotency-Key"}

TOOL_CALL = Route(
    "POST", "/tools/{name}/call", Tools.call, headers=_IDEMPOTENT, errors=("idempotency_conflict",)
)

TOOL_ROUTES: list[Endpoint] = [
    Route("GET", "/tools", Tools.list),
    TOOL_CALL,
    Route("POST", "/tools/calls", Tools.call_many, headers=_IDEMPOTENT),
    Route("POST", "/functions", Functions.create, status=201, errors=("already_exists",)),
    Route("GET", "/functions", Functions.list),
    Route("GET", "/functions/{id}", Functions.get),
    Route("PATCH", "/functions/{id}", Functions.update, errors=("in_use",)),
    Route("DELETE", "/functions/{id}", Functions.delete, status=204, errors=("in_use",)),
    VersionRoute("POST", "/functions/{id}/versions", Functions.create_version, errors=("in_use",)),
    Route("GET", "/functions/{id}/versions", Functions.versions),
    UploadRoute("POST", "/files", Files.create, status=201),
    Route("GET", "/files", Files.list),
    Route("GET", "/files/{id}", Files.get),
    Route("DELETE", "/files/{id}", Files.delete, status=204),
    Route("POST", "/datastores", Datastores.create, status=201, errors=("already_exists",)),
    Route("GET", "/datastores", Datastores.list),
    Route("GET", "/datastores/{name}", Datastores.get),
    Route("PATCH", "/datastores/{name}", Datastores.update),
    Route("DELETE", "/datastores/{name}", Datastores.delete, status=204, errors=("in_use",)),
    Route(
        "POST",
        "/datastores/batch",
        Datastores.batch,
        headers=_IDEMPOTENT,
        errors=("conflict", "idempotency_conflict"),
    ),
    Route("GET", "/datastores/{datastore}/records", Records.list),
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
    Route("POST", "/toolsets", Toolsets.create, status=201, errors=("already_exists",)),
    Route("GET", "/toolsets", Toolsets.list),
    Route("GET", "/toolsets/{name}", Toolsets.get),
    Route("PATCH", "/toolsets/{name}", Toolsets.update),
    Route("DELETE", "/toolsets/{name}", Toolsets.delete, status=204),
    Route("POST", "/agents", Agents.create, status=201, errors=("already_exists",)),
    Route("GET", "/agents", Agents.list),
    Route("GET", "/agents/{name}", Agents.get),
    Route("PATCH", "/agents/{name}", Agents.update),
    Route("DELETE", "/agents/{name}", Agents.delete, status=204),
    CHAT_ROUTE,
    MCP_ROUTE,
    Route("POST", "/subject-tokens", Subjects.create_token, status=201),
    Route("DELETE", "/subjects/{id*}", Subjects.erase),
    Route("GET", "/audit", Audit.list),
    Route("GET", "/usage", Usage.list),
    Route("GET", "/usage/summary", Usage.summary),
]
