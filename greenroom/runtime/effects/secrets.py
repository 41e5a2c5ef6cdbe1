"""Encrypting what a project must keep secret, under the server's `GREENROOM_SECRET_KEY`.

A *sealed* value is JSON, encrypted with AES-GCM, behind the fingerprint of its key. Its place is
authenticated with it, so a value that is copied to another row or workspace does not open there.

A server may have several keys, and opens with whichever a value names. All the values of a database
are sealed under one key, which only a rotation changes: see `storage/effects/secrets.py`.
"""

import secrets
from base64 import b64decode, b64encode
from typing import Any, Literal, NamedTuple

from greenroom.runtime.documents import as_text, decode
from greenroom.runtime.errors import GreenroomError, invalid, unavailable

KEY_VARIABLE = "GREENROOM_SECRET_KEY"
KEY_COMMAND = "greenroom secret-key new"

_SHORTEST_KEY = 32
_NONCE_BYTES = 12


class Place(NamedTuple):
    """Where a sealed value is stored."""

    workspace_id: str
    kind: Literal["service", "hook", "webhook"]
    name: str


def new_secret_key() -> str:
    return secrets.token_hex(32)


def no_key(field: str | None) -> GreenroomError:
    return invalid(
        field,
        f"Secrets are stored encrypted, and the server has no {KEY_VARIABLE}. Make one with "
        f"`{KEY_COMMAND}`, keep it with your backups, and start every server with it.",
    )


def _fingerprint_of(sealed: str) -> str:
    return sealed.partition(":")[0]


class Key:
    def __init__(self, text: str) -> None:
        # Keys are made as a runtime opens. One that has none is spared the library's 8 MB.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        derived = HKDF(SHA256(), 40, None, b"greenroom secrets").derive(text.encode())
        self._cipher = AESGCM(derived[:32])
        self.fingerprint = derived[32:].hex()

    def seal(self, place: Place, value: object) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        encrypted = self._cipher.encrypt(nonce, as_text(value).encode(), as_text(place).encode())
        return f"{self.fingerprint}:{b64encode(nonce + encrypted).decode()}"

    def open(self, place: Place, sealed: str) -> Any:
        from cryptography.exceptions import InvalidTag

        try:
            raw = b64decode(sealed.partition(":")[2])
            nonce, encrypted = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
            return decode(self._cipher.decrypt(nonce, encrypted, as_text(place).encode()))
        except (InvalidTag, ValueError):
            raise unavailable(
                f"The stored secret of the {place.kind} {place.name!r} is damaged. Deploy it again."
            ) from None


def sealed_headers(key: Key | None, place: Place, headers: dict[str, str] | None) -> str | None:
    """No headers need no key."""
    if not headers:
        return None
    if key is None:
        raise no_key("headers")
    return key.seal(place, headers)


class Secrets:
    """A server's keys, from a setting that has them separated by commas. It may have none."""

    def __init__(self, setting: str | None) -> None:
        texts = [text.strip() for text in setting.split(",")] if setting else []
        if any(len(text) < _SHORTEST_KEY for text in texts):
            raise invalid(
                "secret_key",
                f"{KEY_VARIABLE} must be {_SHORTEST_KEY} random characters or more. "
                f"`{KEY_COMMAND}` makes one.",
            )
        self._keys = {key.fingerprint: key for key in map(Key, texts)}

    @property
    def first_key(self) -> Key | None:
        return next(iter(self._keys.values()), None)

    def can_open(self, sealed: str) -> bool:
        return _fingerprint_of(sealed) in self._keys

    def key_of(self, sealed: str) -> Key:
        """Raises `unavailable` if this server lacks it."""
        if (key := self._keys.get(_fingerprint_of(sealed))) is None:
            raise self._wrong_key()
        return key

    def open(self, place: Place, sealed: str) -> Any:
        return self.key_of(sealed).open(place, sealed)

    def headers(self, place: Place, sealed: str | None) -> dict[str, str]:
        """Those of a service or a webhook, from its `sealed_headers`."""
        return {} if sealed is None else dict(self.open(place, sealed))

    def _wrong_key(self) -> GreenroomError:
        problem = "is not the key that they are encrypted with" if self._keys else "is not set"
        return GreenroomError(
            "unavailable",
            f"This database holds secrets, and {KEY_VARIABLE} {problem}. Start the server with "
            "their key. If it is lost, run `greenroom secret-key discard` and deploy again.",
        )
