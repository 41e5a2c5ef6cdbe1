"""The operator's language model. It takes and gives Chat Completions, whatever its endpoint speaks.

Every failure is `upstream_failed`. Its message is shown to keys, so it repeats neither the URL nor
the endpoint's words, which can quote the key or the prompt. The log gets the type, code and
parameter of the endpoint's error. Retrying is the caller's decision.
"""

import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from time import time
from typing import TYPE_CHECKING

import msgspec
import trio

from greenroom.actors.http_client import (
    LazyHttpClient,
    authorization,
    endpoint_url,
    error_of,
    model_headers,
)
from greenroom.actors.offloader import Offloader
from greenroom.runtime.chat.conversations import ModelRefusal
from greenroom.runtime.documents import JsonObject, cleaned, decode_as_written, decode_clean, encode
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.providers.answers import choices_in
from greenroom.runtime.providers.apis import APIS, api_and_url
from greenroom.runtime.providers.exchange import MALFORMED, Exchange
from greenroom.runtime.providers.failures import described, error_in, names_in
from greenroom.runtime.weights import weight_of, weight_of_json
from greenroom.storage.engine.waiting import Turns

if TYPE_CHECKING:
    import httpx

log = logging.getLogger("greenroom.model")

MOST_REQUESTS = 32  # At once, in one process. Further ones wait for at most the time-out.
MOST_WAITING = 1024  # Of one owner. Owners take turns.
ANSWER_BYTES = 4 << 20  # Of an answer, or of one chunk: several times what any model writes.
STREAM_BYTES = 64 << 20  # A stream wraps each token in a few hundred bytes.
ANSWER_DEPTH = 64
LONGEST_RETRY_AFTER = 3600
LONGEST_TIMEOUT = 86_400

_DONE = bytearray(b"[DONE]")
_HINTS = {
    400: "It refused the request: a parameter may be wrong, or the messages too long."
    " The server's log has its reason.",
    401: "Check --model-key.",
    403: "Check --model-key.",
    404: "Check --model-url, --model-api and --model.",
    429: "Its rate limit or quota is used up.",
}


class ModelBusy(GreenroomError):
    """The request was never sent, because others held all of this process's slots."""


