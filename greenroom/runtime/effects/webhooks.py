"""Webhooks as callers see them and as they are stored, and their signatures."""

import hmac
import re
import secrets
from base64 import b64decode, b64encode
from typing import Annotated, NotRequired

from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from greenroom.runtime.access.policy import matches
from greenroom.runtime.effects.headers import Headers
from greenroom.runtime.effects.secrets import Key, Place, Secrets, sealed_headers
from greenroom.runtime.fields import Identifier
from greenroom.runtime.ids import DAY_MS

SECRET_PREFIX = "whsec_"
HIDDEN_QUERY = "?…"  # Shown in place of a URL's query, which may hold a token.

_OWN_HEADERS = {"content-type", "webhook-id", "webhook-timestamp", "webhook-signature"}
_BASE64 = "[A-Za-z0-9+/]"
_SECRET = re.compile(f"{SECRET_PREFIX}({_BASE64}{{4}}){{8,32}}({_BASE64}{{2}}==|{_BASE64}{{3}}=)?")


def _secret(secret: str) -> str:
    if not _SECRET.fullmatch(secret):
        raise ValueError(f"must be {SECRET_PREFIX} and then 24 to 96 random bytes in base64")
    return secret


def _headers(headers: dict[str, str]) -> dict[str, str]:
    if taken := _OWN_HEADERS.intersection(map(str.lower, headers)):
        raise ValueError(f"cannot have {min(taken)}, which each post sets itself")
    return headers


SigningSecret = Annotated[str, AfterValidator(_secret)]
WebhookHeaders = Annotated[Headers, AfterValidator(_headers)]
Url = Annotated[str, Field(min_length=1, max_length=2048)]
Patterns = Annotated[list[Identifier], Field(min_length=1, max_length=32)]


class WebhookChanges(TypedDict):
    url: NotRequired[Url]
    types: NotRequired[Patterns]
    enabled: NotRequired[bool]
    headers: NotRequired[WebhookHeaders]
    secret: NotRequired[SigningSecret]


class Webhook(Struct, frozen=True):
    name: str
    url: str
    datastore: str
    types: list[str]
    enabled: bool
    missed: int  # Events of its types that expired before they were delivered or had failed.
    created_at: int
    updated_at: int
    paused_until: int | None = None
    disabled_reason: str | None = None  # Set if Greenroom disabled it, and not an admin.

    def shown(self) -> "Webhook":
        """As every answer and page gives it."""
        fields = {name: getattr(self, name) for name in Webhook.__struct_fields__}
        address, _, query = self.url.partition("?")
        url = address + HIDDEN_QUERY if query else self.url
        reason = None if self.enabled else self.disabled_reason
        return replace(Webhook(**fields), url=url, disabled_reason=reason)


class WebhookWithSecret(Webhook, frozen=True, kw_only=True):
    secret: str


class PlannedWebhook(Webhook, frozen=True, kw_only=True):
    """As a deploy compares it. What is damaged is None, and so is a secret yet to be made."""

    headers: dict[str, str] | None
    secret: str | None


class StoredWebhook(WebhookWithSecret, frozen=True, kw_only=True):
    """Its signing secrets are sealed, unless the server had no key when they were stored."""

    sealed_headers: str | None = None
    workspace_id: str
    id: str  # Its deliveries go by this, so a later webhook of the same name has none of them.
    position: int  # Each event of its types, up to this sequence, has a row in `deliveries`.
    stamp: str = ""  # A token that each write of this row replaces.
    old_secret: str | None = None
    old_secret_until: int = 0
    failures: int = 0  # Attempts in a row, whatever their events.
    holder: str | None = None  # Of the lease.
    leased_until: int = 0

    @property
    def place(self) -> Place:
        return Place(self.workspace_id, "webhook", self.name)

    def with_secret(self, secret: str) -> WebhookWithSecret:
        return WebhookWithSecret(**asdict(self.shown()), secret=secret)

    def with_headers(self, key: Key | None, headers: dict[str, str] | None) -> "StoredWebhook":
        return replace(self, sealed_headers=sealed_headers(key, self.place, headers))

    def wants(self, event_type: str) -> bool:
        return any(matches(pattern, event_type) for pattern in self.types)

    def resumed(self) -> "StoredWebhook":
        """For when an admin has reason to think that the receiver is back."""
        return replace(self, failures=0, paused_until=None)

    def rotated(self, secret: str, now: int) -> "StoredWebhook":
        """`secret` is as it is to be stored."""
        return replace(
            self,
            secret=secret,
            old_secret=self.secret,
            old_secret_until=now + DAY_MS,
            updated_at=now,
        )

    def headers_of_post(
        self, keys: Secrets, event_id: str, body: bytes, now: int
    ) -> dict[str, str]:
        """Its own, and those that Standard Webhooks specifies."""
        timestamp = str(now // 1000)
        content = f"{event_id}.{timestamp}.".encode() + body
        current = (self.secret, self.old_secret if now < self.old_secret_until else None)
        opened = [opened_secret(keys, self.place, each) for each in current if each]
        return keys.headers(self.place, self.sealed_headers) | {
            "webhook-id": event_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(_signature(each, content) for each in opened),
        }


def new_secret() -> str:
    return SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()


def stored_secret(key: Key | None, place: Place, secret: str) -> str:
    return key.seal(place, secret) if key else secret


def opened_secret(keys: Secrets, place: Place, stored: str) -> str:
    return stored if stored.startswith(SECRET_PREFIX) else str(keys.open(place, stored))


def _signature(secret: str, content: bytes) -> str:
    key = b64decode(secret.removeprefix(SECRET_PREFIX))
    return "v1," + b64encode(hmac.digest(key, content, "sha256")).decode()
