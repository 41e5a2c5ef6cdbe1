"""The pace and the sizes of credentials and logins."""

from dataclasses import dataclass, field

from argon2 import PasswordHasher

# Only for tests. It is a thousand times as quick, and so protects no password.
CHEAPEST_HASHER = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)


@dataclass(frozen=True)
class AccessTuning:
    # Argon2id, with the parameters of RFC 9106's second choice.
    passwords: PasswordHasher = field(default_factory=PasswordHasher)
    failed_logins: int = 8  # For one address in one window, known or not, across all processes.
    trust_seconds: float = 0.9  # Below the second within which a revocation must hold.
    issuer_seconds: float = 4  # For each of the two documents that lead to an issuer's keys.
