"""Dates and time zones, with the same answers on every server.

Zones come from the `tzdata` package and never from the machine, whose copy may be older or absent.
Text is matched against one spelling before Python reads it, since `fromisoformat` takes many.
"""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

from greenroom.runtime.documents import printable
from greenroom.runtime.errors import invalid

DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
SECONDS = r":[0-5][0-9](?:\.[0-9]++)?"
OFFSET = f"(?:[Zz]|[+-]{HOUR_AND_MINUTE})"

_DATE = re.compile(DATE)
_MOMENT = re.compile(f"{DATE}(?:[Tt ]{HOUR_AND_MINUTE}(?:{SECONDS})?{OFFSET}?)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@cache
def _zone_names() -> dict[str, str]:
    names = resources.files("tzdata").joinpath("zones").read_text("utf-8").split()
    return {name.lower(): name for name in names}


@cache  # Bounded by the six hundred zones that there are.
def time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if (known := _zone_names().get(name.lower())) != name:
        advice = f"Write {known!r}." if known else "It takes an IANA name, such as 'Europe/Oslo'."
        raise invalid("time_zone", f"time_zone {printable(name)!r} is not known. {advice}")
    with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def day_at(millis: int, zone: tzinfo) -> str:
    return (_EPOCH + millis * _MILLISECOND).astimezone(zone).date().isoformat()


def read_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if _DATE.fullmatch(text) else None
    except ValueError:
        return None


def read_millis(text: str, zone: tzinfo) -> int | None:
    """A time that the zone skips or repeats is read with the offset from before the change."""
    if not _MOMENT.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH) // _MILLISECOND
