"""Quart as a router. Only this module relies on how Quart, quart-trio and Werkzeug work inside.

Quart matches a path to a view, but never reads a body: the `Exchange` does, once the caller is
known. Quart has no setting for that, so this relies on what it does not document, and
pyproject.toml pins the minor versions:

- `asgi_app` is called with a `receive` that tells only of a disconnection, on which quart-trio
  cancels the view, and with a `send` that drops Quart's response if the view has sent its own.
- `request.scope` is the very scope that was passed in, so it can carry the exchange to the view.
- quart-trio takes `RESPONSE_TIMEOUT = None` for no time-out. The server has one for each piece.
- Werkzeug tries converters in the order of their `weight`, and compiles their `regex` without
  flags, so one that is to match a line break has to bring its own.
- Werkzeug calls a rule's `_compile_builder` for functions that it uses only to build URLs.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from typing import Any

from quart import Response, request
from quart.routing import QuartRule
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.routing import BaseConverter

from greenroom.http.exchange import Exchange, Receive, Send
from greenroom.http.replies import Reply, error_reply, internal_error
from greenroom.runtime.errors import GreenroomError, not_found

View = Callable[[Exchange, Mapping[str, str]], Awaitable[Reply]]

_EXCHANGE = "greenroom.exchange"


class _Rest(BaseConverter):
    """Any text, slashes anywhere included."""

    regex = "(?s:.+)"
    part_isolating = False
    weight = 200


class _Rule(QuartRule):
    """Compiles the code that builds its URL on first use.

    Greenroom never asks Quart for a URL, and compiling that code for every route would take most
    of the time needed to create the app.
    """

    def _compile_builder(self, append_unknown: bool = True) -> Callable[..., tuple[str, str]]:
        compiled = cache(partial(super()._compile_builder, append_unknown))
        return lambda *arguments, **values: compiled()(*arguments, **values)


class Router(QuartTrio):
    url_rule_class = _Rule  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__("greenroom.http", static_folder=None)
        self.config.update(RESPONSE_TIMEOUT=None, PROVIDE_AUTOMATIC_OPTIONS=False)
        self.url_map.merge_slashes = False
        self.url_map.converters["rest"] = _Rest
        self.register_error_handler(HTTPException, _unrouted)

    def add_view(self, method: str, path: str, view: View) -> None:
        """In `path`, `{name}` stands for one segment and `{name*}` for the rest."""

        async def respond(**fields: str) -> Response:
            scope: Any = request.scope
            reply = await view(scope[_EXCHANGE], fields)
            if reply.stream:  # Not as a generator for Quart: trio's scopes cannot span a `yield`.
                await scope[_EXCHANGE].reply(reply)
            return _as_response(reply)

        rule = re.sub(r"{(\w+)}", r"<\1>", re.sub(r"{(\w+)\*}", r"<rest:\1>", path))
        self.add_url_rule(rule, f"{method} {path}", respond, methods=[method])

    async def serve_request(self, scope: Any, receive: Receive, send: Send) -> None:
        """Is given each HTTP request. It answers by itself, or through `dispatch`."""
        raise NotImplementedError

    async def dispatch(self, exchange: Exchange) -> None:
        scope = exchange.scope | {_EXCHANGE: exchange}
        await super().asgi_app(scope, exchange.disconnection, exchange.send_unless_answered)

    async def asgi_app(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.serve_request(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await super().asgi_app(scope, receive, send)


async def _unrouted(error: Exception) -> Response:
    if isinstance(error, MethodNotAllowed):
        allowed = ", ".join(sorted(error.valid_methods or ()))
        reply = error_reply(GreenroomError("method_not_allowed", f"This route takes {allowed}."))
        reply.headers["allow"] = allowed
    elif getattr(error, "code", 500) >= 500:
        reply = error_reply(internal_error())
    else:
        reply = error_reply(not_found("route"))
    return _as_response(reply)


def _as_response(reply: Reply) -> Response:
    response = Response(reply.body, reply.status, reply.headers)
    if reply.status == 204:
        del response.headers["content-length"], response.headers["content-type"]
    return response
