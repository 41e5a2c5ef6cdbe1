"""The public keys of identity providers, as this process knows them.

Keys are fetched when they are first needed, when a token is signed with none of them, and again
as they age. Anybody can send a token, so there is a pause between fetches. A fetch runs as a task
of its own, which a caller who hangs up does not cancel. If it fails, the known keys stay in use.

The date of a fetch, or of a genuine token, can show that the issuer's clock is ahead. Its tokens
then count as older than they say, so that none from before an erasure passes for a later one.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING

import trio
from cachetools import LRUCache

from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.access.callers import KeySource, Proof
from greenroom.runtime.access.tokens import (
    KeySet,
    Token,
    earliest_issue_us,
    is_ahead,
    refusal,
)
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError
from greenroom.storage.engine.waiting import Threads

if TYPE_CHECKING:
    from greenroom.runtime.access.verifying import SigningKey

log = logging.getLogger("greenroom.sign_in")

CACHED_ISSUERS = 1000  # One that is pushed out has its keys fetched again.
PAUSE_SECONDS = 5  # Between two fetches from one issuer.
FRESH_SECONDS = 300  # Older keys are fetched again in the background, when they are next used.
# Keys that nobody has used for long may have been withdrawn long ago. A request waits this long
# for new ones, and then goes on with the old.
STALE_SECONDS, STALE_WAIT_SECONDS = 600, 1


class _Issuer:
    def __init__(self) -> None:
        self.keys: list[SigningKey] | None = None  # Until a fetch has succeeded.
        self.digests: set[str] = set()
        self.is_ahead = False  # It stays set, since tokens outlast the correction of a clock.
        self.problem = ""  # Why the last fetch failed.
        self.tried_at = self.paused_until = -math.inf
        self.fetching: trio.Event | None = None


class Issuers:
    def __init__(
        self,
        fetch_keys: Callable[[KeySource], Awaitable[KeySet]],
        supervisor: Supervisor,
        clock: Clock,
    ) -> None:
        self._fetch_keys = fetch_keys
        self._supervisor = supervisor
        self._clock = clock
        self._issuers: LRUCache[KeySource, _Issuer] = LRUCache(CACHED_ISSUERS)
        self._has_libraries = False
        self._loading = trio.Lock()

    async def load_libraries(self) -> None:
        """Comes before any other use. Their first import would hold up the event loop."""
        if self._has_libraries:
            return
        async with self._loading, aclosing(Threads("an import", 1)) as loader:
            if not self._has_libraries:
                await loader.run(import_module, "greenroom.runtime.access.verifying")
                self._has_libraries = True

    async def verify(self, source: KeySource, token: Token) -> tuple[Proof, int]:
        """Raises unless one of the issuer's keys has signed the token.

        Also gives the earliest time at which the token may have been issued.
        """
        from greenroom.runtime.access.verifying import signer_of

        issuer = await self._current(source)
        key = signer_of(token, issuer.keys or ())
        if key is None and (fetching := self._start_fetch(source, issuer)) is not None:
            await fetching.wait()
            key = signer_of(token, issuer.keys or ())
        if issuer.keys is None:
            message = f"The issuer's keys could not be fetched. {issuer.problem}"
            raise GreenroomError("unavailable", message, retry_after=PAUSE_SECONDS)
        if key is None:
            raise _not_signed()
        now_us = self._clock.now_us()
        issuer.is_ahead |= is_ahead(token.issued_at_us, now_us)
        issued_at_us = earliest_issue_us(token, now_us, is_issuer_ahead=issuer.is_ahead)
        return Proof(source, key.digest), issued_at_us

    async def confirm(self, proof: Proof) -> None:
        """Raises if the issuer has withdrawn the key."""
        issuer = await self._current(proof.source)
        if issuer.keys is not None and proof.digest not in issuer.digests:
            raise _not_signed()

    async def _current(self, source: KeySource) -> _Issuer:
        if (issuer := self._issuers.get(source)) is None:
            issuer = self._issuers[source] = _Issuer()
        if (age := self._clock.monotonic() - issuer.tried_at) > FRESH_SECONDS:
            fetching = self._start_fetch(source, issuer)
            if fetching is not None and issuer.keys and age > STALE_SECONDS:
                with trio.move_on_after(STALE_WAIT_SECONDS):
                    await fetching.wait()
        return issuer

    def _start_fetch(self, source: KeySource, issuer: _Issuer) -> trio.Event | None:
        """Gives the end of the fetch that is under way, or None during the pause."""
        if issuer.fetching is None and issuer.paused_until <= self._clock.monotonic():
            issuer.fetching = trio.Event()
            self._supervisor.start_task("an issuer's keys", lambda: self._fetch(source, issuer))
        return issuer.fetching

    async def _fetch(self, source: KeySource, issuer: _Issuer) -> None:
        from greenroom.runtime.access.verifying import signing_keys

        if (fetching := issuer.fetching) is None:
            return  # It has crashed, and its supervisor has started it again.
        is_first = issuer.tried_at == -math.inf
        try:
            fetched = await self._fetch_keys(source)
            issuer.is_ahead |= is_ahead(fetched.sent_at_us, self._clock.now_us())
            issuer.keys = signing_keys(fetched.members)
            issuer.digests = {key.digest for key in issuer.keys}
        except GreenroomError as error:
            issuer.problem = str(error)
            fields = {"issuer": source.issuer, "problem": issuer.problem}
            log.warning("An issuer's keys could not be fetched", extra={"fields": fields})
        finally:
            issuer.tried_at, issuer.fetching = self._clock.monotonic(), None
            # The first keys start no pause, so a key that is added just after is found at once.
            if not is_first or issuer.keys is None:
                issuer.paused_until = issuer.tried_at + PAUSE_SECONDS
            fetching.set()


def _not_signed() -> GreenroomError:
    return refusal("is not signed with any key that the issuer publishes")
