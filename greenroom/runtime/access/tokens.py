"""The JWTs of an application's identity provider, and their times. `verifying.py` checks them."""

from typing import Any, NamedTuple

from greenroom.runtime.errors import GreenroomError

AHEAD_SECONDS = 60  # How far the issuer's clock may be ahead. An expired token gets no such grace.
AGREEING_SECONDS = 2  # Clocks that differ by less count as equal. Issuers give whole seconds.


class KeySet(NamedTuple):
    """An issuer's answer."""

    members: list[Any]  # Unchecked.
    sent_at_us: int  # By the issuer's clock. It is 0 if the answer has no date.


class Token(NamedTuple):
    """A token that would be valid if its signature were."""

    text: str
    kid: str | None
    algorithm: str
    person: str
    claims: str  # As JSON.
    issued_at_us: int  # By the issuer's clock.
    expires_at: int


def refusal(problem: str) -> GreenroomError:
    """`problem` never quotes the token."""
    return GreenroomError("unauthenticated", f"This token {problem}.")


def expired() -> GreenroomError:
    return refusal("has expired. Get a new one")


def is_ahead(issuers_time_us: int, now_us: int) -> bool:
    return issuers_time_us > now_us + AGREEING_SECONDS * 10**6


def earliest_issue_us(token: Token, now_us: int, *, is_issuer_ahead: bool) -> int:
    """When the token may have been issued by this server's clock, which dates erasures too.

    A time in the future shows that the issuer's clock is ahead, but not by how much at most.
    """
    lead_us = AHEAD_SECONDS * 10**6 if is_issuer_ahead else 0
    return max(1, min(token.issued_at_us - lead_us, now_us))  # 0 would stand for no time at all.
