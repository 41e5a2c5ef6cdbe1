"""From a JWT to a caller. A token is verified once, and confirmed on each use."""

from dataclasses import replace

from cachetools import LRUCache

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.access.issuers import Issuers
from greenroom.runtime.access.accounts import hash_of
from greenroom.runtime.access.callers import Caller, KeySource
from greenroom.runtime.access.web import SignIn
from greenroom.runtime.clock import Clock
from greenroom.runtime.limits import KIB, MIB, Limits

# About 15,000 usual tokens. One that is pushed out is verified again.
CACHED_BYTES = 32 * MIB
CALLER_BYTES = 2 * KIB  # Besides its claims.


class SignIns:
    def __init__(
        self, credentials: Credentials, issuers: Issuers, clock: Clock, limits: Limits
    ) -> None:
        self._credentials = credentials
        self._issuers = issuers
        self._clock = clock
        self._limits = limits
        self._verified: LRUCache[tuple[str, SignIn, str], Caller] = LRUCache(
            CACHED_BYTES, lambda caller: CALLER_BYTES + len(caller.claims or "")
        )
        # An erasure is a revocation, and no process may hold on to the person's claims after it.
        credentials.on_revocation.append(self._verified.clear)

    async def caller(self, workspace_id: str, settings: SignIn, token: str) -> Caller:
        """Raises `unauthenticated`, or `unavailable` if none of the issuer's keys can be had."""
        name = (workspace_id, settings, hash_of(token))
        known = self._verified.get(name)
        caller = known or await self._verify(workspace_id, settings, token)
        await self._credentials.confirm(caller)
        if known is None:
            self._verified[name] = caller
        return caller

    async def _verify(self, workspace_id: str, settings: SignIn, text: str) -> Caller:
        await self._issuers.load_libraries()
        from greenroom.runtime.access.verifying import read_token

        token = read_token(text, settings, self._clock.now_us(), self._limits)
        source = KeySource(settings.issuer, settings.jwks_url)
        proof, issued_at_us = await self._issuers.verify(source, token)
        place = await self._credentials.standing(workspace_id, token.person)
        return replace(
            place.signed_in(token.person, token.claims, has_memory=settings.memory),
            proof=proof,
            issued_at_us=issued_at_us,
            expires_at=token.expires_at,
        )
