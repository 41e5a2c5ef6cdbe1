"""Every route of the API, and the document that describes them."""

from functools import cache

from greenroom.http.account_routes import ACCOUNT_ROUTES
from greenroom.http.exchange import Exchange
from greenroom.http.export_routes import EXPORT_ROUTES
from greenroom.http.memory_routes import MEMORY_ROUTES
from greenroom.http.openapi import openapi_document
from greenroom.http.procedure_routes import PROCEDURE_ROUTES
from greenroom.http.replies import Reply, json_reply
from greenroom.http.route import Endpoint, Plain
from greenroom.http.server_routes import SERVER_ROUTES
from greenroom.http.site import Site
from greenroom.http.tool_routes import TOOL_ROUTES
from greenroom.runtime.documents import JsonObject


async def give_openapi(site: Site, exchange: Exchange) -> Reply:
    """The OpenAPI document of this server."""
    document = await site.runtime._core.checkers.run(api_document)
    return json_reply(document | {"servers": [{"url": exchange.scope.get("root_path") or "/"}]})


@cache
def api_document() -> JsonObject:
    return openapi_document(ENDPOINTS)


ENDPOINTS: list[Endpoint] = [
    *TOOL_ROUTES,
    *ACCOUNT_ROUTES,
    *MEMORY_ROUTES,
    *PROCEDURE_ROUTES,
    *EXPORT_ROUTES,
    *SERVER_ROUTES,
    Plain("GET", "/openapi.json", give_openapi, JsonObject),
]
