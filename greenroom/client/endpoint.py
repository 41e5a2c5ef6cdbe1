"""A route from the client's side: from a method's arguments to a request, and back to its type."""

import re
import secrets
import string
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, get_origin
from urllib.parse import quote, urlencode

import httpx
from msgspec import DecodeError, convert
from msgspec.structs import replace

from greenroom.client.parts import Part
from greenroom.client.refusals import foreign_answer
from greenroom.client.session import Request
from greenroom.runtime.access.context import RETRY_KEY_PREFIX
from greenroom.runtime.documents import JsonObject, as_text, cleaned, decode, encode_as_written
from greenroom.runtime.errors import invalid
from greenroom.runtime.paging import Page

DEEPEST = 200  # The most that a server's json_depth can be. It applies its own.

_PLACE = re.compile(r"{(\w+)(\*?)}")


@dataclass(frozen=True)
class Endpoint:
    route: str  # The method and the path, as in the server's table.
    returns: Any
    positional: str = ""  # The names of the arguments that need no keyword.
    _: KW_ONLY
    under: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    repeatable: bool = False
    keyed: bool = False  # It takes an idempotency key.
    slow: bool = False

    async def __call__(self, part: Part[Any], /, *values: Any, **named: Any) -> Any:
        names = self.positional.split()
        given = dict(zip(names, values, strict=False))
        if len(given) < len(values) or not given.keys().isdisjoint(named):
            raise TypeError(f"{self.route} takes {names} by position, once each")
        return await self.perform(part, given | named)

    async def perform(self, part: Part[Any], fields: JsonObject) -> Any:
        return self.result(await part._session.send(self.request(fields)), fields)

    def request(self, fields: JsonObject) -> Request:
        left = {name: _checked(name, value) for name, value in fields.items()}
        if self.keyed and left.get("idempotency_key") is None:
            left["idempotency_key"] = RETRY_KEY_PREFIX + secrets.token_hex(16)
        method, template = self._method_and_path
        target = _PLACE.sub(lambda place: _segment(left, place[1], bool(place[2])), template)
        headers = {
            header: _condition(name, value)
            for name, header in self.headers.items()
            if (value := left.pop(name, None)) is not None and value is not False
        }
        is_harmless = self.repeatable or method == "GET"
        request = Request(
            method,
            target,
            headers,
            b"",
            "harmless" if is_harmless else "keyed" if self.keyed else "unsafe",
            left.get("idempotency_key"),
            self.slow,
        )
        if method in ("POST", "PUT", "PATCH"):
            headers["content-type"], request.body = self.body(left)
        elif query := {name: _in_query(value) for name, value in left.items() if value is not None}:
            request.target += "?" + urlencode(query)
            if isinstance(wait := left.get("wait"), int | float):
                request.held_seconds = max(wait, 0)
        return request

    def body(self, fields: JsonObject) -> tuple[str, bytes]:
        """Its media type and its content. The encoder writes a module's bytes as base64."""
        return "application/json", encode_as_written(fields)

    def result(self, response: httpx.Response, fields: JsonObject) -> Any:
        if response.status_code == 204:
            return None
        try:
            return self.read(self._unwrapped(decode(response.content)), response, fields)
        except (DecodeError, UnicodeDecodeError, LookupError, TypeError):
            raise foreign_answer(response.status_code) from None

    def read(self, document: Any, response: httpx.Response, fields: JsonObject) -> Any:
        result = convert(document, self.returns)
        return self.as_first(result, fields) if self.keyed else result

    def as_first(self, result: Any, fields: Mapping[str, Any]) -> Any:
        """A caller who gave no key has made no repeat, however often the client had to ask."""
        if fields.get("idempotency_key") is None and result.idempotent_replay:
            return replace(result, idempotent_replay=False)
        return result

    @cached_property
    def _method_and_path(self) -> list[str]:
        return self.route.split()

    def _unwrapped(self, document: Any) -> Any:
        if not self._method_and_path[1].startswith("/api/v2/"):
            return document
        data = document["data"]
        if self.under is None:
            return data
        if get_origin(self.returns) is Page:
            return {"data": data[self.under], "next_cursor": data["next_cursor"]}
        return data[self.under]


def _checked(name: str, value: object) -> Any:
    """The encoder alone would send NaN as null, and a date, a Decimal or any bytes as text."""
    if type(value) is bytes and name in ("module", "file"):
        return value
    return cleaned(value, DEEPEST, inside=name)


def _segment(fields: JsonObject, name: str, may_have_slashes: bool) -> str:
    """Takes a field out for the path. No value may lead to another route."""
    if name not in fields:
        raise invalid(name, f"{name} is required.")
    if not isinstance(text := fields.pop(name), str):
        raise invalid(name, f"{name} is not valid: input should be a valid string.")
    if not may_have_slashes:
        # Routing sees the decoded path. No name or id has a % or a space, so none is found.
        text = text.replace("/", "%2F") or " "
    elif not text:
        raise invalid(name, f"{name} must not be empty.")
    return quote(text, safe="").replace(".", "%2E")


def _condition(name: str, value: object) -> str:
    if name == "if_absent" and value is True:
        return "*"
    if name == "if_absent" or not isinstance(value, str):
        kind = "boolean" if name == "if_absent" else "string"
        raise invalid(name, f"{name} is not valid: input should be a valid {kind}.")
    return quote(value, safe=string.punctuation)  # What no header can carry matches no etag.


def _in_query(value: object) -> str:
    if isinstance(value, float):
        return f"{value:f}"
    return value if isinstance(value, str) else as_text(value)
