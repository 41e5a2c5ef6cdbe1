"""Encrypting what a form has answered, so that it can be shown again for a few minutes.

Call these on a thread. The first call imports cryptography, which takes 8 MB and some time.
"""

from base64 import urlsafe_b64encode

from greenroom.http.dashboard.visit import Visit

REPLAY_SECONDS = 300  # After this, a tab that was left open no longer gives up its secret.


def encrypted(visit: Visit, key: bytes, plain: bytes) -> str:
    from cryptography.fernet import Fernet

    return Fernet(urlsafe_b64encode(key)).encrypt_at_time(plain, _now_seconds(visit)).decode()


def decrypted(visit: Visit, key: bytes, text: str) -> bytes | None:
    """None if it is too old, or was not encrypted with this key."""
    from cryptography.fernet import Fernet, InvalidToken

    cipher, token = Fernet(urlsafe_b64encode(key)), text.encode(errors="replace")
    try:
        return cipher.decrypt_at_time(token, REPLAY_SECONDS, _now_seconds(visit))
    except InvalidToken:
        return None


def _now_seconds(visit: Visit) -> int:
    return visit.site.submissions.clock.now_ms() // 1000
