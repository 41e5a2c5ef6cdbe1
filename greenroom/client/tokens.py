"""The subject tokens that a client has made. A web application asks for a person per request."""

import threading

from cachetools import TTLCache

from greenroom.client.forks import PerProcess


class Tokens:
    LIFETIME_SECONDS = 3600
    KEPT_SECONDS = 2400  # So a token outlasts the slowest request that sets out with it.
    MOST = 4096  # Past that, the least recently used is made anew when it is next needed.

    def __init__(self) -> None:
        self._kept: PerProcess[TTLCache[str, str]] = PerProcess(
            lambda: TTLCache(self.MOST, self.KEPT_SECONDS)
        )
        self._lock = PerProcess(threading.Lock)

    def get(self, subject: str) -> str | None:
        with self._lock.get():
            return self._kept.get().get(subject)

    def keep(self, subject: str, token: str) -> None:
        with self._lock.get():
            self._kept.get()[subject] = token
