"""A new key's secret, on its way from the form that made it to the page that shows it.

The form redirects, so that the page can be reloaded or reached with Back, and then says what is
true of the key at that moment. The secret travels in the address, encrypted under a key that only
the same login yields, and is shown for a few minutes.
"""

import hmac

from greenroom.http.dashboard.forms.encryption import decrypted, encrypted
from greenroom.http.dashboard.visit import Visit
from greenroom.http.site import csrf_token


async def sealed(visit: Visit, secret: str) -> str:
    """The value for `sealed` in the next page's address."""
    return await visit.site.in_thread(encrypted, visit, _key(visit), secret.encode())


async def unsealed(visit: Visit) -> str | None:
    if not (text := visit.asked("sealed")):
        return None
    secret = await visit.site.in_thread(decrypted, visit, _key(visit), text)
    return secret.decode() if secret else None


def _key(visit: Visit) -> bytes:
    return hmac.digest(csrf_token(visit.exchange).encode(), b"new secret", "sha256")
