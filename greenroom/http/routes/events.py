"""Events, and the webhooks that deliver them."""

from greenroom.actors.handle.effects.events import Events
from greenroom.actors.handle.effects.webhooks import Webhooks
from greenroom.http.route import Endpoint, Route

EVENT_ROUTES: list[Endpoint] = [
    Route("GET", "/datastores/{name}/events", Events.list, errors=("gone",)),
    Route("POST", "/webhooks", Webhooks.create, status=201, errors=("already_exists",)),
    Route("GET", "/webhooks", Webhooks.list),
    Route("GET", "/webhooks/{name}", Webhooks.get),
    Route("PATCH", "/webhooks/{name}", Webhooks.update, errors=("in_use",)),
    Route("DELETE", "/webhooks/{name}", Webhooks.delete, status=204),
    Route("POST", "/webhooks/{name}/rotate", Webhooks.rotate),
    Route("GET", "/webhooks/{name}/deliveries", Webhooks.deliveries),
    Route("POST", "/webhooks/{name}/retry", Webhooks.retry),
]
