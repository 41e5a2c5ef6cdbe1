"""The ASGI application."""

import logging
import re
import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

from quart import Response, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.routing import BaseConverter

from greenroom.actors.runtime import Runtime
from greenroom.http.api import ENDPOINTS
from greenroom.http.dashboard import PAGES
from greenroom.http.exchange import BodyBudget, Exchange, Receive, Send
from greenroom.http.replies import Reply, error_reply, internal_error
from greenroom.http.route import Endpoint
from greenroom.http.routes.tools import TOOL_CALL
from greenroom.http.site import Signup, Site
from greenroom.runtime import ids
from greenroom.runtime.errors import GreenroomError, invalid, not_found

log = logging.getLogger("greenroom.http")

EXCHANGE = "greenroom.exchange"
_TOOL_CALL_PATH = re.compile(TOOL_CALL.path.format(name="(?P<name>[^/]+)"))


class _Rest(BaseConverter):
    """Any text, slashes anywhere included."""

    regex = "(?s:.+)"
    part_isolating = False
    weight = 200


class App(QuartTrio):
    def __init__(self, site: Site) -> None:
        super().__init__("greenroom.http", static_folder=None)
        self.site = site
        self.config.update(RESPONSE_TIMEOUT=None, PROVIDE_AUTOMATIC_OPTIONS=False)
        self.url_map.merge_slashes = False
        self.url_map.converters["rest"] = _Rest
        self._budget = BodyBudget()
        self._budget.left += site.runtime.limits.file_bytes + site.runtime.limits.body_bytes
        for endpoint in (*ENDPOINTS, *PAGES):
            rule = re.sub(r"{(\w+)}", r"<\1>", re.sub(r"{(\w+)\*}", r"<rest:\1>", endpoint.path))
            name = f"{endpoint.method} {endpoint.path}"
            self.add_url_rule(rule, name, partial(self._view, endpoint), methods=[endpoint.method])
        self.register_error_handler(HTTPException, _unrouted)

    async def asgi_app(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await super().asgi_app(scope, receive, send)
        started = time.perf_counter()
        exchange = Exchange(scope, receive, send, self._budget)
        token = ids.request_id.set(exchange.request_id)
        try:
            # The one hot route skips Quart's contexts and signals, a third of its whole cost.
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if scope["method"] == "POST" and (called := _TOOL_CALL_PATH.fullmatch(path)):
                await exchange.reply(await self._answer(TOOL_CALL, exchange, called.groupdict()))
            else:
                routed: Any = scope | {EXCHANGE: exchange}
                await super().asgi_app(
                    routed, exchange.disconnection, exchange.send_unless_answered
                )
        finally:
            exchange.release()
            summary = {
                "method": scope["method"],
                "route": exchange.route,
                "status": exchange.status,
                "duration_ms": round(1000 * (time.perf_counter() - started), 1),
            }
            log.info("request", extra={"fields": summary})
            ids.request_id.reset(token)

    async def _view(self, endpoint: Endpoint, /, **path: str) -> Response:
        scope: Any = request.scope
        reply = await self._answer(endpoint, scope[EXCHANGE], path)
        if reply.stream:  # Not as a generator for Quart: trio's scopes cannot span a `yield`.
            await scope[EXCHANGE].reply(reply)
        return _as_response(reply)

    async def _answer(
        self, endpoint: Endpoint, exchange: Exchange, path: Mapping[str, str]
    ) -> Reply:
        exchange.route = endpoint.template
        try:
            _require_utf8_path(exchange)
            return await endpoint.serve(self.site, exchange, path)
        except GreenroomError as error:
            if error.code in ("unavailable", "outcome_unknown"):
                log.warning("%s", error)
            return error_reply(error)
        except Exception:
            log.exception("A request hit an internal fault")
            return error_reply(internal_error())


def _require_utf8_path(exchange: Exchange) -> None:
    """The server replaces bytes that are not UTF-8, which would make two keys into one."""
    if "\N{REPLACEMENT CHARACTER}" in exchange.scope["path"]:
        try:
            unquote_to_bytes(exchange.scope.get("raw_path") or b"").decode()
        except UnicodeDecodeError:
            raise invalid(None, "The path must be percent-encoded UTF-8.") from None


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


def create_app(
    runtime: Runtime, *, open_signup: bool = False, metrics_key: str | None = None
) -> QuartTrio:
    """An ASGI app to serve or mount. It must run in the same trio run as the runtime."""
    signup: Signup = "open" if open_signup else "closed"
    return App(Site(runtime, signup, metrics_key))
