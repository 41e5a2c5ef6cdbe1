"""The journal."""

from greenroom.actors.handle.transactions.calls import Calls
from greenroom.actors.handle.transactions.functions import Functions
from greenroom.http.route import Endpoint, Route

CALL_ROUTES: list[Endpoint] = [
    Route("GET", "/calls", Calls.list),
    Route("GET", "/calls/{id}", Calls.get),
    Route("POST", "/functions/{id}/replay", Functions.replay),
]
