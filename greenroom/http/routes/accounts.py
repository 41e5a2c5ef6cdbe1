"""Accounts, workspaces and keys, under /api/v2."""

from typing import Any

from msgspec import Struct

from greenroom.actors.handle import Handle
from greenroom.actors.handle.access.accounts import Accounts
from greenroom.actors.handle.access.keys import Keys
from greenroom.actors.handle.access.workspaces import Workspaces
from greenroom.actors.handle.service import Operation, Service, operation_of
from greenroom.http.exchange import Exchange
from greenroom.http.replies import Reply, enveloped
from greenroom.http.route import Endpoint, Plain, Route
from greenroom.http.site import (
    CSRF_HEADER,
    Site,
    csrf_token,
    login_cookie,
    require_csrf_token,
    require_same_origin,
)
from greenroom.runtime.access.accounts import Account, Login, signup_closed


class LoginRoute(Route):
    credential = "none"

    @property
    def returns(self) -> Any:
        return Account

    async def identify(self, site: Site, exchange: Exchange) -> Service:
        require_same_origin(exchange)
        return site.runtime.accounts

    async def receive(self, site: Site, exchange: Exchange) -> bytes:
        return await exchange.stranger_body()

    def render(self, result: Login, exchange: Exchange) -> Reply:
        reply = enveloped(result.account)
        reply.headers["set-cookie"] = login_cookie(exchange, result)
        return reply


class SignupRoute(LoginRoute):
    def operation_for(self, site: Site, exchange: Exchange) -> Operation:
        if (signup := site.signup_for(exchange)) == "closed":
            raise signup_closed()
        return self.operation if signup == "open" else operation_of(Accounts.signup_first)


class CookieRoute(Route):
    credential = "cookie"

    async def identify(self, site: Site, exchange: Exchange) -> Service:
        owner = await site.by_cookie(exchange)
        require_csrf_token(exchange, exchange.header(CSRF_HEADER))
        return owner


class LogoutRoute(CookieRoute):
    def render(self, result: None, exchange: Exchange) -> Reply:
        reply = enveloped({})
        reply.headers["set-cookie"] = login_cookie(exchange, None)
        return reply


class CsrfToken(Struct):
    csrf_token: str
    header_name: str


async def give_csrf_token(site: Site, exchange: Exchange) -> Reply:
    """Gives the token that a write with the login cookie must carry."""
    await site.by_cookie(exchange)
    reply = enveloped(CsrfToken(csrf_token(exchange), CSRF_HEADER))
    reply.headers["cache-control"] = "no-store"
    return reply


ACCOUNT_ROUTES: list[Endpoint] = [
    SignupRoute("POST", "/api/v2/account/signup", Accounts.signup, errors=("already_exists",)),
    LoginRoute("POST", "/api/v2/account/login", Accounts.login, errors=("rate_limited",)),
    LogoutRoute("POST", "/api/v2/account/logout", Accounts.logout),
    Plain("GET", "/api/v2/account/csrf-token", give_csrf_token, CsrfToken, credential="cookie"),
    CookieRoute("POST", "/api/v2/account/master-key", Accounts.create_master_key),
    Route(
        "POST",
        "/api/v2/workspaces/create",
        Workspaces.create,
        under="workspace",
        errors=("already_exists",),
    ),
    Route(
        "POST",
        "/api/v2/workspaces/update",
        Workspaces.update,
        under="workspace",
        errors=("already_exists",),
    ),
    Route("POST", "/api/v2/workspaces/list", Workspaces.list, under="workspaces", repeatable=True),
    Route("POST", "/api/v2/keys/create", Keys.create),
    Route("POST", "/api/v2/keys/list", Keys.list, under="keys", repeatable=True),
    Route("POST", "/api/v2/keys/revoke", Keys.revoke, under="key"),
    Route("POST", "/api/v2/whoami", Handle.whoami, repeatable=True),
]
