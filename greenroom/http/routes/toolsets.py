"""Toolsets, and the agents that use them."""

from greenroom.actors.handle.chat.toolsets import Agents, Toolsets
from greenroom.http.route import Endpoint, Route

TOOLSET_ROUTES: list[Endpoint] = [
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
]
