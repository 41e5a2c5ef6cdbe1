"""Every route of the API, and the document that describes them."""

from functools import cache

from greenroom.http.exchange import Exchange
from greenroom.http.openapi import openapi_document
from greenroom.http.replies import Reply, json_reply
from greenroom.http.route import Endpoint, Plain
from greenroom.http.routes.accounts import ACCOUNT_ROUTES
from greenroom.http.routes.export import EXPORT_ROUTES
from greenroom.http.routes.memories import MEMORY_ROUTES
from greenroom.http.routes.procedures import PROCEDURE_ROUTES
from greenroom.http.routes.server import SERVER_ROUTES
from greenroom.http.routes.tools import TOOL_ROUTES
from greenroom.http.site import Site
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
