"""Listing tools and calling them."""

from greenroom.actors.handle.tools import Tools
from greenroom.http.route import IDEMPOTENT, Endpoint, Route

TOOL_CALL = Route(
    "POST", "/tools/{name}/call", Tools.call, headers=IDEMPOTENT, errors=("idempotency_conflict",)
)

TOOL_ROUTES: list[Endpoint] = [
    Route("GET", "/tools", Tools.list),
    TOOL_CALL,
    Route("POST", "/tools/calls", Tools.call_many, headers=IDEMPOTENT),
]
