"""One line of `greenroom check`."""

from typing import Literal

import msgspec

from greenroom.runtime.errors import GreenroomError


class Finding(msgspec.Struct, frozen=True):
    name: str
    text: str
    status: Literal["ok", "warning", "problem"] = "ok"  # With a problem, Greenroom cannot run.
    cure: str | None = None


def problem(name: str, error: GreenroomError) -> Finding:
    """Such an error's first sentence is the cause, and the rest the cure."""
    cause, _, cure = error.message.partition(". ")
    return Finding(name, cause, "problem", cure.replace("Nothing was changed. ", "") or None)