@dataclass(frozen=True)
class ModelSettings:
    url: str = field(repr=False)
    key: str | None = field(default=None, repr=False)
    model: str | None = None  # For bodies that name none.
    timeout: float = 60  # Seconds for a whole answer, or for each chunk of a stream.
    api: str | None = None  # None leaves it to the URL.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class Model:
    def __init__(self, settings: ModelSettings, offloader: Offloader) -> None:
        if not 0 < settings.timeout <= LONGEST_TIMEOUT:
            message = f"--model-timeout takes seconds, above 0 and up to {LONGEST_TIMEOUT}."
            raise invalid("model_timeout", message)
        self.default_name = settings.model
        self._settings = settings
        self._offloader = offloader
        self._api, self._url = api_and_url(
            endpoint_url(settings.url, "", "model_url"), settings.api
        )
        # Without compression, the size that is checked is the size that is held.
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        self._headers |= authorization(settings.key, "model_key")
        self._headers |= APIS[self._api].headers(settings.key)
        self._headers |= model_headers(settings.headers)
        self._secrets = [*filter(None, [settings.key, *settings.headers.values()])]
        self._slots = Turns(
            MOST_REQUESTS, "the model", queue=MOST_WAITING, patience=settings.timeout
        )
        self._client = LazyHttpClient(
            self._url, connections=MOST_REQUESTS, idle_connections=MOST_REQUESTS
        )

    async def complete(self, body: JsonObject, owner: Hashable = None) -> JsonObject:
        plain = {name: body[name] for name in body if name not in ("stream", "stream_options")}
        exchange = await self._exchange(plain, owner)
        async with self._asking(exchange, owner) as (pieces, deadline):
            answer = bytearray()
            with _upstream(deadline):
                async for piece in pieces:
                    answer += piece
                    _check_size(len(answer), ANSWER_BYTES)
        completion = await self._offloader.run(
            weight_of_json(answer), owner, self._read, exchange, exchange.completion, answer
        )
        match completion:
            case {"choices": [{"message": dict()}, *_]} if completion:
                return completion
        raise _failed("sent an answer without a message.")

    @asynccontextmanager
    async def stream(
        self, body: JsonObject, owner: Hashable = None
    ) -> AsyncIterator[AsyncIterator[JsonObject]]:
        """Leaving the block early hangs up, which stops the model."""
        exchange = await self._exchange(body | {"stream": True}, owner)
        async with self._asking(exchange, owner) as (pieces, _):
            read = partial(self._read, exchange, exchange.chunk)
            yield _Chunks(pieces, self._settings.timeout, exchange, read)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _exchange(self, body: JsonObject, owner: Hashable) -> Exchange:
        if self._settings.model and not body.get("model"):
            body = body | {"model": self._settings.model}
        try:
            return await self._offloader.run(weight_of(body), owner, APIS[self._api], body)
        except MALFORMED:
            problem = "A message, tool or parameter does not have the form of Chat Completions"
            raise invalid(None, f"{problem}, so it cannot be translated for the model.") from None

    def _read(
        self,
        exchange: Exchange,
        translate: Callable[[JsonObject], JsonObject | None],
        raw: bytearray,
    ) -> JsonObject | None:
        document = _document(raw, as_written=exchange.has_arguments_as_objects)
        if error := error_in(document):
            self._log_error(exchange, 200, error)
            raise _failed("reported an error in place of an answer.")
        try:
            return translate(document)
        except MALFORMED:
            raise _failed(f"does not answer as --model-api {self._api} should.") from None

    def _log_error(self, exchange: Exchange, status: int, error: object) -> None:
        names = names_in(error, exchange.request, self._secrets)
        message = f"The model's endpoint reported an error: status {status}{described(names)}."
        if (self._api, names.get("param")) == ("chat", "reasoning_effort"):
            message += " OpenAI's reasoning models take tools only with --model-api responses."
        fields = {"api": self._api, "upstream": {"status": status, **names}}
        log.warning("%s", message, extra={"fields": fields})

    @asynccontextmanager
    async def _asking(
        self, exchange: Exchange, owner: Hashable
    ) -> AsyncIterator[tuple[AsyncIterator[bytes], float]]:
        """Yields the bytes of a successful answer, and the time at which it is overdue."""
        client = await self._client.loaded()
        async with AsyncExitStack() as held:
            try:
                await held.enter_async_context(self._slots.of(owner))
            except GreenroomError:
                busy = _failed("has too many requests waiting for it.")
                raise ModelBusy(busy.code, busy.message, retry_after=1) from None
            deadline = trio.current_time() + self._settings.timeout
            while True:
                with _upstream(deadline):
                    asked = client.stream(
                        "POST", self._url, content=encode(exchange.request), headers=self._headers
                    )
                    response = await held.enter_async_context(asked)
                if response.is_success:
                    break
                error = await error_of(response)
                refused = names_in(error, exchange.request, self._secrets).get("param")
                if not (response.status_code == 400 and exchange.do_without(refused)):
                    self._log_error(exchange, response.status_code, error)
                    raise _refusal(response)
                await response.aclose()  # The next request may need its connection.
            yield response.aiter_raw(), deadline


@asynccontextmanager
async def open_model(
    settings: ModelSettings | None, offloader: Offloader
) -> AsyncIterator[Model | None]:
    model = Model(settings, offloader) if settings else None
    try:
        yield model
    finally:
        if model:
            await model.aclose()


