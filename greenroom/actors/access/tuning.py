"""The pace and the sizes of credentials and logins."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AccessTuning:
    pass
