"""Functions and their versions."""

from typing import Any

from greenroom.actors.handle.transactions.functions import Functions
from greenroom.http.exchange import Exchange
from greenroom.http.replies import Reply, json_reply
from greenroom.http.route import Endpoint, Route
from greenroom.runtime.transactions.functions import UnchangedFunction


class VersionRoute(Route):
    @property
    def statuses(self) -> tuple[int, ...]:
        return (200, 201)

    def render(self, result: Any, exchange: Exchange) -> Reply:
        return json_reply(result, 200 if isinstance(result, UnchangedFunction) else 201)


FUNCTION_ROUTES: list[Endpoint] = [
    Route("POST", "/functions", Functions.create, status=201, errors=("already_exists",)),
    Route("GET", "/functions", Functions.list),
    Route("GET", "/functions/{id}", Functions.get),
    Route("PATCH", "/functions/{id}", Functions.update, errors=("in_use",)),
    Route("DELETE", "/functions/{id}", Functions.delete, status=204, errors=("in_use",)),
    VersionRoute("POST", "/functions/{id}/versions", Functions.create_version, errors=("in_use",)),
    Route("GET", "/functions/{id}/versions", Functions.versions),
    Route("GET", "/functions/{id}/source", Functions.source),
]
