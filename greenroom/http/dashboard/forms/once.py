"""A form that is sent twice, by a second press or a reload, is carried out once.

Each page gives its forms a random `form_id`. The same fields with the same id are a repeat, which
waits for the first request and gets its reply. A browser shows only the reply to the last press,
so that is how the person still sees a new key's secret.

The reply is stored encrypted. Its key comes from the form itself, whose id and CSRF token are in
the browser and nowhere in the database.
"""

import hmac
import logging
from collections.abc import Awaitable, Callable

import trio
from msgspec import msgpack

from greenroom.actors.access.submissions import UNKNOWN
from greenroom.http.dashboard.forms.encryption import decrypted, encrypted
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import STATUSES, Reply
from greenroom.runtime.errors import GreenroomError

log = logging.getLogger("greenroom.http")

WORK_SECONDS = 60  # Far more than a form takes, since each of its waits has a deadline too.


async def once(visit: Visit, view: Callable[[Visit], Awaitable[Reply]]) -> Reply:
    # A second press drops the first one's connection, which must not stop its work halfway.
    with trio.move_on_after(WORK_SECONDS, shield=True):
        return await _first_or_repeat(visit, view)
    raise _outcome_unknown()


async def _first_or_repeat(visit: Visit, view: Callable[[Visit], Awaitable[Reply]]) -> Reply:
    site, submissions = visit.site, visit.site.submissions
    id, key = await site.in_thread(_id_and_key, visit)
    if earlier := await submissions.claim(id):
        return await site.in_thread(_reply_in, visit, key, earlier)
    try:
        reply = await view(visit)
    except GreenroomError as error:
        is_refusal = STATUSES[error.code] < 500
        await (submissions.release(id) if is_refusal else submissions.settle(id, UNKNOWN))
        raise
    try:
        answer = await site.in_thread(_answer_of, visit, key, reply)
        await submissions.settle(id, answer)
    except GreenroomError as error:  # The work is done, and this reply is all that can say so.
        log.warning("The reply to a form was not stored: %s", error)
    return reply


def _id_and_key(visit: Visit) -> tuple[str, bytes]:
    scope = visit.exchange.scope
    form = msgpack.encode([scope["path"], scope["query_string"], [*visit.form.lists()]])
    id, key = (hmac.digest(purpose, form, "sha256") for purpose in (b"id", b"key"))
    return id.hex(), key


def _answer_of(visit: Visit, key: bytes, reply: Reply) -> str:
    return encrypted(visit, key, msgpack.encode((reply.status, reply.headers, reply.body)))


def _reply_in(visit: Visit, key: bytes, answer: str) -> Reply:
    if answer == UNKNOWN:
        raise _outcome_unknown()
    if (plain := decrypted(visit, key, answer)) is None:
        message = "This form was carried out earlier, so nothing was done this time."
        raise GreenroomError("idempotency_conflict", message)
    return Reply(*msgpack.decode(plain))


def _outcome_unknown() -> GreenroomError:
    message = "This form may have been carried out. Check that before you send it again."
    return GreenroomError("outcome_unknown", message)
