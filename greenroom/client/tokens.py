"""The subject tokens that a client has made. A web application asks for a person per request."""

import threading

from cachetools import TTLCache


class Tokens:
    LIFETIME_SECONDS = 3600
    KEPT_SECONDS = 2400  # So a token outlasts the slowest request that sets out with it.
    MOST = 4096  # Past that, the least recently used is made anew when it is next needed.

    def __init__(self) -> None:
        self._kept: TTLCache[str, str] = TTLCache(self.MOST, self.KEPT_SECONDS)
        self._lock = threading.Lock()

    def get(self, subject: str) -> str | None:
        with self._lock:
            return self._kept.get(subject)

    def keep(self, subject: str, token: str) -> None:
        with self._lock:
            self._kept[subject] = token
