"""`/v1/chat/completions`, as one JSON answer or as server-sent events, and its models."""

from collections.abc import Mapping

from greenroom.actors.handle.chat.conversations import Chat
from greenroom.http.exchange import Exchange
from greenroom.http.replies import Reply, error_document, error_reply, json_reply
from greenroom.http.route import IDEMPOTENT, Route
from greenroom.http.site import Site
from greenroom.runtime.chat.conversations import TurnFailed
from greenroom.runtime.documents import JsonObject, encode
from greenroom.runtime.errors import GreenroomError

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class ChatRoute(Route):
    async def serve(self, site: Site, exchange: Exchange, path: Mapping[str, str]) -> Reply:
        async def send_event(data: bytes, *, is_last: bool = False) -> None:
            # The head waits for the first event, so that an early failure has its own status.
            if not exchange.status:
                head = {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
                await exchange.send(head)
            body = b"data: " + data + b"\n\n"
            await exchange.send(
                {"type": "http.response.body", "body": body, "more_body": not is_last}
            )

        caller = await site.by_key(exchange)
        chat = caller.chat.streaming(lambda chunk: send_event(encode(chunk)))
        try:
            reply = await self.answer(chat, site, exchange, path)
            last_event = b"[DONE]"
        except GreenroomError as error:
            reply = _failure(error)
            last_event = reply.body
        if exchange.status:
            await send_event(last_event, is_last=True)
        return reply


def _failure(error: GreenroomError) -> Reply:
    reply = error_reply(error)
    if isinstance(error, TurnFailed):
        document: JsonObject = error_document(error)
        # In both places, because OpenAI's clients keep only the inner object.
        document["tool_runs"] = document["error"]["tool_runs"] = error.tool_runs
        reply = reply._replace(body=json_reply(document).body)
    # OpenAI's clients repeat a 409 or a 5xx unless told not to.
    if error.code == "idempotency_conflict" or (isinstance(error, TurnFailed) and error.is_final):
        reply.headers["x-should-retry"] = "false"
    return reply


CHAT_ROUTE = ChatRoute(
    "POST",
    "/v1/chat/completions",
    Chat.complete,
    headers=IDEMPOTENT,
    errors=("idempotency_conflict", "upstream_failed"),
)
MODELS_ROUTE = Route("GET", "/v1/models", Chat.models)