class _Chunks:
    """The chunks in a stream of server-sent events. A stream that breaks off is a failure."""

    def __init__(
        self,
        pieces: AsyncIterator[bytes],
        timeout: float,
        exchange: Exchange,
        read: Callable[[bytearray], JsonObject | None],
    ) -> None:
        self._exchange = exchange
        self._read = read
        self._pieces = pieces
        self._timeout = timeout
        self._lines: deque[bytearray] = deque()
        self._unfinished_line = bytearray()
        self._received = 0
        self._is_complete = False

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> JsonObject:
        chunk = None
        while chunk is None:
            if self._exchange.is_over:
                raise StopAsyncIteration
            with _upstream(trio.current_time() + self._timeout):
                data = await self._next_event()
            if data is None or data == _DONE:
                if self._is_complete or (data and self._exchange.may_end_with_done):
                    raise StopAsyncIteration
                raise _failed("ended its stream before the answer was complete.")
            chunk = self._read(data)
        choices = chunk["choices"] = choices_in(chunk)
        if not (isinstance(choices, list) and all(isinstance(each, dict) for each in choices)):
            raise _failed("sent a malformed chunk.")
        self._is_complete |= any(choice.get("finish_reason") for choice in choices)
        return chunk

    async def _next_event(self) -> bytearray | None:
        data = bytearray()
        while (line := await self._next_line()) is not None:
            if line.startswith(b"data:"):
                data += line[5:] + b"\n"
                _check_size(len(data), ANSWER_BYTES)
            elif not line and data.strip():
                break
        return data.strip() or None

    async def _next_line(self) -> bytearray | None:
        while not self._lines:
            if (piece := await anext(self._pieces, None)) is None:
                last, self._unfinished_line = self._unfinished_line, bytearray()
                return last or None
            self._received += len(piece)
            self._unfinished_line += piece
            _check_size(self._received, STREAM_BYTES)
            _check_size(len(self._unfinished_line), ANSWER_BYTES)
            if b"\n" in piece:
                *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
                self._lines.extend(lines)
        return self._lines.popleft().removesuffix(b"\r")


@contextmanager
def _upstream(deadline: float) -> Iterator[None]:
    import httpx  # The client has loaded it by now.

    try:
        with trio.fail_at(deadline):
            yield
    except trio.TooSlowError:
        raise _failed(
            "did not answer in time. A slow model needs a longer --model-timeout."
        ) from None
    except (httpx.ConnectError, httpx.InvalidURL):
        raise _failed("cannot be reached. Check --model-url.") from None
    except httpx.HTTPError as error:
        raise _failed(f"broke off the exchange ({type(error).__name__}).") from None


def _document(raw: bytearray, *, as_written: bool) -> JsonObject:
    try:
        if as_written:
            document = cleaned(decode_as_written(raw), ANSWER_DEPTH, as_written=True)
        else:
            document = decode_clean(raw.decode(), ANSWER_DEPTH)
    except (ValueError, RecursionError, msgspec.DecodeError, GreenroomError):
        document = None
    if not isinstance(document, dict):
        raise _failed("sent something other than a well-formed JSON object.")
    return document


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise _failed(f"sent more than {limit >> 20} MiB.")


def _refusal(response: "httpx.Response") -> GreenroomError:
    status = response.status_code
    hint = "Redirects are not followed; check --model-url." if status < 400 else _HINTS.get(status)
    wait = _seconds_to_wait(response.headers.get("retry-after", ""))
    error = _failed(
        f"answered with status {status}. {hint or ''}".rstrip(),
        retry_after=wait or (1 if status == 429 else None),
    )
    return ModelRefusal(error.code, error.message) if status in (400, 401, 403, 404, 422) else error


def _seconds_to_wait(retry_after: str) -> int | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time() if date else float(retry_after)
        return min(max(round(seconds), 1), LONGEST_RETRY_AFTER)
    return None


def _failed(what: str, *, retry_after: int | None = None) -> GreenroomError:
    return GreenroomError(
        "upstream_failed", f"The model's endpoint {what}", retry_after=retry_after
    )
