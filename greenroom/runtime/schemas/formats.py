"""The keyword `format`, for the schemas that ask for it to be enforced.

The library's checks depend on which other packages happen to be installed, and take any text with
an `@` for an address. Every repeat in these patterns is possessive, so a match takes linear time.
"""

import re
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from jsonschema import ValidationError

from greenroom.app.values import SHORT_DECIMAL, is_short
from greenroom.runtime.dates import HOUR_AND_MINUTE, OFFSET, SECONDS, read_date
from greenroom.runtime.documents import JsonObject, LongNumber, printable
from greenroom.runtime.schemas.messages import quote
from greenroom.runtime.schemas.walker import Walker

_TIME = re.compile(HOUR_AND_MINUTE + SECONDS + OFFSET)
_UUID = re.compile("-".join(f"[0-9A-Fa-f]{{{digits}}}" for digits in (8, 4, 4, 4, 12)))

# A mailbox of RFC 5321.
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]++"
_LABEL = "(?!-)[A-Za-z0-9-]{1,63}+(?<!-)"
_EMAIL = re.compile(
    rf'(?:{_ATOM}(?:\.{_ATOM})*+|"(?:[ !#-\[\]-~]|\\[ -~])*+")@'
    rf"(?:{_LABEL}(?:\.{_LABEL})*+|\[(?:IPv6:(?P<v6>[0-9A-Fa-f:.]++)|(?P<v4>[0-9.]++))\])"
)
_EMAIL_CHARS = 254


def _run_of(more: str) -> str:
    return f"(?:[A-Za-z0-9._~!$&'()*+,;={more}-]++|%[0-9A-Fa-f]{{2}})*+"


# A URI of RFC 3986, which has a scheme.
_HOST = rf"(?:\[(?P<v6>[0-9A-Fa-f:.]{{2,45}}+)\]|{_run_of('')})"
_AUTHORITY = f"//(?:{_run_of(':')}@)?{_HOST}(?::[0-9]*+)?(?![^/?#])"
_URI = re.compile(
    f"[A-Za-z][A-Za-z0-9+.-]*+:(?:{_AUTHORITY}|(?!//)){_run_of(':@/?')}(?:#{_run_of(':@/?')})?"
)


def _has_sound_address(match: re.Match[str] | None) -> bool:
    if match is None:
        return False
    try:
        for group, address in (("v4", IPv4Address), ("v6", IPv6Address)):
            if text := match.groupdict().get(group):
                address(text)
    except ValueError:
        return False
    return True


def _is_date_time(text: str) -> object:
    return read_date(text[:10]) and text[10:11] in ("T", "t") and _TIME.fullmatch(text, 11)


def _is_email(text: str) -> bool:
    return len(text) <= _EMAIL_CHARS and _has_sound_address(_EMAIL.fullmatch(text))


# Each has an example, from which a model can mend its call.
_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "date": (read_date, "2027-01-05"),
    "date-time": (_is_date_time, "2027-01-05T14:30:00Z"),
    "time": (_TIME.fullmatch, "14:30:00Z"),
    "email": (_is_email, "name@example.com"),
    "uuid": (_UUID.fullmatch, "123e4567-e89b-42d3-a456-426614174000"),
    "uri": (lambda text: _has_sound_address(_URI.fullmatch(text)), "https://example.com/page"),
}


def check_format(
    walker: Walker, name: str, value: Any, schema: JsonObject
) -> Iterator[ValidationError]:
    if isinstance(value, str) and name in _FORMATS:
        fits, example = _FORMATS[name]
        if not fits(value):
            yield ValidationError(f"{quote(value)} is not a valid {name}, such as {example}")
    if isinstance(value, float) and name == SHORT_DECIMAL:
        if type(value) is not LongNumber and is_short(value):
            return
        number = printable(value.text) if type(value) is LongNumber else quote(value)
        cure = "round it first, or declare the field as a str and send it as text"
        yield ValidationError(f"{number} has more than 15 significant digits; {cure}")
