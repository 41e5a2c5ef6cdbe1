"""The operator's language model, at any endpoint that speaks OpenAI's Chat Completions.

Every failure is `upstream_failed`. Its message is shown to keys, so it repeats neither the URL nor
the endpoint's words, which can quote the key or the prompt. Retrying is the caller's decision.
"""

from collections import deque
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from time import time
from typing import TYPE_CHECKING

import msgspec
import trio

from greenroom.actors.http_client import LazyHttpClient, authorization, endpoint_url
from greenroom.actors.offloader import Offloader
from greenroom.runtime.chat.conversations import ModelRefusal
from greenroom.runtime.documents import JsonObject, decode_clean, encode
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.providers.answers import choices_in
from greenroom.runtime.weights import weight_of_json
from greenroom.storage.engine.waiting import Turns

if TYPE_CHECKING:
    import httpx

MOST_REQUESTS = 32  # At once, in one process. Further ones wait for at most the time-out.
MOST_WAITING = 1024  # Of one owner. Owners take turns.
ANSWER_BYTES = 4 << 20  # Of an answer, or of one chunk: several times what any model writes.
STREAM_BYTES = 64 << 20  # A stream wraps each token in a few hundred bytes.
ANSWER_DEPTH = 64
LONGEST_RETRY_AFTER = 3600
LONGEST_TIMEOUT = 86_400

_HINTS = {
    400: "It refused the request: a parameter may be wrong, or the messages too long.",
    401: "Check --model-key.",
    403: "Check --model-key.",
    404: "Check --model-url and --model.",
    429: "Its rate limit or quota is used up.",
}


class ModelBusy(GreenroomError):
    """The request was never sent, because others held all of this process's slots."""


@dataclass(frozen=True)
class ModelSettings:
    url: str = field(repr=False)  # What comes before /chat/completions.
    key: str | None = field(default=None, repr=False)
    model: str | None = None  # For bodies that name none.
    timeout: float = 60  # Seconds for a whole answer, or for each chunk of a stream.


class Model:
    def __init__(self, settings: ModelSettings, offloader: Offloader) -> None:
        if not 0 < settings.timeout <= LONGEST_TIMEOUT:
            message = f"--model-timeout takes seconds, above 0 and up to {LONGEST_TIMEOUT}."
            raise invalid("model_timeout", message)
        self.default_name = settings.model
        self._settings = settings
        self._offloader = offloader
        self._url = endpoint_url(settings.url, "/chat/completions", "model_url")
        # Without compression, the size that is checked is the size that is held.
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        self._headers |= authorization(settings.key, "model_key")
        self._slots = Turns(
            MOST_REQUESTS, "the model", queue=MOST_WAITING, patience=settings.timeout
        )
        self._client = LazyHttpClient(connections=MOST_REQUESTS, idle_connections=MOST_REQUESTS)

    async def complete(self, body: JsonObject, owner: Hashable = None) -> JsonObject:
        plain = {name: body[name] for name in body if name not in ("stream", "stream_options")}
        async with self._asking(plain, owner) as (pieces, deadline):
            answer = bytearray()
            with _upstream(deadline):
                async for piece in pieces:
                    answer += piece
                    _check_size(len(answer), ANSWER_BYTES)
        completion = await self._offloader.run(weight_of_json(answer), owner, _document, answer)
        match completion:
            case {"choices": [{"message": dict()}, *_]}:
                return completion
        raise _failed("sent an answer without a message.")

    @asynccontextmanager
    async def stream(
        self, body: JsonObject, owner: Hashable = None
    ) -> AsyncIterator[AsyncIterator[JsonObject]]:
        """Leaving the block early hangs up, which stops the model."""
        async with self._asking(body | {"stream": True}, owner) as (pieces, _):
            yield _Chunks(pieces, self._settings.timeout)

    async def aclose(self) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def _asking(
        self, body: JsonObject, owner: Hashable
    ) -> AsyncIterator[tuple[AsyncIterator[bytes], float]]:
        """Yields the bytes of a successful answer, and the time at which it is overdue."""
        client = await self._client.loaded()
        if self._settings.model and not body.get("model"):
            body = body | {"model": self._settings.model}
        async with AsyncExitStack() as held:
            try:
                await held.enter_async_context(self._slots.of(owner))
            except GreenroomError:
                busy = _failed("has too many requests waiting for it.")
                raise ModelBusy(busy.code, busy.message, retry_after=1) from None
            deadline = trio.current_time() + self._settings.timeout
            with _upstream(deadline):
                asked = client.stream(
                    "POST", self._url, content=encode(body), headers=self._headers
                )
                response = await held.enter_async_context(asked)
            if not response.is_success:
                raise _refusal(response)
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
    """The documents in a stream of server-sent events. A stream that breaks off is a failure."""

    def __init__(self, pieces: AsyncIterator[bytes], timeout: float) -> None:
        self._pieces = pieces
        self._timeout = timeout
        self._lines: deque[bytearray] = deque()
        self._unfinished_line = bytearray()
        self._received = 0
        self._is_complete = False

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> JsonObject:
        with _upstream(trio.current_time() + self._timeout):
            data = await self._next_event()
        if data is None and not self._is_complete:
            raise _failed("ended its stream before the answer was complete.")
        if data is None or data == b"[DONE]":
            raise StopAsyncIteration
        chunk = _document(data)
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


def _document(raw: bytearray) -> JsonObject:
    try:
        document = decode_clean(raw.decode(), ANSWER_DEPTH)
    except (ValueError, RecursionError, msgspec.DecodeError, GreenroomError):
        document = None
    if not isinstance(document, dict):
        raise _failed("sent something other than a well-formed JSON object.")
    if document.get("error"):
        raise _failed("reported an error in place of an answer.")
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
