"""Responses, and the one place that knows which status an error has."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio
from msgspec import Raw
from msgspec.structs import replace

from greenroom.runtime.documents import JsonObject, encode
from greenroom.runtime.errors import ErrorCode, GreenroomError
from greenroom.runtime.ids import current_request_id
from greenroom.runtime.limits import KIB
from greenroom.runtime.paging import Page

ENCODED_AT_ONCE = 256 * KIB  # A few milliseconds at worst.

STATUSES: dict[ErrorCode, int] = {
    "malformed_json": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "denied_by_policy": 403,
    "csrf_failed": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "already_exists": 409,
    "in_use": 409,
    "conflict": 409,
    "version_conflict": 409,
    "retired": 409,
    "idempotency_conflict": 409,
    "gone": 410,
    "precondition_failed": 412,
    "too_large": 413,
    "validation_error": 422,
    "query_too_broad": 422,
    "rate_limited": 429,
    "quota_exceeded": 429,
    "internal_error": 500,
    "upstream_failed": 502,
    "overloaded": 503,
    "unavailable": 503,
    "outcome_unknown": 503,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""
    # In place of a body: called with a function that sends one piece, once the head has gone.
    # If it raises, the connection is cut, so that the client can tell the body is not whole.
    stream: Callable[[Callable[[bytes], Awaitable[None]]], Awaitable[object]] | None = None


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(status, {"content-type": "application/json"}, encode(document))


async def with_items_encoded(page: Page[Any], render: Callable[[Any], object]) -> Page[Raw]:
    """In steps. A thread would not help, since the encoder keeps the interpreter's lock."""
    items, unbroken = [], 0
    for item in page.data:
        if unbroken > ENCODED_AT_ONCE:
            unbroken = 0
            await trio.lowlevel.checkpoint()
        items.append(Raw(text := encode(render(item))))
        unbroken += len(text)
    return replace(page, data=items)


def enveloped(data: object) -> Reply:
    return json_reply({"request_id": current_request_id(), "data": data})


def error_document(error: GreenroomError) -> JsonObject:
    status = STATUSES[error.code]
    kind = _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    described = {"code": error.code, "type": kind, "message": error.message}
    if error.field:
        described["field"] = error.field
    return {"request_id": current_request_id(), "error": described}


def error_reply(error: GreenroomError) -> Reply:
    reply = json_reply(error_document(error), STATUSES[error.code])
    if error.retry_after is not None:
        reply.headers["retry-after"] = str(error.retry_after)
    if error.code == "unauthenticated":
        reply.headers["www-authenticate"] = "Bearer"
    return reply


def internal_error() -> GreenroomError:
    return GreenroomError("internal_error", "The server hit a fault. Its log has this request id.")
