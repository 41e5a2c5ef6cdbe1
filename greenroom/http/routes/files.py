"""Files, which arrive as multipart uploads."""

import io

from werkzeug.exceptions import HTTPException
from werkzeug.formparser import FormDataParser
from werkzeug.http import parse_options_header

from greenroom.actors.handle.transactions.files import Files
from greenroom.http.exchange import Exchange
from greenroom.http.route import Endpoint, Route
from greenroom.http.site import Site
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import invalid
from greenroom.runtime.limits import KIB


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


FILE_ROUTES: list[Endpoint] = [
    UploadRoute("POST", "/files", Files.create, status=201),
    Route("GET", "/files", Files.list),
    Route("GET", "/files/{id}", Files.get),
    Route("DELETE", "/files/{id}", Files.delete, status=204),
]
