"""Fetching the keys that an identity provider publishes, through the guard on addresses."""

from contextlib import aclosing, suppress
from email.utils import mktime_tz, parsedate_tz

from greenroom.actors.effects.network import Network
from greenroom.runtime.access.callers import KeySource
from greenroom.runtime.access.tokens import KeySet
from greenroom.runtime.documents import JsonObject, parse
from greenroom.runtime.effects.addresses import Target, target_of
from greenroom.runtime.effects.requests import Answer, HttpRequest, NoAnswer, too_large
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import KIB

DOCUMENT_BYTES = 256 * KIB

_NEEDS_TLS = "needs https, unless the operator's --webhook-allow names its host."


class KeySets:
    def __init__(self, network: Network, fetch_seconds: float) -> None:
        self._network = network
        self._fetch_seconds = fetch_seconds

    async def check(self, source: KeySource) -> None:
        """For a `sign_in` that is being deployed. Nothing is fetched yet."""
        field = "web.sign_in.jwks_url" if source.jwks_url else "web.sign_in.issuer"
        url = source.jwks_url or source.issuer
        guard = self._network.guard
        try:
            await guard.check(url)
        except GreenroomError as error:
            raise invalid(field, field + error.message.removeprefix("url")) from None
        if self._is_exposed(target_of(url)) and not guard.only_named:
            raise invalid(field, f"{field} {_NEEDS_TLS}")

    async def fetch(self, source: KeySource) -> KeySet:
        url = source.jwks_url or await self._discover(source.issuer)
        document, sent_at_us = await self._get(url, "The key set")
        if not isinstance(keys := document.get("keys"), list):
            raise _no_keys("The key set has no list `keys`.")
        return KeySet(keys, sent_at_us)

    async def _discover(self, issuer: str) -> str:
        url = issuer.removesuffix("/") + "/.well-known/openid-configuration"
        document, _ = await self._get(url, "The discovery document")
        if document.get("issuer") != issuer:
            raise _no_keys("The discovery document names another issuer. Check the final slash.")
        if not isinstance(jwks_url := document.get("jwks_uri"), str):
            raise _no_keys("The discovery document has no `jwks_uri`. Set jwks_url.")
        return jwks_url

    async def _get(self, url: str, what: str) -> tuple[JsonObject, int]:
        """Also gives the answer's date."""
        try:
            target = target_of(url)
        except GreenroomError:
            raise _no_keys(f"{what} has a malformed URL.") from None
        if self._is_exposed(target):
            raise _no_keys(f"{what} {_NEEDS_TLS}")
        request = HttpRequest("GET", url, {"accept": "application/json"}, None)
        async with aclosing(await self._network.open_sender()) as sender:
            answer = await sender.request(
                request, seconds=self._fetch_seconds, body_bytes=DOCUMENT_BYTES, may_reuse=False
            )
        if isinstance(answer, NoAnswer):
            if answer == too_large(DOCUMENT_BYTES):  # Its own text names a limit on services.
                raise _no_keys(f"{what} is larger than {DOCUMENT_BYTES // KIB} KiB.")
            raise _no_keys(f"{what} did not arrive. {answer.error}")
        if answer.status != 200:
            raise _no_keys(f"{what} was answered with the status {answer.status}.")
        with suppress(GreenroomError):
            if isinstance(document := parse(answer.body, what), dict):
                return document, _date_us(answer)
        raise _no_keys(f"{what} is not a JSON object.")

    def _is_exposed(self, target: Target) -> bool:
        """Whoever can change the keys on their way can sign in as anybody."""
        return target.scheme != "https" and not self._network.guard.is_named(target.host)


def _date_us(answer: Answer) -> int:
    text = next((value for name, value in answer.headers if name.lower() == b"date"), b"")
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text.decode()):
            return mktime_tz(parts) * 10**6
    return 0


def _no_keys(cause: str) -> GreenroomError:
    """Anybody may be shown the cause, so it quotes nothing that the issuer sent."""
    return GreenroomError("upstream_failed", cause)
