"""The pace of webhooks, and their ways out of the process. Tests pass their own."""

import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from greenroom.runtime.effects.deliveries import Outcome


class Sender(Protocol):
    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Outcome: ...
    async def aclose(self) -> None: ...


def resolve(host: str) -> Sequence[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def trusting_public_authorities() -> ssl.SSLContext:
    """Those of the system, and those of certifi for a system that has none."""
    import httpcore

    return httpcore.default_ssl_context()


def trusting_kept_authorities() -> ssl.SSLContext:
    """For tests, which open many runtimes. Reading the certificates takes longer than that."""
    return _kept_authorities(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _kept_authorities(*_places: str | None) -> ssl.SSLContext:
    return trusting_public_authorities()


@dataclass(frozen=True)
class WebhookTuning:
    poll_seconds: float = 0.25
    survey_seconds: float = 2  # Between counts of the backlog.
    attempt_seconds: float = 15
    stop_seconds: float = 5  # What attempts under way get at an orderly stop.
    lease_ms: int = 6000  # Renewed after a quarter of it.
    workers: int = 128  # In one process. Past it, webhooks take turns.
    only_named_hosts: bool = False  # Those of `webhook_allow`, and no other public ones.

    resolve: Callable[[str], Sequence[str]] = resolve  # These two block, and are given a thread.
    tls: Callable[[], ssl.SSLContext] = trusting_public_authorities
    sender: Callable[[], Awaitable[Sender]] | None = None  # In place of HTTP.
